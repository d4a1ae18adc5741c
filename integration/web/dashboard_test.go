package web

import (
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestEachPageIsWholeAndAllowsOnlyItsOwnScript(t *testing.T) {
	t.Parallel()
	n, _ := startSite(t, plans, "")
	for path, header := range map[string]http.Header{"/usage": nil, "/usage/": nil, "/ops": as("operator")} {
		page := get(n, header, path)
		policy := page.Header.Get("Content-Security-Policy")
		rig.Equal(t, path, page.Status, 200)
		rig.Contains(t, "the policy", policy, "default-src 'none'", "frame-ancestors 'none'", "form-action 'none'")
		lacks(t, "the policy", policy, "unsafe", "http", "*")
		lacks(t, path, string(page.Body), " src=", "@import", "url(")
		for opening, closing := range map[string]string{`<script type="module">`: "</script>", "<style>": "</style>"} {
			_, rest, _ := strings.Cut(string(page.Body), opening)
			inside, _, _ := strings.Cut(rest, closing)
			sum := sha256.Sum256([]byte(inside))
			rig.Contains(t, "the policy", policy, "'sha256-"+base64.StdEncoding.EncodeToString(sum[:])+"'")
		}
	}
}

func TestTheDashboardsDataNeedsAKeyAndTakesOneSlot(t *testing.T) {
	t.Parallel()
	n, backend := startSite(t, plans, "")
	key, other := n.Account("acme", "starter"), n.Account("other", "slow")
	n.Post(key, "/extract?pages=100")
	n.Post(other, "/extract")
	for _, view := range []string{"usage", "alerts"} {
		rig.Equal(t, view+" without a key", n.Get("", "/usage?view="+view+"&key="+key).Code(), "unauthorized")
	}
	n.Get(key, "/usage")
	data := n.Get(key, "/usage?view=usage")
	rig.Equal(t, "slots left", data.Header.Get("X-Ratelimit-Remaining"), "598")
	rig.Equal(t, "caching", data.Header.Get("Cache-Control"), "no-store")
	rig.Equal(t, "data", data.JSON("data.[usage.used,usage.remaining,usage.chart.opening,receipts.#.account,alerts.plan_thresholds]").Raw, `[100,0,0,["acme"],["80%"]]`)
	secret := n.Get(key, "/usage?view=alerts").JSON("data.secret").String()
	lacks(t, "the first call", string(n.Get(key, "/usage?view=usage").Body), secret)

	rig.Equal(t, "the last slot", n.Get(other, "/usage?view=usage").Status, 200)
	rig.Equal(t, "past it", n.Get(other, "/usage?view=usage").Code(), "rate_limited")
	rig.Equal(t, "an unknown view", n.Get(key, "/usage?view=other").Code(), "not_found")
	rig.Equal(t, "another method", n.Post(key, "/usage").Code(), "not_found")
	rig.Equal(t, "requests that reached the backend", backend.Calls(), 2)

	closed := n.Config
	closed.Site = strings.Replace(closed.Site, paged, "endpoint notifications off\n", 1)
	rig.Must(t, n.Reload(closed))
	rig.Equal(t, "alerts when their endpoint is off", n.Get(key, "/usage?view=usage").JSON("data.alerts").Raw, "null")
	for _, method := range []string{http.MethodGet, http.MethodPut} {
		rig.Equal(t, method+" of them", n.Do(rig.Request{Method: method, Key: key, Path: "/usage?view=alerts", Body: []byte("{}")}).Code(), "not_found")
	}
}
