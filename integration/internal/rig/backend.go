package rig

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// Backend is a stand-in extractor that does what a request's query asks:
//
//	sleep=1s    wait first
//	hold=NAME   wait first, until Release(NAME)
//	fail        answer {"success": false}
//	pages=N     put N in the answer's "pages"
//	status=N    answer with that status
//
// It answers {"success": true, "pages": 1} otherwise.
type Backend struct {
	*http.ServeMux // for routes of a test's own
	Address        string

	calls, running atomic.Int64
	mu             sync.Mutex
	gates          map[string]chan struct{}
}

// NewBackend serves until the test ends.
func NewBackend(t T) *Backend {
	b := &Backend{ServeMux: http.NewServeMux(), gates: map[string]chan struct{}{}}
	b.HandleFunc("/", b.Extract)
	b.Address = Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		b.calls.Add(1)
		b.running.Add(1)
		defer b.running.Add(-1)
		b.ServeHTTP(w, r)
	}))
	return b
}

// Serve runs a handler on loopback until the test ends, and returns its address.
func Serve(t T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.Listener.Addr().String()
}

// Calls counts the requests that have arrived.
func (b *Backend) Calls() int64 { return b.calls.Load() }

// Running counts those that have not ended.
func (b *Backend) Running() int64 { return b.running.Load() }

func (b *Backend) gate(name string) chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.gates[name] == nil {
		b.gates[name] = make(chan struct{})
	}
	return b.gates[name]
}

// Release lets all present and later requests with hold=name go on. Call it once per name.
func (b *Backend) Release(name string) { close(b.gate(name)) }

// Extract is the default handler.
func (b *Backend) Extract(w http.ResponseWriter, r *http.Request) {
	if _, err := io.Copy(io.Discard, r.Body); err != nil {
		return
	}
	query := r.URL.Query()
	if name := query.Get("hold"); name != "" {
		select {
		case <-b.gate(name):
		case <-r.Context().Done():
			return
		}
	}
	sleep, _ := time.ParseDuration(query.Get("sleep"))
	select {
	case <-time.After(sleep):
	case <-r.Context().Done():
		return
	}
	status, _ := strconv.Atoi(query.Get("status"))
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(cmp.Or(status, http.StatusOK))
	fmt.Fprintf(w, `{"success": %t, "pages": %s}`, !query.Has("fail"), cmp.Or(query.Get("pages"), "1"))
}
