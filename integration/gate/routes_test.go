package gate

import (
	"bytes"
	"fmt"
	"mime/multipart"
	"net/http"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// ticks lets a test write a Caddyfile's backticks as single quotes.
func ticks(text string) string { return strings.ReplaceAll(text, "'", "`") }

// withFiles is a request with a multipart body of the given number of files, and pairs of names and values.
func (c caller) withFiles(path string, files int, pairs ...string) reply {
	c.t.Helper()
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	for i := range files {
		part, err := form.CreateFormFile("files", fmt.Sprint(i, ".pdf"))
		rig.Must(c.t, err)
		fmt.Fprint(part, "%PDF-1.7 and so on")
	}
	for i := 0; i < len(pairs); i += 2 {
		rig.Must(c.t, form.WriteField(pairs[i], pairs[i+1]))
	}
	rig.Must(c.t, form.Close())
	return c.with("Content-Type", form.FormDataContentType()).do(rig.Request{Path: path, Body: body.Bytes()})
}

func TestRouteTable(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{Site: ticks(`
		@fine query quality=fine
		scanmeter {
			meter @fine {
				cost 10
			}
			meter /v1/tables /v1/forms {
				cost '3 * json("pages")'
				reserve 6
			}
			meter PUT /v1/ocr {
				cost 2
			}
			meter /v1/* /say
			meter /v1/late {
				cost 50
			}
			meter /batch {
				cost 'files()'
			}
			upload /batch {
				refuse target unless inbody zip
			}
			free GET /v1/models
			public /health
			require tables /gated
			failure 'json("success") == false'
			unlisted refuse
		}
		reverse_proxy BACKEND`)})

	t.Run("the first meter that matches sets the price", func(t *testing.T) {
		for path, cost := range map[string]string{
			"/v1/tables?pages=2": "6", "/v1/forms": "3", "/v1/ocr": "1", "/v1/tables?quality=fine": "10", "/v1/late": "1", "/v1/models": "1",
			"/v1/tables/": "3", "/V1/Tables": "3", "/v1/tables;v=2": "3", "/v1;a/tables": "3", "/v1/%74ables": "3",
		} {
			s.customer(t, "roomy").post(path).is(200).has(used, cost)
		}
		c := s.customer(t, "roomy")
		c.do(rig.Request{Method: http.MethodPut, Path: "/v1/ocr"}).is(200).has(used, "2")
		c.do(rig.Request{Method: "put", Path: "/v1/ocr"}).is(200).has(used, "4")
		c.get("/v1/models").is(200).lacks(used)
		s.stranger(t).get("/health").is(200)
		s.awaitLog(t, "never applies", `"path":"/v1/late"`)
		rig.Equal(t, "warnings of lines that never apply", s.logLines("never applies"), 1)
	})

	t.Run("a route has its own reserve", func(t *testing.T) {
		c := s.customer(t, "roomy")
		running := c.later(rig.Request{Path: "/v1/tables?hold=reserve"})
		s.awaitRunning(t, 1)
		c.get("/v1/quota").says(`"in_flight":6`)
		s.backend.Release("reserve")
		running().is(200).has(used, "3")
	})

	t.Run("a doubtful or unlisted path never reaches the backend", func(t *testing.T) {
		c, calls := s.customer(t, "roomy"), s.backend.Calls()
		for _, path := range []string{"/v1//tables", "/v1/./tables", "/v1/ocr/../tables", "/v1/ocr/%2e%2e/tables", "/v1%2Ftables", "/v1%5Ctables", "/v1/tables%00", "/health/../v1/ocr"} {
			c.post(path).refused(400, "invalid_request")
		}
		c.post("/admin/clear").refused(404, "not_found").has(rateRemaining, "991")
		c.post("/gated").refused(404, "not_found")
		c.post("/a*%20%7Bb").refused(404, "not_found")
		s.stranger(t).post("/admin/clear").refused(401, "unauthorized")
		s.stranger(t).with("Origin", "https://app.example", "Access-Control-Request-Method", "POST").do(rig.Request{Method: http.MethodOptions, Path: "/admin/clear"}).is(204)
		rig.Equal(t, "calls of the backend", s.backend.Calls(), calls)
		s.awaitLog(t, `"line":"meter /admin/clear"`)
		s.awaitLog(t, `"line":"meter /a%2A%20%7Bb"`)
		c.owes(0)
	})

	t.Run("an answer that is neither success nor failure is withheld", func(t *testing.T) {
		c := s.customer(t, "roomy")
		c.post(say(`{"success": false}`)).is(200)
		c.post(say(`{"text": "all of it"}`)).refused(502, "upstream_unreadable")
		c.post(say(`{"text": "no such page"}`, "status", "404")).is(404)
		c.owes(0)
	})

	t.Run("a price by the documents in the request", func(t *testing.T) {
		c := s.customer(t, "roomy")
		c.withFiles("/batch", 3, "target", "zip").is(200).has(used, "3")
		calls := s.backend.Calls()
		c.withFiles("/batch", 1, "target", "s3").refused(422, "invalid_upload").says("target")
		rig.Equal(t, "calls of the backend", s.backend.Calls(), calls)
		c.owes(3)
	})
}

