package gate

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

const shadowed = routes + `shadow
max_request_size 1000
max_response_size 1000
cost ` + "`json(\"pages\") == null ? 1 : json(\"pages\")`" + `
upload /checked {
	types pdf
}
jobs /edits
`

// sameAsBare makes a request through shadow mode and past it, and returns the first's answer.
func sameAsBare(c caller, r rig.Request) reply {
	c.t.Helper()
	outcome := func(prefix string) (*rig.Response, string) {
		r := r
		r.Path = prefix + r.Path
		if r.Stream != nil {
			r.Stream = io.MultiReader(bytes.NewReader(r.Body))
		}
		answer, err := c.send(r)
		if err != nil {
			return &rig.Response{}, "broken off"
		}
		return answer, fmt.Sprintf("%d %q %v", answer.Status, answer.Body, answer.Trailer)
	}
	answer, got := outcome("/shadow")
	if _, want := outcome("/bare"); got != want {
		c.t.Errorf("%.80s: got %.200s, and without the handler %.200s", r.Path, got, want)
	}
	return reply{answer, c.t}
}

func TestShadowChangesNoStatusOrBody(t *testing.T) {
	t.Parallel()
	config := rig.Config{
		App:  "spool_size 1MiB\nplan narrow {\nconcurrency 1\n}",
		Site: below(map[string]string{"shadow": "scanmeter {\n" + shadowed + "}", "bare": "", "hasty": "scanmeter {\nshadow\ntimeout 1ms\nendpoint quota /quota\nupload /checked {\ntypes pdf\n}\n}"}),
	}
	s := start(t, config)

	t.Run("any answer", func(t *testing.T) {
		c := s.customer(t, "five")
		for path, would := range map[string]string{
			say(success): "", say(success, "gzip", "whole"): "", "/trailers?announced": "", "/x?fail": "", "/x?status=500": "", say("", "status", "204"): "",
			"/padded?size=5000&status=404": "", "/v1/quota?fail": "", "/readyz?fail": "", "/edits?fail": "", "/free/x": "", "/health": "",
			say("a,b"): "upstream_unreadable", "/x?pages=-1": "upstream_unreadable", "/padded?size=1001&declared": "upstream_unreadable",
			"/padded?size=3000000": "upstream_unreadable", "/padded?size=5000&gzip": "upstream_unreadable",
			"/hang-up": "upstream_error", "/free/hang-up": "upstream_error", say(success, "gzip", "truncated"): "upstream_error",
			say(success, "cut", "chunked"): "", say(success, "cut", "declared"): "",
		} {
			sameAsBare(c.with("Accept-Encoding", "gzip"), rig.Request{Path: path}).has(shadowHeader, would)
		}
		sameAsBare(c.with("Range", "bytes=2-8"), rig.Request{Method: http.MethodGet, Path: "/file"}).is(206)
		c.post("/hasty/padded?size=2000000").is(200).body(padded(2_000_000)).has(shadowHeader, "service_unavailable")
		c.owes(3)
		c.post("/shadow/echo").backendSaw("Authorization", "Bearer "+c.key, accountHeader, c.id)
	})

	t.Run("any refusal", func(t *testing.T) {
		would := func(c caller, r rig.Request, code string) {
			t.Helper()
			sameAsBare(c, r).is(200).has(shadowHeader, code)
		}
		plain, large := rig.Request{Path: "/x"}, make([]byte, 1001)
		would(s.stranger(t), plain, "unauthorized")
		would(s.stranger(t).withKey("one-of-the-old-keys"), plain, "unauthorized")
		s.stranger(t).with(accountHeader, "forged").post("/shadow/echo").backendSaw(accountHeader, "")

		c := s.customer(t, "rate2")
		for _, code := range []string{"", "", "rate_limited"} {
			would(c, plain, code)
		}
		c.owes(3)

		c = s.customer(t, "five")
		would(c, rig.Request{Path: "/x?pages=6"}, "insufficient_scans")
		would(c, plain, "quota_exhausted")
		c.owes(7)

		c = s.customer(t, "open")
		would(c, rig.Request{Path: "/extract/tables"}, "feature_not_in_plan")
		would(c, rig.Request{Path: "/x", Body: large}, "payload_too_large")
		would(c, rig.Request{Path: "/x", Body: large, Stream: http.NoBody}, "payload_too_large")
		would(c.with("Content-Type", "image/gif"), rig.Request{Path: "/checked", Body: []byte("GIF89a and so on")}, "unsupported_media_type")
		would(c, rig.Request{Path: "/checked", Body: make([]byte, 100_000), Stream: http.NoBody}, "payload_too_large")
		c.post("/hasty/x?sleep=20ms").is(200).has(shadowHeader, "upstream_timeout")
		s.Run("maintenance", "on")
		would(c, plain, "maintenance")
		s.Run("maintenance", "off")
		s.Run("account", "set", c.id, "--suspended=true")
		would(c, plain, "account_suspended")
		c.owes(8)

		c = s.customer(t, "narrow")
		running := c.later(rig.Request{Path: "/shadow/x?hold=place"})
		s.awaitRunning(t, 1)
		would(c, plain, "queue_full")
		s.backend.Release("place")
		running().is(200)

		head := c.open(http.MethodGet, "/shadow/socket", "Connection: Upgrade", "Upgrade: websocket").head()
		rig.Equal(t, "status of an upgrade", head.StatusCode, http.StatusSwitchingProtocols)
		s.awaitLog(t, "would have refused", `"code":"`)
		rig.Equal(t, "would-be refusals counted", s.Metric("scanmeter_shadow_refusals_total", `"quota_exhausted"`), 1)
	})

	t.Run("an upload slower than the timeout", func(t *testing.T) {
		upload := s.customer(t, "open").open(http.MethodPost, "/hasty/checked", "Content-Length: 4", "Expect: 100-continue")
		upload.reply().is(100)
		s.customer(t, "open").post("/hasty/x?sleep=20ms").is(200)
		upload.write("page")
		answer := upload.reply()
		for answer.Status == http.StatusContinue {
			answer = upload.reply()
		}
		answer.is(200).has(shadowHeader, "request_timeout")
	})

	t.Run("turning it off keeps the month's usage", func(t *testing.T) {
		c := s.customer(t, "five")
		c.post("/shadow/x?pages=4").is(200)
		c.get("/hasty/quota").is(200).says(`"used":4`)
		s.stranger(t).get("/hasty/quota").refused(401, "unauthorized")
		config.Site = strings.ReplaceAll(config.Site, "shadow\n", "")
		s.reload(t, config)
		c.post("/shadow/x").is(200).has(used, "5").lacks(shadowHeader)
		c.post("/shadow/x").refused(429, "quota_exhausted")
	})
}

