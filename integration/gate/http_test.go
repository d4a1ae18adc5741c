package gate

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestHTTPKeepsWorking(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{Handler: routes, Global: "servers {\nprotocols h1 h2c\n}"})

	t.Run("uploads on free routes stream", func(t *testing.T) {
		begun := make(chan struct{})
		s.backend.HandleFunc("/free/first-bytes", func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.CopyN(io.Discard, r.Body, 1000)
			begun <- struct{}{}
			serveEcho(w, r)
		})
		c, half := s.customer(t, "five"), strings.Repeat("x", 50_000)
		for framing, parts := range map[string][2]string{
			"Content-Length: 100000":     {half, half},
			"Transfer-Encoding: chunked": {"c350\r\n" + half + "\r\n", "c350\r\n" + half + "\r\n0\r\n\r\n"},
		} {
			upload := c.open(http.MethodPost, "/free/first-bytes", framing)
			upload.write(parts[0])
			select {
			case <-begun:
			case <-time.After(soon):
				t.Fatal("the backend got nothing before the upload's end")
			}
			upload.write(parts[1])
			upload.reply().is(200).has("X-Body-Length", "99000")
		}
		c.owes(0)
	})

	t.Run("a client that expects 100 uploads only if admitted", func(t *testing.T) {
		c := s.customer(t, "one")
		upload := c.open(http.MethodPost, "/echo", "Content-Length: 4", "Expect: 100-continue")
		upload.reply().is(100)
		upload.write("page")
		upload.reply().is(200).has(used, "1", "X-Body-Length", "4")
		c.open(http.MethodPost, "/echo", "Content-Length: 4", "Expect: 100-continue").reply().refused(429, "quota_exhausted")
	})

	t.Run("early hints and trailers pass", func(t *testing.T) {
		c := s.customer(t, "roomy")
		for _, prefix := range []string{"", "/free"} {
			conn := c.open(http.MethodGet, prefix+"/hints")
			conn.reply().is(103).has("Link", "</a.css>; rel=preload")
			conn.reply().is(200).body(success).has(rateLimit, "1000").lacks("Link")
			for _, path := range []string{"/trailers", "/trailers?announced"} {
				answer := c.get(prefix + path).is(200).body(success).lacks("X-Checksum")
				rig.Equal(t, prefix+path, fmt.Sprint(answer.Trailer), "map[X-Checksum:[abc]]")
			}
		}
		c.owes(3)
	})

	t.Run("HEAD is free and keeps its length", func(t *testing.T) {
		s.customer(t, "five").do(rig.Request{Method: http.MethodHead, Path: "/file"}).is(200).has("Content-Length", "17", used, "0")
	})

	t.Run("free answers stream, and no byte of a metered one comes early", func(t *testing.T) {
		c := s.customer(t, "five")
		metered := c.open(http.MethodGet, "/drip?hold=drip")
		s.awaitRunning(t, 1)
		free := c.open(http.MethodGet, "/free/drip?hold=drip").head()
		_, err := io.ReadFull(free.Body, make([]byte, 1))
		rig.Must(t, err)
		rig.Must(t, metered.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
		if _, err := metered.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("reading a metered answer before its end: %v", err)
		}
		rig.Must(t, metered.SetReadDeadline(time.Now().Add(soon)))
		s.backend.Release("drip")
		metered.reply().is(200).has(used, "1")
		c.with("Range", "bytes=2-8").get("/free/file").is(206).body("success")
		c.get("/free" + say("not JSON")).is(200).body("not JSON")
		c.owes(1)
	})

	t.Run("only unmetered routes switch protocols", func(t *testing.T) {
		c := s.customer(t, "roomy")
		c.open(http.MethodGet, "/socket", "Connection: Upgrade", "Upgrade: websocket").reply().refused(400, "invalid_request").has(rateRemaining, "999")
		for _, path := range []string{"/free/socket", "/public/socket"} {
			conn := c.open(http.MethodGet, path, "Connection: Upgrade", "Upgrade: websocket")
			head := conn.head()
			rig.Equal(t, "status", head.StatusCode, http.StatusSwitchingProtocols)
			rig.Equal(t, "request ids", len(head.Header.Values(requestID)), 1)
			conn.write("ping\n")
			line, _ := conn.reader.ReadString('\n')
			rig.Equal(t, "echo", line, "ping\n")
		}
		c.owes(0)
	})

	t.Run("a client's routine offer of h2c or TLS is passed over", func(t *testing.T) {
		c := s.customer(t, "roomy")
		for _, path := range []string{"/socket", "/free/socket", "/public/socket"} {
			for _, offer := range []string{"h2c", "TLS/1.2"} {
				c.with("Connection", "Upgrade", "Upgrade", offer).get(path).is(200).body(success)
			}
		}
		c.owes(2)
	})

	t.Run("HTTP/2", func(t *testing.T) {
		transport := &http.Transport{Protocols: new(http.Protocols)}
		transport.Protocols.SetUnencryptedHTTP2(true)
		defer transport.CloseIdleConnections()
		c := s.customer(t, "one")
		for _, status := range []int{200, 429} {
			answer, err := rig.Send(&http.Client{Transport: transport}, s.URL, rig.Request{Key: c.key, Path: "/echo", Stream: io.MultiReader(strings.NewReader("page"))})
			rig.Must(t, err)
			rig.Equal(t, "status", answer.Status, status)
			reply{answer, t}.has(used, "1")
		}
	})

	t.Run("preflights need no key and take no slot", func(t *testing.T) {
		c := s.customer(t, "rate2")
		browser := s.stranger(t).with("Origin", "https://app.example", "Access-Control-Request-Method", "POST")
		for range 2 {
			browser.do(rig.Request{Method: http.MethodOptions, Path: say("", "status", "204", "Access-Control-Allow-Origin", "*")}).is(204).has("Access-Control-Allow-Origin", "*")
			c.with("Origin", "https://app.example").post("/extract").is(200)
		}
		browser.do(rig.Request{Method: http.MethodOptions, Path: "/echo", Body: []byte("a page")}).is(200).has("X-Body-Length", "0").body("")
		s.stranger(t).do(rig.Request{Method: http.MethodOptions}).refused(401, "unauthorized")
		c.owes(2)
	})
}

