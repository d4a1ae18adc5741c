package logguard_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

const (
	hidden  = `"X-Api-Key":["REDACTED"]`
	visible = `"X-Plain":["visible"]`

	access    = `"logger":"http.log.access`
	failed    = `"logger":"http.log.error`
	roundtrip = `"msg":"upstream roundtrip"`
)

func TestCaddyAloneLogsTheKey(t *testing.T) {
	r := newRig(t)
	r.load(`http://<one> { | log | reverse_proxy <down> | }`)
	r.get("http://<one>/", "X-API-Key")
	for _, entry := range []string{access, failed, roundtrip} {
		r.await("all", entry, key)
	}
}

func TestNoLogHoldsTheKey(t *testing.T) {
	tests := []struct {
		name, routes string
		entries      []string
	}{
		{"forwarded", `guard X-Token | reverse_proxy <up>`, []string{roundtrip}},
		{"backend down", `guard X-Token | reverse_proxy <down>`, []string{roundtrip, failed}},
		{"forward_auth first", `forward_auth <up> { | uri /auth | } | guard X-Token | respond ok`, []string{`"uri":"/auth"`}},
		{"forward_auth down", `forward_auth <down> { | uri /auth | } | guard X-Token`, []string{roundtrip, failed}},
		{"handler not reached", `handle /other { | guard X-Token | } | handle { | error 403 | }`, []string{failed}},
		{"rewrites", `route { | rewrite * /a | guard X-Token | uri replace a b | respond ok | }`, []string{`"uri":"/a"`, `"uri":"/b"`}},
		{"copied by header_up", `guard X-Token | reverse_proxy <up> { | header_up X-Copy "Key {header.X-Token}" | }`,
			[]string{`"X-Copy":["REDACTED"]`}},
		{"error routes", `guard X-Token | error 500 | handle_errors { | reverse_proxy <down> | }`, []string{roundtrip, failed}},
		{"named routes", `invoke first | invoke second`, []string{roundtrip}},
		{"response routes", `reverse_proxy <up> { | handle_response { | guard X-Token | reverse_proxy <down> | } | }`,
			[]string{roundtrip, failed}},
		{"fastcgi", `guard X-Token | reverse_proxy <down> { | transport fastcgi | }`, []string{`"HTTP_X_TOKEN":"REDACTED"`}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			r := newRig(t)
			r.load(`&(first) { | guard X-Token | } | &(second) { | reverse_proxy <up> | }
				http://<one> { | log | ` + test.routes + ` | }`)
			r.get("http://<one>/", "X-API-Key", "Authorization", "x-token", "X_API_KEY")
			for _, entry := range append(test.entries, access) {
				r.await("all", entry, hidden, visible, `"X-Token":["REDACTED"]`, `"Authorization":["REDACTED"]`)
			}
			r.expectNoKey()
		})
	}
}

func TestTrafficIsUnchanged(t *testing.T) {
	r := newRig(t)
	r.load(`http://<one> { | log | guard | reverse_proxy <up> | }`)
	if got := r.get("http://<one>/", "X-API-Key"); got != key {
		t.Errorf("the backend received %q", got)
	}
	r.await("all", access)
	r.expectNoKey()
}

// Servers are provisioned in map order, so each load may take another path.
// The health checks run and log while the config is being provisioned.
func TestEveryServerAcrossReloads(t *testing.T) {
	r := newRig(t)
	const sites = `http://<one> { | log | handle /a { | guard X-First | } | handle { | guard X-Second | } | reverse_proxy <up> | }
		http://<two> { | log | reverse_proxy <up> { | health_uri / | health_interval 5ms | transport http { | read_timeout 5s | } | } | }`
	check := func(round int) {
		for _, server := range []string{"one", "two"} {
			path := fmt.Sprintf("/%s/%d/", server, round)
			r.get("http://<"+server+">"+path, "X-API-Key", "X-First", "X-Second")
			r.await("all", path, roundtrip, hidden)
			r.await("all", path, access, hidden)
		}
	}
	for round := range 10 {
		r.load(sites)
		check(round)
	}
	if err := r.tryLoad("", `http://<one> { | guard fail | }`); err == nil {
		t.Fatal("the broken config loaded")
	}
	check(10)
	r.load(strings.ReplaceAll(sites, "X-First", "X-Third"))
	check(11)
	r.expectNoKey()
}

func TestReloadsUnderLoad(t *testing.T) {
	r := newRig(t)
	const sites = `http://<one> { | log | guard X-Busy | reverse_proxy <up> | }`
	r.load(sites)
	server := servers(t)["srv0"]
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() {
			for range 50 {
				serveDirectly(server, r.fill("http://<one>/"), "X-Busy")
			}
		})
	}
	for i := range 5 {
		r.load(strings.ReplaceAll(sites, "X-Busy", fmt.Sprint("X-Busy X-Busy-", i)))
	}
	clients.Wait()
	r.await("all", access, `"X-Busy":["REDACTED"]`)
	r.expectNoKey()
}

