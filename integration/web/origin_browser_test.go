//go:build e2e

package web

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestE2EAScriptOnAnotherOriginReadsOurRefusals(t *testing.T) {
	t.Parallel()
	n, backend := startSite(t, plans, "")
	backend.HandleFunc("/extract", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Access-Control-Allow-Origin", "*")
		w.Header().Set("Access-Control-Allow-Headers", "Authorization")
		backend.Extract(w, r)
	})
	key := n.Account("acme", "slow")
	shop := rig.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "<!doctype html><title>Shop</title><link rel=icon href=data:,>")
	}))
	b := newBrowser(t)
	b.mayAsk(n.Address)
	b.open("http://" + shop)
	ask := func(method, path, key string) string {
		return evaluate[string](b, fmt.Sprintf(`fetch(%q, {method: %q, headers: {Authorization: "Bearer " + %q}}).then(
			async answer => [answer.status, (await answer.json()).error?.code ?? "ok", answer.headers.get("Retry-After") > 0].join(" "),
			() => "hidden")`, n.URL+path, method, key))
	}
	rig.Equal(t, "a wrong key", ask("POST", "/extract", "smk_not-a-key-of-anybody"), "401 unauthorized false")
	rig.Equal(t, "a success", ask("POST", "/extract", key), "200 ok false")
	rig.Equal(t, "the quota", ask("GET", "/v1/quota", key), "200 ok false")
	rig.Equal(t, "one request too many", ask("POST", "/extract", key), "429 rate_limited true")
}