func TestNoSpellingOfAPathEscapesItsChecks(t *testing.T) {
	t.Parallel()
	anyPath := rig.Serve(t, http.HandlerFunc(serveEcho))
	s := start(t, rig.Config{Site: "@models {\nmethod GET\npath /models\n}\n@ocr query mode=tables\n" +
		"scanmeter {\n" + routes + "public *.png\nfree @models\nrequire tables @ocr\n}\nreverse_proxy " + anyPath})
	stranger, rich, poor := s.stranger(t), s.customer(t, "roomy"), s.customer(t, "five")

	for _, path := range []string{"/health", "/health?a=/../b", "/public/a%20b", "/logo.png"} {
		stranger.get(path).is(200)
	}
	for _, path := range []string{
		"/HEALTH", "//health", "/health/", "/./health", "/extract/../health", "/extract/%2e%2e/health", "/extract%2F..%2Fhealth", "/public/../extract", "/public/..%2Fextract",
		"/public/%252e%252e/extract", "/public/..;/extract", "/public/..%5Cextract", "/public//x", "/PUBLIC/public/", "/extract;.png", "/extract?.png",
	} {
		stranger.get(path).refused(401, "unauthorized")
	}

	rich.get("/models").is(200).lacks(used)
	rich.get("/free/x").is(200).lacks(used)
	for i, path := range []string{"/models", "/free/../extract", "/free//x", "/free/a%2Fb", "/FREE/x", "/extract/tables"} {
		rich.post(path).is(200).has(used, fmt.Sprint(i+1))
	}

	for _, path := range []string{
		"/extract/tables", "/extract/tables/", "/Extract/TABLES", "/extract/%74ables", "/extract//tables", "/extract%2Ftables", "/extract/./tables",
		"/x/../extract/tables", "/extract/tables;v=1", "/extract;v=1/tables", "/extract%5Ctables", "/free/../extract/tables", "/extract?mode=tables",
	} {
		poor.post(path).refused(402, "feature_not_in_plan")
	}
	poor.post("/extract/tablespoon").is(200)
}