func TestOperatorsFormatsStillApply(t *testing.T) {
	r := newRig(t)
	r.load(`http://<one> { | guard | reverse_proxy <up>
		log console { | output file "<logs>/console" | format console | sampling { | first 10 | } | }
		log filtered { | output file "<logs>/filtered" | format filter {
			request>headers>X-Plain regexp vis invis | request>remote_port delete | } | } | }`)
	r.get("http://<one>/", "X-API-Key")
	r.await("console", "\thandled request\t", `"X-Api-Key": ["REDACTED"]`)
	if line := r.await("filtered", hidden, `"X-Plain":["invisible"]`); strings.Contains(line, "remote_port") {
		t.Errorf("the operator's filter was skipped: %s", line)
	}
	r.expectNoKey()
}

func TestJSONConfigAtInfoLevel(t *testing.T) {
	r := newRig(t)
	err := caddy.Load([]byte(r.fill(`{
		"admin": {"disabled": true, "config": {"persist": false}},
		"storage": {"module": "file_system", "root": "<storage>"},
		"logging": {"logs": {"default": {"writer": {"output": "file", "filename": "<logs>/all"}}}},
		"apps": {"http": {"servers": {"": {"listen": ["<one>"], "logs": {}, "routes": [{"handle": [
			{"handler": "guard", "headers": ["Ocr-Secret"]},
			{"handler": "reverse_proxy", "upstreams": [{"dial": "<down>"}]}]}]}}}}
	}`)), true)
	if err != nil {
		t.Fatal(err)
	}
	r.get("http://<one>/", "Ocr-Secret")
	r.await("all", failed, `"Ocr-Secret":["REDACTED"]`)
	r.await("all", access, `"Ocr-Secret":["REDACTED"]`)
	r.expectNoKey()
}

func TestPush(t *testing.T) {
	r := newRig(t)
	r.load(`http://<one> { | guard | push * /app.css { | headers { | X-API-Key {header.X-API-Key} | } | } | }`)
	serveDirectly(servers(t)["srv0"], r.fill("http://<one>/"), "X-API-Key")
	r.await("all", `"msg":"pushing resource"`, hidden)
	r.expectNoKey()
}

func TestAdminEndpoint(t *testing.T) {
	r := newRig(t)
	if err := r.tryLoad("admin <admin>", `http://<one> { | guard | }`); err != nil {
		t.Fatal(err)
	}
	r.get("http://<admin>/config/", "X-API-Key")
	r.await("all", `"logger":"admin.api"`, hidden)
	r.load(`http://<one> { | guard | }`) // closes the endpoint
	r.expectNoKey()
}

func TestTLSPoliciesAreLeftAsTheyWere(t *testing.T) {
	r := newRig(t)
	err := caddy.Load([]byte(r.fill(`{
		"admin": {"disabled": true, "config": {"persist": false}},
		"storage": {"module": "file_system", "root": "<storage>"},
		"logging": {"logs": {"default": {"writer": {"output": "discard"}}}},
		"apps": {"http": {"servers": {
			"plain": {"listen": ["<one>"], "routes": [{"handle": [{"handler": "guard"}, {"handler": "guard"}]}]},
			"secure": {"listen": ["<two>"], "protocols": ["h1"], "automatic_https": {"disable": true},
				"tls_connection_policies": [{"default_sni": "a.test"}], "routes": [{"handle": [{"handler": "guard"}]}]}}}}
	}`)), true)
	if err != nil {
		t.Fatal(err)
	}
	if got := servers(t)["plain"].TLSConnPolicies; got != nil {
		t.Errorf("the plain server has %d policies", len(got))
	}
	if got := servers(t)["secure"].TLSConnPolicies; len(got) != 1 || got[0].DefaultSNI != "a.test" || got[0].TLSConfig == nil {
		t.Errorf("the secure server's policies are %+v", got)
	}
}

func TestUnguardableLoggerFailsTheLoad(t *testing.T) {
	err := newRig(t).tryLoad("", `http://<one> { | guard | reverse_proxy <down> { | transport fastcgi | health_uri / | } | }`)
	if err == nil || !strings.Contains(err.Error(), "cannot keep API keys out of the logs: a fastcgi proxy") {
		t.Errorf("got %v", err)
	}
}

func servers(t *testing.T) map[string]*caddyhttp.Server {
	t.Helper()
	app, err := caddy.ActiveContext().App("http")
	if err != nil {
		t.Fatal(err)
	}
	return app.(*caddyhttp.App).Servers
}
