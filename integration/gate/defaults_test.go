package gate

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

const allowOrigin = "Access-Control-Allow-Origin"

func TestTheBackendSeesAnIdempotencyKeyThatIsScopedToTheAccount(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{Handler: routes + "\nreplay off"}) // so that a repeat reaches the backend
	seen := func(c caller, path, name, value string) string {
		t.Helper()
		return c.with(name, value).post(path).is(200).JSON("saw." + name).String()
	}
	one, other := s.customer(t, "open"), s.customer(t, "open")
	for _, name := range []string{"Idempotency-Key", "X-Idempotency-Key"} {
		first := seen(one, "/echo", name, "order-7")
		_, err := uuid.Parse(first)
		rig.Must(t, err)
		rig.Equal(t, "a repeat, with another key of the account", seen(one.withNewKey(), "/echo", name, "order-7"), first)
		rig.Equal(t, "a repeat on a free route", seen(one, "/free/echo", name, "order-7"), first)
		rig.Equal(t, "a repeat in quotes", seen(one, "/echo", name, `"order-7"`), `"`+first+`"`)
		rig.Equal(t, "an empty value", seen(one, "/echo", name, ""), "")
		for what, got := range map[string]string{
			"another value":   seen(one, "/echo", name, "order-8"),
			"another account": seen(other, "/echo", name, "order-7"),
			"another account that sends what the backend saw": seen(other, "/echo", name, first),
			"a stranger that sends what the backend saw":      seen(s.stranger(t), "/public/echo", name, first),
		} {
			if got == first || got == "" {
				t.Errorf("%s reached the backend as %q, and the first as %q", what, got, first)
			}
		}
	}
}

func TestNumbersAsPythonWritesThemAreDeliveredAndCharged(t *testing.T) {
	t.Parallel()
	c := start(t, rig.Config{}).customer(t, "five")
	for i, number := range []string{"NaN", "Infinity", "-Infinity"} {
		body := `{"success": true, "confidence": ` + number + `}`
		c.post(say(body)).is(200).body(body).has(used, fmt.Sprint(i+1))
	}
}

func TestAPageOnAnotherOriginMayReadOurOwnAnswers(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{Site: below(map[string]string{
		"keyed":    "scanmeter {\njobs /edits\n}",
		"site":     "header " + allowOrigin + " https://app.example\nscanmeter",
		"deferred": "header >" + allowOrigin + " https://app.example\nscanmeter",
		"asserted": "scanmeter {\naccount {header.X-User}\ndefault_plan open\n}",
	})})
	origin := []string{"Origin", "https://app.example"}
	c, stranger := s.customer(t, "rate2").with(origin...), s.stranger(t).with(origin...)

	stranger.post("/keyed/x").refused(401, "unauthorized").has(allowOrigin, "*")
	c.get("/keyed/v1/quota").is(200).has(allowOrigin, "*")
	c.post("/keyed/x").is(200).lacks(allowOrigin) // who may read the backend's answers is for the backend to say
	limited := c.post("/keyed/x").refused(429, "rate_limited").has(allowOrigin, "*")
	rig.Contains(t, "the exposed headers", limited.Header.Get("Access-Control-Expose-Headers"), retryAfter)
	s.customer(t, "open").with(origin...).post("/keyed/edits").is(202).has(allowOrigin, "*")
	s.stranger(t).post("/keyed/x").refused(401, "unauthorized").lacks(allowOrigin)

	stranger.post("/site/x").refused(401, "unauthorized").has(allowOrigin, "https://app.example")
	stranger.post("/deferred/x").refused(401, "unauthorized").has(allowOrigin, "https://app.example")
	stranger.post("/asserted/x").refused(401, "unauthorized").lacks(allowOrigin)
	s.stranger(t).with("Origin", "https://app.example", "X-User", "u").get("/asserted/v1/quota").is(200).lacks(allowOrigin)

	asking := s.stranger(t).with("Origin", "https://app.example", "Access-Control-Request-Method", "GET", "Access-Control-Request-Headers", "authorization")
	preflight := func(path string) reply { return asking.do(rig.Request{Method: http.MethodOptions, Path: path}) }
	preflight("/keyed/v1/quota").is(204).has(allowOrigin, "*", "Access-Control-Allow-Methods", "GET", "Access-Control-Allow-Headers", "authorization")
	for _, path := range []string{"/keyed/x", "/site/v1/quota", "/asserted/v1/quota"} { // these go on to the backend
		preflight(path).is(200).lacks("Access-Control-Allow-Methods")
	}
}

func TestASpareBehindHandleErrorsIsChargedOrNotReached(t *testing.T) {
	t.Parallel()
	down := rig.Address(t)
	failing := rig.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }))
	s := start(t, rig.Config{Site: fmt.Sprintf(`
		handle /down {
			scanmeter
			reverse_proxy %[1]s
		}
		handle /shadow {
			scanmeter {
				shadow
			}
			reverse_proxy %[1]s
		}
		handle /failing {
			scanmeter
			reverse_proxy %[2]s {
				@failed status 5xx
				handle_response @failed {
					error 500
				}
			}
		}
		handle /missing {
			scanmeter
			error 404
		}
		handle_errors {
			reverse_proxy BACKEND
		}`, down, failing)})
	c := s.customer(t, "five")
	c.post("/down").refused(502, "upstream_error")
	rig.Equal(t, "calls of the spare", s.backend.Calls(), 0)
	c.post("/failing").is(200).says(`"success": true`).has(used, "1")
	c.post("/missing").is(200).has(used, "2")
	c.post("/failing?fail").is(200).has(used, "2")
	c.post("/failing?pages=nonsense").refused(502, "upstream_unreadable")
	c.post("/failing?status=500").is(500)
	c.post("/shadow").is(200).has(shadowHeader, "upstream_error", used, "3")
	c.owes(3)
}

func TestABackendThatAnswers500ToEverythingIsReported(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{})
	c := s.customer(t, "open")
	for range 5 {
		s.Run("status", "--check")
		c.post("/x?status=500").is(500)
	}
	s.awaitLog(t, "server error", `"status":500`)
	rig.Equal(t, "server errors counted", s.Metric("scanmeter_backend_calls_total", `result="server_error"`), 5)
	output, err := s.Try("status", "--check")
	rig.Contains(t, "status", output, "failed its last 5 calls", "status 500")
	rig.Equal(t, "status --check fails", err != nil, true)

	c.post("/x?status=422").is(422)
	s.Run("status", "--check")
}

func TestACountOfOneMakesACorrectSentence(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{
		App:     "plan slow {\nrate 1 1h\n}\nplan tiny {\nscans 1 once\n}",
		Handler: ticks(`cost 'json("pages")'` + "\nreserve_wait 1ms"),
	})
	c := s.customer(t, "one")
	c.post("/x?pages=2").refused(402, "insufficient_scans").says("costs 2 scans and 1 is left")
	running := c.later(rig.Request{Path: "/x?hold=last"})
	s.awaitRunning(t, 1)
	c.post("/x").refused(503, "service_unavailable").says("hold the 1 remaining scan,")
	s.backend.Release("last")
	running().is(200)
	c.post("/x").refused(429, "quota_exhausted").says("used 1 of its 1 scan for")

	for plan, sentence := range map[string]string{"slow": "used the 1 request of its window", "tiny": "used 1 of its 1 scan,"} {
		c := s.customer(t, plan)
		c.post("/x").is(200)
		if second := c.post("/x"); !strings.Contains(string(second.Body), sentence) {
			t.Errorf("%s lacks %q", second.Body, sentence)
		}
	}
}
