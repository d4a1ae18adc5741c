package retries

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

const (
	patience       = time.Minute
	replayedHeader = "Idempotent-Replayed"

	plans = `
plan open
plan one {
	scans 1
}
plan single {
	concurrency 1
	queue 5
}
`
)

// newBackend returns a backend whose /echo answers differ at every call. They hold the upload, and
// as many bytes of padding as the query's size says. It compresses them if it may, and announces a trailer.
func newBackend(t *testing.T) *rig.Backend {
	backend := rig.NewBackend(t)
	backend.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		upload, _ := io.ReadAll(r.Body)
		size, _ := strconv.Atoi(r.URL.Query().Get("size"))
		header := w.Header()
		header.Set("Content-Type", "application/json")
		header.Set("X-Seen-Key", r.Header.Get("Idempotency-Key"))
		header.Set(replayedHeader, "true") // as a backend does that has seen the key before
		header["X-Document"] = []string{"the secret title", "caf\xe9 100%"}
		header.Set("Set-Cookie", "backend=1")
		header.Set("Link", "</backend>")
		header.Set("Trailer", "X-Took")
		out := io.Writer(w)
		if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
			header.Set("Content-Encoding", "gzip")
			zipped := gzip.NewWriter(w)
			defer zipped.Close()
			out = zipped
		}
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(out, `{"success": true, "call": %d, "text": %q, "padding": "%s"}`, backend.Calls(), upload, strings.Repeat("x", size))
		header.Set("X-Took", "a while")
	})
	return backend
}

func site(backend *rig.Backend) rig.Config { return rig.Config{App: plans, Backend: backend.Address} }

// startPair returns two nodes on one NATS server.
func startPair(t *testing.T, backend *rig.Backend) (a, b *rig.Node) {
	config := site(backend)
	config.Store = rig.StartNATS(t, 1).Store()
	nodes := rig.StartAll(t, 2, config)
	return nodes[0], nodes[1]
}

// keyed is a request with an Idempotency-Key.
func keyed(apiKey, key, path, body string) rig.Request {
	return rig.Request{Key: apiKey, Path: path, Body: []byte(body), Header: http.Header{"Idempotency-Key": {key}}}
}

// with returns the request with one more header.
func with(r rig.Request, name, value string) rig.Request {
	r.Header = r.Header.Clone()
	r.Header.Set(name, value)
	return r
}

func wantFresh(t *testing.T, what string, got *rig.Response) *rig.Response {
	t.Helper()
	if got.Status/100 != 2 || got.Header.Get(replayedHeader) != "" {
		t.Fatalf("%s: got %d %v %.300s, want an answer of the backend", what, got.Status, got.Header, got.Body)
	}
	return got
}

func wantReplayed(t *testing.T, what string, got *rig.Response) *rig.Response {
	t.Helper()
	if got.Status/100 != 2 || got.Header.Get(replayedHeader) != "true" {
		t.Fatalf("%s: got %d %v %.300s, want a replayed answer", what, got.Status, got.Header, got.Body)
	}
	return got
}

// wantSame checks that an answer is a replay of the first one.
func wantSame(t *testing.T, what string, got, first *rig.Response) {
	t.Helper()
	wantReplayed(t, what, got)
	rig.Equal(t, what+": the status", got.Status, first.Status)
	rig.Equal(t, what+": the body is the same", bytes.Equal(got.Body, first.Body), true)
	rig.Equal(t, what+": the trailer", fmt.Sprint(got.Trailer), fmt.Sprint(first.Trailer))
	for _, name := range []string{"Content-Type", "Content-Encoding", "Date", "Server", "Via", "X-Document", "X-Request-Id"} {
		rig.Equal(t, what+": "+name, fmt.Sprintf("%q", got.Header[name]), fmt.Sprintf("%q", first.Header[name]))
	}
}

func wantRefusal(t *testing.T, what string, got *rig.Response, status int, code string) {
	t.Helper()
	if got.Status != status || got.Code() != code {
		t.Errorf("%s: got %d %.300s, want %d %s", what, got.Status, got.Body, status, code)
	}
}

// repeatUntilEnded repeats a request for as long as it is told that the first one runs.
func repeatUntilEnded(t *testing.T, n *rig.Node, r rig.Request) (answer *rig.Response) {
	t.Helper()
	rig.Eventually(t, patience, "the first request has ended", func() bool {
		answer = n.Do(r)
		return answer.Status != http.StatusConflict || answer.Header.Get("Retry-After") == ""
	})
	return answer
}

// sendAndLeave sends a request, and closes its connection once a condition holds.
func sendAndLeave(t *testing.T, n *rig.Node, r rig.Request, what string, holds func() bool) {
	t.Helper()
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	r.Context = ctx
	ended := make(chan error, 1)
	go func() {
		_, err := n.Send(r)
		ended <- err
	}()
	rig.Eventually(t, patience, what, holds)
	leave()
	if err := <-ended; err == nil {
		t.Fatal("the request was answered before its client left")
	}
}

type status struct {
	Warnings []string
	NATS     struct {
		Streams []struct {
			Name     string
			Messages int
		}
	}
}

func warnings(n *rig.Node) string {
	return strings.Join(rig.RunJSON[status](n, "status").Warnings, "\n")
}

// storedMessages counts the messages in the bucket of answers.
func storedMessages(t *testing.T, n *rig.Node) int {
	t.Helper()
	for _, stream := range rig.RunJSON[status](n, "status").NATS.Streams {
		if stream.Name == string(rig.AnswersStream) {
			return stream.Messages
		}
	}
	t.Fatal("the status lacks the bucket of answers")
	return 0
}
