package gate

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestOnlyAValidatedSuccessIsCharged(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{})

	t.Run("answers that pass unchanged", func(t *testing.T) {
		for _, answer := range []struct {
			status int
			body   string
			scans  int64
		}{
			{200, success, 1}, {201, success, 1}, {200, "\uFEFF" + success, 1}, {200, ` { "text": "a", "success" : true }` + "\r\n", 1},
			{200, `{"success": false}`, 0}, {200, `{"success": "true"}`, 0}, {200, `{"success": 1}`, 0}, {200, `{"data": {"success": true}}`, 0},
			{200, `{"text": "\"success\": true"}`, 0}, {200, `[{"success": true}]`, 0}, {200, "", 0}, {204, "", 0},
			{302, success, 0}, {400, success, 0}, {429, "slow down", 0}, {500, "<html>", 0}, {503, "", 0},
		} {
			c := s.customer(t, "five")
			c.post(say(answer.body, "status", fmt.Sprint(answer.status), "Content-Type", "text/html", retryAfter, "7")).
				is(answer.status).body(answer.body).has("Content-Type", "text/html", retryAfter, "7", used, fmt.Sprint(answer.scans))
			c.owes(answer.scans)
		}
	})

	t.Run("unreadable answers are withheld", func(t *testing.T) {
		c := s.customer(t, "five")
		for _, path := range []string{say("name,PASSPORT", "X-Name", "PASSPORT"), say(success + "PASSPORT"), say(`{"success": true, "a": "PASSPORT`), say("PASSPORT", "Content-Encoding", "br")} {
			answer := c.post(path).refused(502, "upstream_unreadable").has(used, "0").lacks("X-Name", "Content-Encoding")
			rig.Equal(t, "the client saw content", strings.Contains(string(answer.Body), "PASSPORT"), false)
		}
		c.owes(0)
		s.awaitLog(t, "not JSON", "free", "success", "on_unreadable")
		rig.Equal(t, "log lines with content", s.logLines("PASSPORT"), 0)
	})

	t.Run("answers that break off", func(t *testing.T) {
		c := s.customer(t, "five")
		for _, path := range []string{"/hang-up", say(success, "cut", "chunked"), say(success, "cut", "declared"), say("oops", "cut", "chunked", "status", "500")} {
			c.post(path).refused(502, "upstream_error").has(used, "0")
		}
		c.owes(0)
	})

	t.Run("compressed answers are judged by their content", func(t *testing.T) {
		for _, accepted := range []string{"gzip", ""} { // with none, Caddy asks for gzip and unpacks it
			c := s.customer(t, "five").with("Accept-Encoding", accepted)
			want := map[string]string{"gzip": string(zipped([]byte(success))), "": success}[accepted]
			if accepted == "" {
				c = c.with()
			}
			c.post(say(success, "gzip", "whole")).is(200).has(used, "1", "Content-Encoding", accepted).body(want)
			c.post(say(`{"success": false}`, "gzip", "whole")).is(200).has(used, "1")
			c.post(say(success, "gzip", "truncated")).refused(502, "upstream_error").lacks("Content-Encoding")
			c.owes(1)
		}
		s.customer(t, "five").with("Accept-Encoding", "br, gzip").post("/echo").backendSaw("Accept-Encoding", "gzip")
	})

	t.Run("a part of a success cannot be had for nothing", func(t *testing.T) {
		s.customer(t, "five").with("Range", "bytes=1-").get("/file").is(200).body(success).has(used, "1")
	})

	t.Run("a client that leaves cancels the backend call", func(t *testing.T) {
		c := s.customer(t, "one")
		for _, path := range []string{"/extract?hold=never", "/drip?hold=never"} {
			ctx, leave := context.WithCancel(t.Context())
			go func() { _, _ = c.with(requestID, "left").send(rig.Request{Path: path, Context: ctx}) }()
			s.awaitRunning(t, 1)
			leave()
			s.awaitRunning(t, 0)
			c.owes(0)
			c.get("/v1/receipts/left").says(`"outcome":"free"`, `"reason":"client_left"`)
		}
	})

	t.Run("uploads that are aborted midway cost nothing", func(t *testing.T) {
		c := s.customer(t, "five")
		var uploads []connection
		for range 5 {
			uploads = append(uploads, c.open(http.MethodPost, "/extract", "Content-Length: 1000000"))
			uploads[len(uploads)-1].write(strings.Repeat("x", 10_000))
		}
		s.awaitMetric(t, "scanmeter_spool_bytes", 50_000)
		for _, upload := range uploads {
			rig.Must(t, upload.Close())
		}
		for range 5 {
			c.post("/extract").is(200)
		}
		c.post("/extract").refused(429, "quota_exhausted")
	})
}

