package logguard_test

import (
	"strconv"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/caddyshim/logguard"
)

func (r *rig) expectGuarded(want bool) {
	r.Helper()
	for name, server := range servers(r.T) {
		if got, err := logguard.IsGuarded(server); got != want || err != nil {
			r.Errorf("server %s is guarded: %v, %v; want %v", name, got, err, want)
		}
	}
}

// loadWithoutCredentials loads sites with everything logged but credentials.
func (r *rig) loadWithoutCredentials(sites string) {
	r.Helper()
	r.serverOptions = ""
	r.load(sites)
}

func TestCaddysOwnRedactionIsLeftToDoItsWork(t *testing.T) {
	for name, routes := range map[string]string{
		"forwarded":             `guard Authorization | reverse_proxy <up>`,
		"backend down":          `guard Authorization | reverse_proxy <down>`,
		"forward_auth first":    `forward_auth <up> { | uri /auth | } | guard Authorization | reverse_proxy <up>`,
		"the backend's own key": `guard Authorization | reverse_proxy <up> { | header_up Authorization "Bearer ours" | header_up X-Real-IP {remote_host} | }`,
		"named for CORS":        `header Access-Control-Allow-Headers Authorization | guard Authorization | reverse_proxy <up>`,
		"fastcgi":               `guard Authorization | reverse_proxy <down> { | transport fastcgi | }`,
		"after other proxies":   `route { | reverse_proxy /a <up> | reverse_proxy /b <down> { | transport fastcgi | } | encode gzip | } | route { | guard Authorization | reverse_proxy <up> | }`,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.loadWithoutCredentials(`http://<one> { | log | ` + routes + ` | } | http://<two> { | reverse_proxy <up> { | health_uri / | health_interval 5ms | } | }`)
			r.expectGuarded(false)
			r.get("http://<one>/", "Authorization")
			r.await("all", roundtrip, visible, `"Authorization":["REDACTED"]`)
			r.await("all", access, visible, `"Authorization":["REDACTED"]`)
			r.expectNoKey()
		})
	}
}

func TestACopyOfAuthorizationInstallsTheGuard(t *testing.T) {
	const copying = `reverse_proxy <up> { | header_up X-Copy {header.Authorization} | }`
	for name, routes := range map[string]string{
		"header_up":         `guard | ` + copying,
		"in lower case":     `guard | reverse_proxy <up> { | header_up X-Copy {http.request.header.authorization} | }`,
		"request_header":    `request_header X-Copy {header.Authorization} | guard | reverse_proxy <up>`,
		"through a var":     `vars token {header.Authorization} | guard | reverse_proxy <up> { | header_up X-Copy {vars.token} | }`,
		"through a regexp":  `@key header_regexp key Authorization (.+) | request_header @key X-Copy {re.key.1} | guard | reverse_proxy <up>`,
		"an expression":     "@key `header_regexp('key', 'Authorization', '(.+)')` | request_header @key X-Copy {re.key.1} | guard | reverse_proxy <up>",
		"forward_auth":      `forward_auth <up> { | uri /auth | header_up X-Copy {header.Authorization} | } | guard`,
		"an earlier route":  `handle / { | ` + copying + ` | } | handle { | guard | }`,
		"an earlier regexp": `@key header_regexp key Authorization (.+) | handle @key { | reverse_proxy <up> { | header_up X-Copy {re.key.1} | } | } | handle { | guard | }`,
		"a response route":  `handle / { | reverse_proxy <up> { | handle_response { | ` + copying + ` | } | } | } | handle { | guard | }`,
		"an intercept":      `handle / { | intercept { | handle_response { | ` + copying + ` | } | } | respond ok | } | handle { | guard | }`,
		"an error route":    `guard | error 500 | handle_errors { | ` + copying + ` | }`,
		"a named route":     `guard | invoke copying`,
		"fastcgi's env":     `handle / { | reverse_proxy <down> { | transport fastcgi { | env X-Copy {header.Authorization} | } | } | } | handle { | guard | }`,
		"another server":    copying + ` | } | http://<two> { | guard`,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.loadWithoutCredentials(`&(copying) { | ` + copying + ` | } | http://<one> { | log | ` + routes + ` | }`)
			r.expectGuarded(true)
			r.get("http://<one>/", "Authorization")
			r.await("all", `"X-Copy":`, "REDACTED")
			r.await("all", access)
			r.expectNoKey()
		})
	}
}

func TestAKeyThatIsMovedIntoAuthorizationInstallsTheGuard(t *testing.T) {
	r := newRig(t)
	r.loadWithoutCredentials(`http://<one> { | log | request_header Authorization "Bearer {header.X-API-Key}" | guard Authorization | reverse_proxy <up> | }`)
	r.get("http://<one>/", "X-Api-Key")
	r.await("all", access, `"X-Api-Key":["REDACTED"]`)
	r.expectNoKey()
}

func TestLogCredentialsInstallsTheGuard(t *testing.T) {
	r := newRig(t)
	r.load(`http://<one> { | log | guard Authorization | reverse_proxy <up> | }`)
	r.expectGuarded(true)
	r.get("http://<one>/", "Authorization")
	r.await("all", access, `"Authorization":["REDACTED"]`)
	r.expectNoKey()
}

func TestAnotherKeyHeaderInstallsTheGuardUntilTheProcessEnds(t *testing.T) {
	for _, header := range []string{"X-Api-Key", "X-Token"} {
		t.Run(header, func(t *testing.T) {
			r := newRig(t)
			for path, named := range []string{header, ""} {
				r.loadWithoutCredentials(`http://<one> { | log | guard Authorization ` + named + ` | reverse_proxy <up> | }`)
				r.expectGuarded(true)
				uri := "/" + strconv.Itoa(path) + "/"
				r.get("http://<one>"+uri, header)
				r.await("all", access, uri, `"`+header+`":["REDACTED"]`)
			}
			r.expectNoKey()
		})
	}
}
