package web

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

var consoleViews = []string{"", "?view=accounts", "?view=account&id=acme", "?view=health", "?view=totals", "?view=refusals", "?view=statement"}

// awaitAccounts waits out the console's kept ranking.
func awaitAccounts(t *testing.T, n *rig.Node, console, path, want string) {
	t.Helper()
	rig.Eventually(t, time.Minute, path+" is "+want, func() bool { return get(n, as("operator"), console+"?view=accounts").JSON(path).String() == want })
}

func TestTheConsoleRefusesAllWhomCaddyHasNotAuthenticated(t *testing.T) {
	t.Parallel()
	service := rig.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if session, err := r.Cookie("session"); err != nil {
			w.WriteHeader(http.StatusUnauthorized)
		} else if session.Value != "guest" {
			w.Header().Set("Remote-User", session.Value)
		}
	}))
	forward := "forward_auth " + service + " {\nuri /check\n}\n"
	var site strings.Builder
	for path, inside := range map[string]string{
		"/bare":      "scanmeter_console",
		"/basic":     "scanmeter_console\n" + basicAuth(t, "", "operator"),
		"/late":      "route {\nscanmeter_console\n" + basicAuth(t, "", "operator") + "}",
		"/few":       basicAuth(t, "", "operator", "member") + "scanmeter_console {\nallow operator\n}",
		"/unnamed":   forward + "scanmeter_console",
		"/forward":   forward + "scanmeter_console {\nforward_auth_user remote-user\nallow operator\n}",
		"/forgotten": "scanmeter_console {\nforward_auth_user Remote-User\nallow *\n}",
	} {
		fmt.Fprintf(&site, "handle %s {\n%s\n}\n", path, inside)
	}
	n := rig.Start(t, rig.Config{App: plans, Site: site.String()})
	key := n.Account("acme", "starter")
	session := func(name string) http.Header {
		return http.Header{"Cookie": {"session=" + name}, "Remote-User": {"operator"}}
	}

	for _, c := range []struct {
		path   string
		header http.Header
		status int
	}{
		{"/bare", nil, 403}, {"/bare", as("operator"), 403}, {"/bare", http.Header{"Authorization": {"Bearer " + key}}, 403},
		{"/basic", nil, 401}, {"/basic", as("operator"), 200}, {"/late", as("operator"), 403},
		{"/few", as("member"), 403}, {"/few", as("operator"), 200},
		{"/unnamed", session("operator"), 403}, {"/forgotten", session("operator"), 403},
		{"/forward", nil, 401}, {"/forward", session("guest"), 403}, {"/forward", session("customer"), 403}, {"/forward", session("operator"), 200},
	} {
		for _, view := range consoleViews {
			answer := get(n, c.header, c.path+view)
			rig.Equal(t, fmt.Sprint(c.path, view, c.header), answer.Status, c.status)
			if c.status != http.StatusOK {
				lacks(t, "a refusal", string(answer.Body), "acme", "<html")
			}
		}
	}
}

func TestAuthenticatedCustomersAreNotOperators(t *testing.T) {
	t.Parallel()
	n := rig.Start(t, rig.Config{App: plans, Site: basicAuth(t, "", "operator", "member") + `
		scanmeter_console /anyone
		scanmeter_console /everyone {
			allow *
		}
		scanmeter_console /ops {
			allow operator
		}
		scanmeter {
			account {http.auth.user.id}
			default_plan starter
		}
		reverse_proxy ` + rig.NewBackend(t).Address})
	n.Do(rig.Request{Header: as("member")})
	refused := get(n, as("member"), "/anyone")
	rig.Equal(t, "without allow", refused.Status, 403)
	rig.Contains(t, "its reason", string(refused.Body), "option allow")
	rig.Equal(t, "with allow", get(n, as("member"), "/ops").Status, 403)
	rig.Equal(t, "with allow *", get(n, as("member"), "/everyone").Status, 200)
	rig.Equal(t, "an account without a record", get(n, as("operator"), "/ops?view=accounts").JSON("rows.#.[account,plan,used]").Raw, `[["member","starter",1]]`)
	rig.Equal(t, "its receipt", n.Do(rig.Request{Header: as("operator"), Path: "/ops?view=requests&id=member", Body: []byte("{}")}).JSON("receipts.0.outcome").String(), "charged")
}