func TestBackendThatIsDown(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{Site: "scanmeter {\n" + routes + "}\nreverse_proxy " + rig.Address(t)})
	c := s.customer(t, "one")
	for _, path := range []string{"/extract", "/extract", "/free/x", "/health"} {
		c.post(path).refused(502, "upstream_error").lacks(retryAfter)
	}
	c.owes(0)
	s.awaitLog(t, "no usable answer", "refused")
}

func TestRulesOfTheOperatorsOwn(t *testing.T) {
	t.Parallel()
	var blocks strings.Builder
	for name, options := range map[string]string{
		"pages":   "cost `json(\"pages\")`\nreserve 3\nreserve_wait 0",
		"text":    "success `header(\"X-Result\") == \"ok\"`\ncost `header(\"X-Pages\")`",
		"marker":  "preset marker\nunlisted meter",
		"lenient": "on_unreadable free\nmax_response_size 1000",
		"default": "",
	} {
		fmt.Fprintf(&blocks, "handle_path /%s/* {\nscanmeter {\n%s\n}\nreverse_proxy BACKEND\n}\n", name, options)
	}
	s := start(t, rig.Config{Site: blocks.String()})

	t.Run("a cost never passes the limit", func(t *testing.T) {
		c := s.customer(t, "five")
		c.post("/pages/x?pages=0").is(200).has(used, "0")
		c.post("/pages/x?pages=%222%22").is(200).has(used, "2")
		for _, cost := range []string{"null", "-1", "1.5", "1000001", "%22two%22"} {
			c.post("/pages/x?pages="+cost).refused(502, "upstream_unreadable")
		}
		c.post("/pages/x?pages=4").refused(402, "insufficient_scans").says("costs 4 scans", "3 are left").has(used, "2", remaining, "3").lacks(retryAfter)
		c.post("/pages/x?pages=3").is(200).has(used, "5")
		c.post("/pages/x?pages=0").refused(429, "quota_exhausted")
	})

	t.Run("a hold is the reserve, or all that remain", func(t *testing.T) {
		c := s.customer(t, "five")
		first := c.later(rig.Request{Path: "/pages/x?pages=3&hold=a"})
		s.awaitRunning(t, 1)
		c.get("/pages/v1/quota").says(`"in_flight":3`)
		c.post("/pages/x?pages=3").refused(503, "service_unavailable").says("costs 3 scans", "remaining 5")
		second := c.later(rig.Request{Path: "/pages/x?pages=2&hold=a"})
		s.awaitRunning(t, 2)
		c.get("/pages/v1/quota").says(`"in_flight":5`)
		s.backend.Release("a")
		first().is(200)
		second().is(200)
		c.owes(5)
	})

	t.Run("a rule that reads no JSON takes any format", func(t *testing.T) {
		c := s.customer(t, "five").with("Accept-Encoding", "br")
		c.post("/text"+say("%PDF", "X-Result", "ok", "X-Pages", "4", "Content-Encoding", "br")).is(200).body("%PDF").has(used, "4")
		c.post("/text"+say("no text found")).is(200).body("no text found").has(used, "4")
		c.post("/text/echo").backendSaw("Accept-Encoding", "br")
	})

	t.Run("a preset", func(t *testing.T) {
		c := s.customer(t, "five")
		c.post("/marker"+say(`{"output": "a", "metadata": {"page_stats": [{}, {}, {}]}, "success": true}`)).is(200).has(used, "3")
		c.post("/marker"+say(`{"success": false}`)).is(200).has(used, "3")
	})

	t.Run("unreadable answers can pass free", func(t *testing.T) {
		c := s.customer(t, "one")
		c.post("/lenient"+say("a,b")).is(200).body("a,b").has(used, "0")
		c.post("/lenient/padded?size=100000").is(200).body(padded(100_000)).has(used, "0")
		c.post("/lenient/padded?size=1001&declared").is(200).body(padded(1001)).has(used, "0")
		c.post("/lenient"+say(success, "cut", "chunked")).refused(502, "upstream_error")
		c.owes(0)
	})

	t.Run("a backend that is never charged for is reported", func(t *testing.T) {
		const noMember, run = `no \"success\" member`, "in a row went uncharged"
		c := s.customer(t, "open")
		otherShape := func(times int) {
			for range times {
				c.post("/default" + say(`{"status": "ok"}`)).is(200)
			}
		}
		c.post("/default/x?fail").is(200)
		rig.Equal(t, "warnings after an honest failure", s.logLines(noMember), 0)
		otherShape(48)
		c.post("/default/x").is(200)
		otherShape(49)
		rig.Equal(t, "warnings of a run that a success has broken", s.logLines(run), 0)
		otherShape(5)
		rig.Equal(t, "warnings of the run", s.logLines(run, "check-rule"), 1)
		rig.Equal(t, "warnings of the missing member", s.logLines(noMember, "preset"), 1)
	})
}