func TestWithoutAPresetUnlistedRoutesAreMetered(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{Handler: "meter /dear {\ncost 4\n}\ncost 2"})
	c := s.customer(t, "roomy")
	c.post("/other").is(200).has(used, "2")
	c.post("/dear").is(200).has(used, "6")
	c.post("//dear").refused(400, "invalid_request")
}

func TestTheOperatorsLinesComeBeforeThePresets(t *testing.T) {
	t.Parallel()
	const pages = `{"success": true, "output": "text", "metadata": {"page_stats": [{}, {}, {}]}}`
	backend := rig.Serve(t, http.HandlerFunc(serveSay))
	handlers := map[string]string{
		"plain":  "",
		"priced": "meter /priced/marker/upload {\ncost 7\n}\nmeter /priced/docs",
		"flat":   "cost 2\nunlisted meter",
		"gift":   "free /gift/marker/upload",
		"shadow": "shadow",
	}
	var blocks strings.Builder
	for name, lines := range handlers {
		fmt.Fprintf(&blocks, "handle /%[1]s/* {\nscanmeter {\npreset marker /%[1]s\n%s\n}\nreverse_proxy %s\n}\n", name, lines, backend)
	}
	s := start(t, rig.Config{Site: blocks.String()})
	answering := func(path, body string) string { return path + strings.TrimPrefix(say(body), "/say") }
	cost := func(path, want string) {
		t.Helper()
		s.customer(t, "roomy").withFiles(answering(path, pages), 1).is(200).has(used, want)
	}
	cost("/plain/marker/upload", "3")
	cost("/priced/marker/upload", "7")
	cost("/priced/docs", "3")
	cost("/flat/marker/upload", "2")
	cost("/flat/elsewhere", "2")
	cost("/gift/marker/upload", "")

	c := s.customer(t, "roomy")
	c.get(answering("/plain/docs", "a page")).is(200).lacks(used)
	c.post(answering("/plain/elsewhere", pages)).refused(404, "not_found")
	// A line that changes only the cost keeps the preset's test of what is a failure.
	c.withFiles(answering("/priced/marker/upload", `{"output": "text"}`), 1).refused(502, "upstream_unreadable")
	c.post(answering("/shadow/elsewhere", pages)).is(200).has(shadowHeader, "not_found", used, "3")
}

func TestAJobPaysThePriceOfItsRoute(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{Site: ticks(`
		@fine header X-Session-Token fine
		scanmeter {
			jobs /edits
			jobs /plain
			jobs /inner
			meter @fine {
				cost 10
			}
			meter /edits {
				cost '2 * files()'
			}
			unlisted refuse
		}
		handle /inner {
			scanmeter {
				cost 5
			}
			reverse_proxy BACKEND
		}
		reverse_proxy BACKEND`)})
	c := s.customer(t, "roomy")
	c.withFiles("/edits", 3).is(202)
	c.owes(6)
	// A job does not store this header, so its price must be fixed when it is submitted.
	c.with("X-Session-Token", "fine").post("/edits").is(202)
	c.owes(16)
	c.post("/plain").is(202)
	c.owes(17)
	c.post("/inner").is(202)
	c.owes(22)
	c.post("//edits").refused(400, "invalid_request")
}

func TestALineOfTheOperatorsOpensNoHoleInAPreset(t *testing.T) {
	t.Parallel()
	const converted = `{"status": "success", "document": {"md_content": "text"}}`
	backend := rig.Serve(t, http.HandlerFunc(serveSay))
	s := start(t, rig.Config{Site: fmt.Sprintf(`
		scanmeter {
			preset docling
			meter /v1/convert/* {
				cost 2
			}
			free /v1/chunk/*
			jobs /queued
		}
		handle /v1/convert/file {
			scanmeter {
				cost 3
			}
			reverse_proxy %[1]s
		}
		reverse_proxy %[1]s`, backend)})
	c, query := s.customer(t, "roomy"), strings.TrimPrefix(say(converted), "/say")
	c.withFiles("/v1/convert/file"+query, 1).is(200).has(used, "3")
	elsewhere := c.with("Content-Type", "application/json")
	for _, path := range []string{"/v1/convert/source", "/v1/convert/source/async", "/queued"} {
		elsewhere.do(rig.Request{Path: path + query, Body: []byte(`{"target": {"kind": "put"}}`)}).refused(422, "invalid_upload")
	}
	s.awaitLog(t, "never applies", `"path":"/v1/chunk/*/file"`)
}
