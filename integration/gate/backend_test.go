package gate

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

const success = `{"success": true}`

// newBackend adds to the stand-in extractor the routes that these tests need. Those
// that begin with /free or /public answer as they do without that prefix.
func newBackend(t *testing.T) *rig.Backend {
	b := rig.NewBackend(t)
	for path, handler := range map[string]http.HandlerFunc{
		"/say": serveSay, "/echo": serveEcho, "/padded": servePadded, "/socket": serveSocket,
		"/file": func(w http.ResponseWriter, r *http.Request) {
			http.ServeContent(w, r, "answer.json", time.Time{}, strings.NewReader(success))
		},
		"/hints": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Link", "</a.css>; rel=preload")
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Del("Link")
			fmt.Fprint(w, success)
		},
		"/trailers": func(w http.ResponseWriter, r *http.Request) {
			prefix := http.TrailerPrefix
			if r.URL.Query().Has("announced") {
				prefix = ""
				w.Header().Set("Trailer", "X-Checksum")
			}
			fmt.Fprint(w, success)
			w.(http.Flusher).Flush()
			w.Header().Set(prefix+"X-Checksum", "abc")
		},
		"/drip": func(w http.ResponseWriter, r *http.Request) { // white space at once, and the rest as the query asks
			fmt.Fprint(w, "\n")
			w.(http.Flusher).Flush()
			b.Extract(lateWriter{w}, r)
		},
		"/hang-up": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	} {
		for _, prefix := range []string{"", "/free", "/public"} {
			b.Handle(prefix+path, handler)
		}
	}
	return b
}

// lateWriter is a writer whose header has been sent.
type lateWriter struct{ http.ResponseWriter }

func (lateWriter) WriteHeader(int) {}

// say is the path at which the backend answers with a body. Pairs of names and values
// follow: status, gzip, cut (the connection breaks early), or else a header.
func say(body string, pairs ...string) string {
	query := url.Values{"body": {body}}
	for i := 0; i < len(pairs); i += 2 {
		query.Add(pairs[i], pairs[i+1])
	}
	return "/say?" + query.Encode()
}

func serveSay(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	body := []byte(query.Get("body"))
	for name, values := range query {
		if name != strings.ToLower(name) {
			w.Header()[name] = values
		}
	}
	if query.Has("gzip") {
		w.Header().Set("Content-Encoding", "gzip")
		body = zipped(body)
		if query.Get("gzip") == "truncated" {
			body = body[:len(body)-4]
		}
	}
	if query.Get("cut") == "declared" {
		w.Header().Set("Content-Length", strconv.Itoa(len(body)+1))
	}
	status, _ := strconv.Atoi(query.Get("status"))
	w.WriteHeader(cmp.Or(status, http.StatusOK))
	_, _ = w.Write(body)
	if query.Has("cut") {
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	}
}

func zipped(content []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(content)
	_ = w.Close()
	return packed.Bytes()
}

// serveEcho succeeds, with the request's headers under "saw" and the length of its body.
func serveEcho(w http.ResponseWriter, r *http.Request) {
	length, err := io.Copy(io.Discard, r.Body)
	if err != nil {
		return
	}
	saw := map[string]string{}
	for name, values := range r.Header {
		saw[name] = strings.Join(values, "|")
	}
	encoded, _ := json.Marshal(saw)
	w.Header().Set("X-Body-Length", fmt.Sprint(length))
	fmt.Fprintf(w, `{"success": true, "pages": 1, "saw": %s}`, encoded)
}

// padded is a success of the given size, whose verdict comes last.
func padded(size int) string {
	const head, tail = `{"text": "`, `", "success": true}`
	return head + strings.Repeat("x", size-len(head)-len(tail)) + tail
}

// servePadded takes size, status, and declared for a Content-Length or gzip.
func servePadded(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	size, _ := strconv.Atoi(query.Get("size"))
	body := []byte(padded(size))
	if query.Has("gzip") {
		w.Header().Set("Content-Encoding", "gzip")
		body = zipped(body)
	}
	if query.Has("declared") {
		w.Header().Set("Content-Length", strconv.Itoa(size))
	}
	status, _ := strconv.Atoi(query.Get("status"))
	w.WriteHeader(cmp.Or(status, http.StatusOK))
	w.(http.Flusher).Flush()
	_, _ = w.Write(body)
}

// serveSocket takes up whatever upgrade is offered, and then echoes bytes.
func serveSocket(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Upgrade") == "" {
		fmt.Fprint(w, success)
		return
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", r.Header.Get("Upgrade"))
	_, _ = io.Copy(conn, buffered)
}
