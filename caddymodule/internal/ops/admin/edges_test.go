package admin

import (
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func TestEachLimitOfARoutePassesAndOneMoreIsRefused(t *testing.T) {
	for name, limit := range map[string]struct {
		edge int64
		try  func(int64) error
	}{
		"a request's bytes": {64 << 10, func(size int64) error {
			_, err := receiveText[GrantOrder]("{}" + strings.Repeat(" ", int(size)-2))
			return err
		}},
		"a grant's seconds": {36_600 * 24 * 60 * 60, func(seconds int64) error {
			return (&GrantOrder{Scans: 1, Reason: "r", ExpiresIn: &seconds}).check()
		}},
		"a key's rate": {1e9, func(rate int64) error { return checkKeyLimits(directory.KeyLimits{Rate: &rate}) }},
		"a key's scans": {1e12, func(scans int64) error {
			return checkKeyLimits(directory.KeyLimits{Scans: new(quota.Scans(scans))})
		}},
	} {
		if at, past := limit.try(limit.edge), limit.try(limit.edge+1); at != nil || past == nil {
			t.Errorf("%s: %d gives %v, and one more %v", name, limit.edge, at, past)
		}
	}
}
