package console

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/metrics"
)

func posted(body string) call {
	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
	r.Header.Set("Content-Type", "application/json")
	return call{Request: r, w: httptest.NewRecorder()}
}

func TestABodyIsOneObjectOfUpTo16KiB(t *testing.T) {
	const search = `{"text":"acme"}`
	largest := search + strings.Repeat(" ", 16<<10-len(search))
	for body, accepted := range map[string]bool{largest: true, largest + " ": false, search + search: false, "": false, `{"text":"\ud83d"}`: false} {
		if _, err := posted(body).searchQuery(); (err == nil) != accepted {
			t.Errorf("%.40q, of %d bytes: %v", body, len(body), err)
		}
	}
}

func TestAnOrdersIDAndReasonAtTheirEdges(t *testing.T) {
	for _, c := range []struct {
		id, reason int
		cause      string
	}{{64, 500, "<nil>"}, {65, 500, "1 to 64 bytes"}, {64, 501, "the limit is 500"}} {
		reason := strings.Repeat("a ", c.reason)[:c.reason-1] + "b" // no word is long enough to be looked up as a key
		_, err := new(Console).readOrder(posted(fmt.Sprintf(`{"action":"suspend","id":%q,"reason":%q}`, strings.Repeat("i", c.id), reason)))
		if !strings.Contains(fmt.Sprint(err), c.cause) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestTheFiftyMostFrequentRefusalsAreListedAndAllAreCounted(t *testing.T) {
	c := New(Config{Metrics: metrics.New(nil)})
	for i := range 100 {
		c.Metrics.Refusals.Add(metrics.RefusalKind{Account: quota.AccountID(fmt.Sprint(i % 50))}, "")
	}
	expect := func(want string) {
		t.Helper()
		body := c.refusalsOf("")
		if got := fmt.Sprintf("%d kinds, %d of %d unlisted", len(body.Kinds), body.Unlisted, body.Total); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	expect("50 kinds, 0 of 100 unlisted")
	c.Metrics.Refusals.Add(metrics.RefusalKind{Account: "rare"}, "")
	expect("50 kinds, 1 of 101 unlisted")
}

func FuzzAnyFilterIsRefusedOrGivesAPageThatExists(f *testing.F) {
	for _, seed := range []string{"", "page=2&sort=share", "page=9223372036854775807", "page=0", "state=near", "plan=none", "sort=x"} {
		f.Add(seed, uint8(41))
	}
	f.Fuzz(func(t *testing.T, rawQuery string, accounts uint8) {
		query, _ := url.ParseQuery(rawQuery)
		wanted, err := parseFilter(query)
		if err != nil {
			return
		}
		rows := make([]*row, accounts)
		for i := range rows {
			rows[i] = &row{Used: quota.Scans(i)}
		}
		p := pageOf(wanted.page, wanted.selects, rows)
		before, last := (p.Page-1)*pageSize, max(1, (p.Matches+pageSize-1)/pageSize)
		if p.Page != min(wanted.page, last) || len(p.Rows) != min(pageSize, p.Matches-before) || p.Matches > 0 && p.Rows[0] != rows[before] {
			t.Errorf("%q gives page %d with %d of %d rows", rawQuery, p.Page, len(p.Rows), p.Matches)
		}
	})
}
