package endpoints

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func FuzzPagingIsRefusedOrWithinItsBounds(f *testing.F) {
	for _, seed := range []string{"", "limit=1", "limit=100", "limit=101", "limit=0", "a;b", "cursor=01890a5d-ac96-774b-bcce-b302099a8057&limit=", "cursor=x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, query string) {
		cursor, limit, refused := readPaging(query)
		if refused != nil {
			return
		}
		sameCursor, sameLimit, refused := readPaging(fmt.Sprintf("cursor=%s&limit=%d", cursor, limit))
		if limit < 1 || limit > 100 || refused != nil || sameCursor != cursor || sameLimit != limit {
			t.Errorf("%q is read as %d after %s", query, limit, cursor)
		}
	})
}

// newestLedger allows every command.
type newestLedger struct{ Ledger }

func (newestLedger) Allows(quota.Command) error { return nil }

func FuzzAClientCanSendBackTheThresholdsThatItHasSet(f *testing.F) {
	for _, seed := range []string{`[]`, `["80%", 1500, "1500", "credits\u003c5"]`, `[null]`, `[1e3]`, `[1,2,3,4,5,6,7,8,9,10,11]`} {
		f.Add([]byte(seed))
	}
	set := Set{Ledger: newestLedger{}}
	read := func(text []byte) ([]quota.Threshold, bool) {
		var list []json.RawMessage
		err := json.Unmarshal(text, &list)
		thresholds, refused := set.parseThresholds(list)
		return thresholds, err == nil && refused == nil
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		thresholds, ok := read(text)
		if !ok {
			return
		}
		shown, _ := json.Marshal(thresholds)
		if again, ok := read(shown); !ok || !slices.Equal(again, thresholds) || len(thresholds) > 10 {
			t.Errorf("%s is shown as %s, which is read as %v", text, shown, again)
		}
	})
}

func FuzzOnlySpellingsOfAJobRouteSubmitAJob(f *testing.F) {
	for _, seed := range []string{"/v1/edits", "/V1//Edits/", "/v1;a/x/../edits;b", "/v1/edits2", "/v1/edits/7/result", "/v1/edit\u017f"} {
		f.Add(seed)
	}
	set := Set{Config: Config{Jobs: []JobRoute{{Path: "/v1/edits"}}}}
	f.Fuzz(func(t *testing.T, path string) {
		if !strings.HasPrefix(path, "/") {
			return
		}
		var segments []string // as a lenient server reads them
		for segment := range strings.SplitSeq(path, "/") {
			switch name, _, _ := strings.Cut(segment, ";"); name {
			case "", ".":
			case "..":
				segments = segments[:max(0, len(segments)-1)]
			default:
				segments = append(segments, name)
			}
		}
		routed := strings.Join(segments, "/")
		want := len(routed) == len("v1/edits") && strings.EqualFold(routed, "v1/edits")
		if got := set.Submission(&http.Request{Method: http.MethodPost, URL: &url.URL{Path: path}}) != nil; got != want {
			t.Errorf("%q submits a job: %t", path, got)
		}
	})
}