func TestTheConsoleShowsNoSecret(t *testing.T) {
	t.Parallel()
	receiver := rig.Serve(t, http.NotFoundHandler())
	n, backend := startSite(t, plans+"\nwebhook_allow 127.0.0.1/32", "")
	key := n.Account("acme", "starter")
	n.Post(key, "/extract?pages=85")
	secret := n.Do(rig.Request{Method: http.MethodPut, Key: key, Path: "/v1/notifications", Body: fmt.Appendf(nil, `{"url": "http://%s/token-in-path"}`, receiver)}).JSON("data.secret").String()
	rig.Contains(t, "the secret", secret, "whsec_")

	for _, view := range consoleViews {
		answer := get(n, as("operator"), "/ops"+view)
		rig.Equal(t, view, fmt.Sprint(answer.Status, " ", answer.Header.Get("Cache-Control")), "200 no-store")
		lacks(t, view, string(answer.Body), key, secret, "token-in-path", fmt.Sprintf("%x", sha256.Sum256([]byte(key))))
		for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodDelete} {
			rig.Equal(t, method+view, n.Do(rig.Request{Method: method, Header: as("operator"), Path: "/ops" + view}).Status, 405)
		}
	}
	rig.Equal(t, "the account", get(n, as("operator"), "/ops?view=account&id=acme").JSON("[states.0,usage.used,webhook_host,keys.#]").Raw, `["near",85,"`+receiver+`",1]`)
	for query, status := range map[string]int{
		"accounts&page=0": 400, "accounts&page=x": 400, "accounts&sort=name": 400, "accounts&state=odd": 400,
		"totals&month=2999-01": 400, "totals&month=x": 400, "statement&by=day": 400, "search": 405, "receipt": 405, "change": 405,
		"accounts&page=999999": 200, "account": 400, "account&id=nobody": 404, "other": 404,
	} {
		rig.Equal(t, query, get(n, as("operator"), "/ops?view="+query).Status, status)
	}
	rig.Equal(t, "requests that reached the backend", backend.Calls(), 1)

	smaller := n.Config
	smaller.App = "plan open"
	rig.Must(t, n.Reload(smaller))
	awaitAccounts(t, n, "/ops", "rows.0.[plan,used,states.0]", `["starter",85,"no_plan"]`)
}

func TestTheConsoleWarnsWhileAReadyNodeCannotServe(t *testing.T) {
	t.Parallel()
	broken := rig.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }))
	n, _ := startSite(t, plans, "verify http://"+broken)
	for i := range 5 {
		rig.Equal(t, "the warnings after fewer than 5", get(n, as("operator"), "/ops?view=health").JSON("warnings").Raw, "[]")
		rig.Equal(t, "a request", n.Post(fmt.Sprint("an-outside-key-", i), "/extract").Code(), "service_unavailable")
	}
	rig.Eventually(t, time.Minute, "the console warns", func() bool {
		return strings.Contains(get(n, as("operator"), "/ops?view=health").JSON("warnings").Raw, "5 requests have met service_unavailable")
	})
}

func TestAProbeOfANodeThatIsNotReadyIsNoRefusalOnTheConsole(t *testing.T) {
	t.Parallel()
	site := basicAuth(t, "/ops", "operator") + "scanmeter_console /ops\nscanmeter"
	n := rig.NewNode(t, rig.Config{Store: "nats nats://" + rig.Address(t), App: plans, Site: site})
	n.Launch()
	n.AwaitListening()
	refusals := func() string { return get(n, as("operator"), "/ops?view=refusals").JSON("total").Raw }
	rig.Eventually(t, time.Minute, "the console answers", func() bool { return refusals() == "0" })
	rig.Equal(t, "the probe", n.Get("", "/readyz").Status, http.StatusServiceUnavailable)
	rig.Equal(t, "a request without a key", n.Post("", "/extract").Status, http.StatusUnauthorized)
	rig.Eventually(t, time.Minute, "one refusal is listed", func() bool { return refusals() != "0" })
	rig.Equal(t, "the refusals", get(n, as("operator"), "/ops?view=refusals").JSON("kinds.#.code").Raw, `["unauthorized"]`)
}

func TestMistakesInTheConsolesBlockAreNamed(t *testing.T) {
	t.Parallel()
	for site, want := range map[string]string{
		"scanmeter_console operator":                                           "takes a matcher and a block",
		"scanmeter_console {\nusers operator\n}":                               "allow, forward_auth_user, operators",
		"scanmeter_console {\noperators *\n}":                                  "operators must name each user",
		"scanmeter_console {\nforward_auth_user Remote-User\n}":                "forward_auth_user needs allow",
		"scanmeter_console {\nallow\n}":                                        "allow USER...",
		"scanmeter_console {\nforward_auth_user {http.request.header.User}\n}": "no header name",
	} {
		n := rig.NewNode(t, rig.Config{App: plans, Site: site})
		_, err := n.Caddy("validate", "--config", n.Caddyfile())
		rig.Contains(t, site, fmt.Sprint(err), want)
	}
}
