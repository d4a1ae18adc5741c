package gate

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// below puts each handler block, and what precedes it, below a path of its name.
func below(blocks map[string]string) string {
	var site strings.Builder
	for name, block := range blocks {
		fmt.Fprintf(&site, "handle_path /%s/* {\n%s\nreverse_proxy BACKEND\n}\n", name, block)
	}
	return site.String()
}

func TestKeyInOtherHeaders(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{Site: below(map[string]string{
		"hide":    "scanmeter {\nkey_header x-ocr-key\nkey_header Authorization Token\n}",
		"forward": "scanmeter {\nkey_header X-OCR-Key\nforward_key\n}",
	})})
	c := s.customer(t, "open")
	client := c.withKey("")
	for _, sent := range [][]string{{"X-OCR-Key", c.key}, {"X-OCR-Key", "ApiKey " + c.key}, {"Authorization", "token " + c.key}, {"Authorization", "Bearer " + c.key}} {
		client.with(sent...).post("/hide/echo").backendSaw(accountHeader, c.id, sent[0], "")
	}
	client.with("Authorization", "Other "+c.key).post("/hide/echo").refused(401, "unauthorized")
	client.with("X-OCR-Key", c.key, "Authorization", "Basic YTpi").post("/hide/echo").backendSaw("Authorization", "Basic YTpi")
	client.with("X-OCR-Key", c.key).post("/forward/echo").backendSaw(accountHeader, c.id, "X-OCR-Key", c.key)
	c.post("/forward/echo").backendSaw("Authorization", "Bearer "+c.key)
	c.owes(7)
}

// authService takes a key such as 200:anna:five as the status, account and plan to answer with.
func authService(t *testing.T) (address string, calls *atomic.Int64) {
	calls = new(atomic.Int64)
	return rig.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		status, identity, _ := strings.Cut(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), ":")
		account, plan, _ := strings.Cut(identity, ":")
		code := http.StatusUnauthorized
		_, _ = fmt.Sscan(status, &code)
		if status == "silent" {
			<-r.Context().Done()
		}
		if account != "" {
			w.Header().Set("X-User", account)
			w.Header().Set("X-Plan", plan)
		}
		w.WriteHeader(code)
		fmt.Fprintf(w, `{"account": %q, "plan": %q}`, account, plan)
	})), calls
}

// testOperatorsControl checks an account that has no record, on the plan "one".
func testOperatorsControl(c caller, path string) {
	c.t.Helper()
	c.post(path+"/echo").backendSaw(accountHeader, c.id, "Authorization", "").has(used, "1", included, "1")
	c.post(path+"/x").refused(429, "quota_exhausted")
	c.site.Run("grant", c.id, "1", "--reason", "goodwill")
	c.post(path+"/x").is(200).has(used, "2")
	c.post(path+"/x").refused(429, "quota_exhausted")
	c.site.Run("account", "set", c.id, "--scans", "7", "--rate", "70")
	c.post(path+"/x").is(200).has(used, "3", included, "7", rateLimit, "70")
	c.site.Run("account", "set", c.id, "--suspended=true")
	c.post(path+"/x").refused(403, "account_suspended")
}

func TestKeysIssuedElsewhere(t *testing.T) {
	t.Parallel()
	auth, calls := authService(t)
	s := start(t, rig.Config{Env: []string{"AUTH=" + auth}, Site: below(map[string]string{
		"usual":    "scanmeter {\nverify http://{env.AUTH}/check\ndefault_plan five\n}",
		"planless": "scanmeter {\nverify http://" + auth + "/check\n}",
		"down":     "scanmeter {\nverify http://" + rig.Address(t) + "\ndefault_plan five\n}",
	})})
	client := s.stranger(t)
	asked := func(want int64) {
		t.Helper()
		rig.Equal(t, "calls of the service", calls.Swap(0), want)
	}

	rig.Parallel(40, 40, func(int) { client.withKey("200:anna:open").post("/usual/x").is(200) })
	asked(1)
	client.withKey("200:anna:open").get("/usual/v1/quota").says(`"account":"anna","plan":"open"`, `"used":40`)
	client.withKey("200:bert").post("/usual/x").is(200).has(included, "5")
	client.withKey("200:bert").post("/planless/x").refused(503, "service_unavailable")
	client.withKey("200:carl:gold").post("/usual/x").refused(503, "service_unavailable")
	asked(2)

	for range 3 {
		client.withKey("401").post("/usual/x").refused(401, "unauthorized")
		client.withKey("403:dora:open").post("/usual/x").refused(401, "unauthorized")
		client.post("/usual/x").refused(401, "unauthorized")
	}
	asked(2)
	for range 3 {
		client.withKey("500:dora:open").post("/usual/x").refused(503, "service_unavailable").within(retryAfter, 1, 10)
		client.withKey("200").post("/usual/x").refused(503, "service_unavailable")
	}
	asked(6)
	client.withKey("200:anna:open").post("/down/x").refused(503, "service_unavailable")
	rig.Equal(t, "calls of the backend", s.backend.Calls(), 41)

	silent := client.withKey("silent").later(rig.Request{Path: "/usual/x"})
	s.customer(t, "open").post("/down/x").is(200)
	testOperatorsControl(caller{t: t, site: s, id: "emil", key: "200:emil:one"}, "/usual")
	silent().refused(503, "service_unavailable")
}

