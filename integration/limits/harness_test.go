package limits

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

const (
	mebibyte = 1 << 20
	// soon bounds the wait for what takes a second at most on an idle machine.
	soon = 30 * time.Second

	jsonType      = "Content-Type: application/json"
	formType      = "Content-Type: application/x-www-form-urlencoded"
	multipartType = "Content-Type: multipart/form-data; boundary="
	success       = `{"success": true}`
)

// limited returns a script that runs the binary under the given arguments of ulimit.
func limited(t *testing.T, limits ...string) string {
	t.Helper()
	path := filepath.Join(rig.Dir(t), "caddy")
	script := fmt.Sprintf("#!/bin/sh -e\nulimit %s\nexec %q \"$@\"\n", strings.Join(limits, "\nulimit "), rig.Caddy(t))
	// A process that another test started meanwhile would have the file open too, and running it would fail with "text file busy".
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	rig.Must(t, os.WriteFile(path, []byte(script), 0o700))
	return path
}

// spaces is a body that never ends.
type spaces struct{}

var blanks = bytes.Repeat([]byte(" "), 64<<10)

func (spaces) Read(p []byte) (int, error) { return copy(p, blanks), nil }

// newBackend adds /padded?size=N[&status=N][&hold=NAME]: a success of N bytes, whose end waits for the hold.
func newBackend(t *testing.T) *rig.Backend {
	b := rig.NewBackend(t)
	b.HandleFunc("/padded", func(w http.ResponseWriter, r *http.Request) {
		if status, err := strconv.Atoi(r.URL.Query().Get("status")); err == nil {
			w.WriteHeader(status)
		}
		size, _ := strconv.ParseInt(r.URL.Query().Get("size"), 10, 64)
		if _, err := io.CopyN(w, spaces{}, size-int64(len(success))); err == nil {
			w.(http.Flusher).Flush()
			b.Extract(discard{}, r)
			fmt.Fprint(w, success)
		}
	})
	return b
}

type discard struct{}

func (discard) Header() http.Header         { return http.Header{} }
func (discard) WriteHeader(int)             {}
func (discard) Write(p []byte) (int, error) { return len(p), nil }

// caller sends each request on a connection of its own and reads the answer while
// it writes, so that it gets a refusal which comes before the body's end.
type caller struct {
	t    *testing.T
	node *rig.Node
	key  string
}

func customer(t *testing.T, n *rig.Node, account, plan string) caller {
	t.Helper()
	return caller{t, n, n.Account(account, plan)}
}

// exchange is a request whose answer has not been read.
type exchange struct {
	net.Conn
	t *testing.T
}

// open sends a request such as "POST /extract", with only the given header lines to frame its body.
func (c caller) open(request string, body io.Reader, lines ...string) exchange {
	c.t.Helper()
	conn, err := net.Dial("tcp", c.node.Address)
	rig.Must(c.t, err)
	c.t.Cleanup(func() { _ = conn.Close() })
	rig.Must(c.t, conn.SetDeadline(time.Now().Add(soon)))
	head := strings.Join(append([]string{request + " HTTP/1.1", "Host: localhost", "Authorization: Bearer " + c.key}, lines...), "\r\n")
	go func() { _, _ = io.Copy(conn, io.MultiReader(strings.NewReader(head+"\r\n\r\n"), body)) }()
	return exchange{conn, c.t}
}

func (c caller) send(request, body string, lines ...string) reply {
	c.t.Helper()
	return c.open(request, strings.NewReader(body), append(lines, fmt.Sprint("Content-Length: ", len(body)))...).reply()
}

func (c caller) post(path string, lines ...string) reply {
	c.t.Helper()
	return c.send("POST "+path, "", lines...)
}

func (e exchange) reply() reply {
	e.t.Helper()
	defer e.Close()
	answer, err := http.ReadResponse(bufio.NewReader(e), nil)
	rig.Must(e.t, err)
	body, err := io.ReadAll(answer.Body)
	rig.Must(e.t, err)
	return reply{&rig.Response{Status: answer.StatusCode, Header: answer.Header, Body: body}, e.t}
}

type reply struct {
	*rig.Response
	t *testing.T
}

// is checks the status, the code of our error if it is one, and what the body says.
func (r reply) is(status int, code string, says ...string) reply {
	r.t.Helper()
	if r.Status != status || r.Code() != code {
		r.t.Errorf("got %d %.300s, want %d %s", r.Status, r.Body, status, code)
	} else {
		rig.Contains(r.t, "the body", string(r.Body), says...)
	}
	return r
}

func (c caller) awaitMetric(name string, want float64) {
	c.t.Helper()
	rig.Eventually(c.t, soon, fmt.Sprint(name, " is ", want), func() bool { return c.node.Metric(name) == want })
}

// keepsServing checks that nothing is held any more, and that one more success is the only new charge.
func (c caller) keepsServing(charged int64) {
	c.t.Helper()
	c.awaitMetric("scanmeter_holds", 0)
	c.awaitMetric("scanmeter_spool_bytes", 0)
	c.post("/extract").is(200, "")
	rig.Equal(c.t, "scans charged", c.node.Used(c.key), charged+1)
}

// long returns size bytes that start with prefix.
func long(prefix string, size int) string { return prefix + strings.Repeat("x", size-len(prefix)) }

// parts is a multipart body of text fields, each with the given header line.
func parts(boundary, header string, count int) string {
	return strings.Repeat("--"+boundary+"\r\n"+header+"\r\n\r\nv\r\n", count) + "--" + boundary + "--\r\n"
}

const partHeader = `Content-Disposition: form-data; name="a"`