func TestAmongOtherDirectives(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{Site: `
handle /own {
	respond ` + "`" + success + "`" + `
}
handle /missing {
	error 404
}
handle_path /small/* {
	request_body {
		max_size 10
	}
	reverse_proxy BACKEND
}
handle {
	reverse_proxy BACKEND
}
handle_errors {
	respond "page for {err.status_code}"
}
scanmeter {
	free /free/*
}
encode gzip
header Access-Control-Allow-Origin *
log
log_append account {http.scanmeter.account}
log_append plan {http.scanmeter.plan}
log_append outcome {http.scanmeter.outcome}
log_append scans {http.scanmeter.scans}
log_append id {http.scanmeter.request_id}`})

	t.Run("handle blocks are behind the gate", func(t *testing.T) {
		s.stranger(t).post("/own").refused(401, "unauthorized").has("Access-Control-Allow-Origin", "*")
		c := s.customer(t, "five")
		c.do(rig.Request{Method: http.MethodHead, Path: "/own"}).is(200).has(used, "0")
		answer := c.post("/own").is(200).has(used, "1")
		c.post("/missing").is(404).body("page for 404").has(used, "1")
		c.post(say("text")).refused(502, "upstream_unreadable").has("Access-Control-Allow-Origin", "*")
		c.do(rig.Request{Path: "/small/echo", Body: make([]byte, 11)}).refused(413, "payload_too_large")
		s.awaitLog(t, `"account":"`+c.id, `"plan":"five"`, `"outcome":"charged"`, `"scans":1`, `"id":"`+answer.Header.Get(requestID))
	})

	t.Run("encode compresses what has been judged", func(t *testing.T) {
		c := s.customer(t, "five").with("Accept-Encoding", "gzip")
		for _, prefix := range []string{"", "/free"} {
			answer := c.post(prefix+say(padded(5000), "Content-Type", "application/json")).is(200).has("Content-Encoding", "gzip")
			unpacked, err := gzip.NewReader(strings.NewReader(string(answer.Body)))
			rig.Must(t, err)
			answer.Body, err = io.ReadAll(unpacked)
			rig.Must(t, err)
			answer.body(padded(5000))
		}
		c.owes(1)
	})
}

func TestTwoHandlersCountOnce(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{Site: `
scanmeter {
	public /public/*
	free /free/*
}
handle {
	scanmeter {
		require tables /extract/tables
		max_request_size 100
		key_header X-Inner
	}
	reverse_proxy BACKEND
}`})
	c := s.customer(t, "one")
	c.post("/extract/tables").refused(402, "feature_not_in_plan").has(rateRemaining, "999")
	c.do(rig.Request{Stream: io.MultiReader(strings.NewReader(padded(101)))}).refused(413, "payload_too_large").has(rateRemaining, "998")
	c.owes(0)

	// The first handler that meters a request charges it, whichever that is.
	c = s.customer(t, "roomy").with("X-Inner", "a key")
	for i, path := range []string{"/echo", "/free/echo", "/public/echo"} {
		if i > 0 {
			c = c.with()
		}
		answer := c.post(path).has(rateRemaining, fmt.Sprint(999-i), used, fmt.Sprint(i+1))
		answer.backendSaw(accountHeader, c.id, requestID, answer.Header.Get(requestID), "Authorization", "", "X-Inner", "")
	}
	c.owes(3)
	s.stranger(t).post("/public/echo").refused(401, "unauthorized")
	rig.Eventually(t, soon, "each request is one decision", func() bool { return s.Metric("scanmeter_decisions_total") == 6 })
}