func TestAccountFromAnEarlierHandler(t *testing.T) {
	t.Parallel()
	auth, _ := authService(t)
	const hash = "$2a$04$XIcHLwoHXhCIYKmnvv6zVO5BswCjD0V6LB9a98IcraKcEZXcGTGri" // of "sesame"
	s := start(t, rig.Config{Site: below(map[string]string{
		"basic":     fmt.Sprintf("basic_auth {\njürgen %s\n}\nscanmeter {\naccount {http.auth.user.id} {http.auth.user.plan}\ndefault_plan one\n}", hash),
		"forward":   "forward_auth " + auth + " {\nuri /check\ncopy_headers X-User X-Plan\n}\nscanmeter {\naccount {header.X-User} {header.X-Plan}\ndefault_plan five\n}",
		"unguarded": "scanmeter {\naccount user:{http.auth.user.id}\ndefault_plan open\n}",
	})})
	client := s.stranger(t)

	basic := "Basic " + base64.StdEncoding.EncodeToString([]byte("jürgen:sesame"))
	testOperatorsControl(caller{t: t, site: s, id: "jürgen"}.with("Authorization", basic), "/basic")
	testOperatorsControl(caller{t: t, site: s, id: "anna", key: "200:anna:one"}, "/forward")

	client.withKey("200:bert").with("X-User", "carl", "X-Plan", "open").post("/forward/echo").backendSaw(accountHeader, "bert").has(included, "5")
	client.withKey("200").with("X-User", "carl").post("/forward/x").refused(401, "unauthorized")
	client.withKey("200:" + strings.Repeat("a", 256)).post("/forward/x").is(200)
	for _, length := range []int{257, 10_000} {
		client.withKey("200:"+strings.Repeat("a", length)).post("/forward/x").refused(401, "unauthorized")
	}
	s.customer(t, "open").post("/unguarded/x").refused(401, "unauthorized")
}

func TestNoKeyReachesAnyLog(t *testing.T) {
	t.Parallel()
	auth, _ := authService(t)
	const places = "key_header X-OCR-Key\nfree /free/*\npublic /public/*\n"
	s := start(t, rig.Config{
		Global: "debug\nservers {\nlog_credentials\n}",
		Site: "log\nhandle /outside {\nerror 500\n}\n" + below(map[string]string{
			"plain":    "scanmeter {\n" + places + "}\nerror /error 500",
			"forward":  "rewrite /moved /echo\nscanmeter {\n" + places + "forward_key\n}",
			"parsurai": "scanmeter {\n" + places + "dialect parsurai\n}",
			"shadow":   "scanmeter {\n" + places + "shadow\n}",
			"verify":   "scanmeter {\n" + places + "verify http://" + auth + "\n}",
			"down":     "scanmeter {\n" + places + "shadow\n}\nreverse_proxy /* " + rig.Address(t),
		}),
	})
	keys := []string{s.customer(t, "open").key, "smk_not-a-key-of-this-node", "500:the-service-fails-on-this-key"}
	statuses := map[int]bool{}
	for _, key := range keys {
		for name, value := range map[string]string{"Authorization": "bearer " + key, "X-OCR-Key": key, "X-API-Key": key} {
			paths := []string{"/outside"}
			for _, prefix := range []string{"/plain", "/forward", "/parsurai", "/shadow", "/verify", "/down"} {
				for _, path := range []string{"/moved", "/error", "/hang-up", say("{", "cut", "chunked"), "/free/hang-up", "/public/x"} {
					paths = append(paths, prefix+path)
				}
			}
			for _, path := range paths {
				if answer, err := s.stranger(t).with(name, value).send(rig.Request{Path: path}); err == nil {
					statuses[answer.Status] = true
				}
			}
		}
	}
	rig.Equal(t, "statuses met", fmt.Sprint(statuses), "map[200:true 401:true 500:true 502:true 503:true]")
	metrics, err := s.AdminGet("/metrics")
	rig.Must(t, err)
	s.Stop()

	for _, logger := range []string{"http.log.access", "http.log.error", "http.handlers.reverse_proxy", "http.handlers.rewrite"} {
		if s.logLines(`"logger":"`+logger, `"X-Ocr-Key":["REDACTED"]`) == 0 {
			t.Errorf("%s logged no request, so this test shows nothing about it", logger)
		}
	}
	for _, key := range keys {
		rig.Equal(t, "log lines with a key", s.logLines(key[4:]), 0)
		rig.Equal(t, "a key in the metrics", strings.Contains(string(metrics.Body), key[4:]), false)
	}
}

func TestAKeyThatAnEarlierHandlerReadsReachesNoLog(t *testing.T) {
	t.Parallel()
	const key = "a-key-that-another-service-issued"
	s := start(t, rig.Config{Site: "log\nscanmeter {\naccount {header.X-User}\ndefault_plan open\n}\nreverse_proxy BACKEND"})
	s.stranger(t).with("X-User", "acme", "X-API-Key", key).post("/echo").backendSaw("X-API-Key", key)
	s.awaitLog(t, "handled request", `"X-Api-Key":["REDACTED"]`)
	rig.Equal(t, "log lines with the key", s.logLines(key), 0)
}