func TestWithoutTheLedgerShadowServesAndEnforcementRefuses(t *testing.T) {
	t.Parallel()
	store := rig.StartNATS(t, 1)
	s := start(t, rig.Config{Store: store.Store(), Site: below(map[string]string{
		"shadow": "scanmeter {\n" + shadowed + "}", "bare": "", "strict": "scanmeter {\n" + routes + "}", "parsurai": "scanmeter {\ndialect parsurai\n}",
	})})
	c, uncached := s.customer(t, "five"), s.customer(t, "five")
	running := c.later(rig.Request{Path: "/shadow/x?hold=outage"})
	s.awaitRunning(t, 1)

	store.Servers[0].Kill()
	s.backend.Release("outage")
	strict, parsurai := c.later(rig.Request{Path: "/strict/x"}), c.later(rig.Request{Path: "/parsurai/x"})
	running().is(200).says(`"success": true`).has(shadowHeader, "service_unavailable")
	for _, who := range []caller{c, uncached, c.withKey("unknown")} {
		for _, path := range []string{"/x", "/x?status=500", "/free/x", say("a,b")} {
			sameAsBare(who, rig.Request{Path: path}).has(shadowHeader, "service_unavailable")
		}
	}
	strict().refused(503, "service_unavailable").within(retryAfter, 1, 10)
	parsurai().refused(503, "service_unavailable").lacks(retryAfter)
	c.get("/strict/readyz").refused(503, "service_unavailable")
	c.get("/strict/health").is(200)

	s.Kill()
	s.Launch()
	s.AwaitListening()
	rig.Eventually(t, soon, "a node that never had its ledger serves", func() bool {
		answer, err := c.send(rig.Request{Path: "/shadow/x"})
		return err == nil && answer.Status == http.StatusOK
	})
}
