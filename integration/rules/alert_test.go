package rules

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestAPercentageAlertFiresAgainOnALargerPlan(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	alerts := map[string]string{} // by event id, since a webhook may come twice
	receiver := rig.Serve(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a body that is cut off fails the comparison
		event := gjson.ParseBytes(body)
		mu.Lock()
		defer mu.Unlock()
		alerts[event.Get("id").String()] = fmt.Sprint(event.Get("data.threshold"), " on ", event.Get("data.plan"), " at ", event.Get("data.used"))
	}))
	s := start(t, rig.Config{Handler: perPage, App: `
		webhook http://` + receiver + ` whsec_c2Nhbm1ldGVyIHRlc3RzIHNpZ24gd2l0aCB0aGlzIQ==
		plan small {
			scans 10
			overage 1000
			alert 80% 5
		}
		plan large {
			scans 100
			alert 80% 5
		}`})
	c := s.customer(t, "acme", "small")
	useAfter := func(flag, value string, pages int) {
		c.Run("account", "set", c.id, flag, value)
		c.expect(c.post(fmt.Sprint("/extract?pages=", pages)), http.StatusOK, "")
	}
	useAfter("--plan", "small", 8)
	useAfter("--plan", "large", 71)
	useAfter("--plan", "large", 1)
	useAfter("--plan", "small", 1)
	useAfter("--plan", "large", 1)
	useAfter("--scans", "200", 78)

	rig.Eventually(t, soon, "every webhook is delivered", func() bool { return c.Metric("scanmeter_webhooks_pending") == 0 })
	mu.Lock()
	defer mu.Unlock()
	var got []string
	for _, alert := range alerts {
		got = append(got, alert)
	}
	slices.Sort(got)
	if want := []string{"5 on small at 8", "80% on large at 160", "80% on large at 80", "80% on small at 8"}; !slices.Equal(got, want) {
		t.Errorf("the alerts are %q, want %q", got, want)
	}
}
