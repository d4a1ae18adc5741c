package jobs

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger/ledgertest"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/metrics"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
)

var errDown = errors.New("the store is down")

// memory is a node's store: its files, and the clock and the outages that its log shares.
type memory struct {
	mu        sync.Mutex
	skipped   time.Duration // how far the log's clock is ahead
	files     map[string][]byte
	limit     int64
	down      bool
	readsFail bool // files are listed, and not found
	failPuts  int  // how many of the next writes break off
	// deleteTakes is how long each deletion takes.
	deleteTakes time.Duration
}

func (m *memory) change(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

func (m *memory) do(f func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.down {
		return errDown
	}
	return f()
}

func (m *memory) isDown() (down bool) {
	m.change(func() { down = m.down })
	return down
}

func (m *memory) now() (now time.Time) {
	m.change(func() { now = time.Now().Add(m.skipped) })
	return now
}

// Put adds to what a name holds, as chunks do.
func (m *memory) Put(_ context.Context, name string, content io.Reader) (int64, error) {
	data, err := io.ReadAll(content)
	return int64(len(data)), errors.Join(err, m.do(func() error {
		if m.failPuts > 0 {
			m.failPuts--
			m.files[name] = append(m.files[name], data[:len(data)/2]...)
			return errDown
		}
		m.files[name] = append(m.files[name], data...)
		return nil
	}))
}

func (m *memory) Open(_ context.Context, name string) (io.Reader, int64, error) {
	var data []byte
	err := m.do(func() error {
		if m.readsFail {
			return ErrNoFile
		}
		if data = m.files[name]; data == nil {
			return ErrLost
		}
		return nil
	})
	return bytes.NewReader(data), int64(len(data)), err
}

func (m *memory) Delete(_ context.Context, name string) error {
	var takes time.Duration
	m.change(func() { takes = m.deleteTakes })
	time.Sleep(takes)
	return m.do(func() error { delete(m.files, name); return nil })
}

func (m *memory) List(context.Context) (names []string, err error) {
	err = m.do(func() error { names = slices.Sorted(maps.Keys(m.files)); return nil })
	return names, err
}

func (m *memory) Space(context.Context) (used, limit int64, err error) {
	err = m.do(func() error {
		for _, data := range m.files {
			used += int64(len(data))
		}
		limit = m.limit
		return nil
	})
	return used, limit, err
}

// node is a runner and a sweeper on a real ledger, in a synctest bubble, where waiting takes no time.
type node struct {
	*memory
	t        *testing.T
	log      ledger.Log
	store    *Store
	calls    atomic.Int64
	capacity atomic.Pointer[quota.Capacity] // the route's
	exiting  atomic.Bool                    // the process is finishing its requests
	stop     func()                         // returns once the runner has
	accounts
}

const (
	success = `{"success":true}`
	route   = "/edits"
)

func succeed(w http.ResponseWriter, _ *http.Request) error {
	_, err := io.WriteString(w, success)
	return err
}

// withNode runs a test against a backend, which may use the node.
func withNode(t *testing.T, serve func(*node) backend.Func, test func(*node)) {
	withNodeJoining(t, nil, serve, test)
}

// withNodeJoining is withNode on a log that other nodes have begun with the given entries.
func withNodeJoining(t *testing.T, earlier []quota.Entry, serve func(*node) backend.Func, test func(*node)) {
	synctest.Test(t, func(t *testing.T) {
		n := &node{t: t, memory: &memory{files: map[string][]byte{}}}
		n.log = ledgertest.NewMemoryLog(t, n.now).Connect(n.isDown)
		for _, entry := range earlier {
			n.log.Send(entry.Encode())
		}
		l := ledgertest.Start(t, ledger.Config{Log: n.log})
		n.store = &Store{Files: n.memory, Ledger: l, Logger: zap.NewNop(), Problems: problem.NewBoard(zap.NewNop())}
		space := spool.NewSpace(t.TempDir(), 1<<30)
		caller := backend.NewCaller(backend.Config{MaxResponse: 1 << 20}, space, metrics.New(nil).Backend(0), zap.NewNop())
		send := func(account quota.AccountID, _ *Head, r *http.Request) *backend.Answer {
			n.calls.Add(1)
			judge := &backend.Judge{Caller: caller}
			answer := caller.Call(serve(n), backend.Request{Request: r, Context: r.Context(), Account: account, Judge: judge})
			judge.Decide(answer)
			return answer
		}
		runner := &Runner{
			Store: n.store, Spool: space, Metrics: metrics.New(nil), Wake: make(chan struct{}, 1),
			InFlight: n.updater(), Exiting: n.exiting.Load,
			Backends: func() map[quota.Route]Backend {
				return map[quota.Route]Backend{route: {Send: send, Capacity: n.capacity.Load()}}
			},
		}
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { runner.Run(ctx) })
		running.Go(func() { n.store.Run(ctx) })
		running.Go(func() { n.store.Patrol(ctx) })
		n.stop = func() { cancel(); running.Wait() }
		defer n.stop()
		time.Sleep(time.Second)
		test(n)
	})
}

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) command(c quota.Command) {
	n.t.Helper()
	_, err := n.store.Ledger.Do(c, time.Minute)
	n.must(err)
}

func (n *node) submit(timeout time.Duration) quota.RequestID {
	return n.submitHead(Head{Header: http.Header{}, URI: route, Timeout: timeout})
}

func (n *node) submitHead(head Head) quota.RequestID {
	id := uuid.New()
	n.command(&quota.Admit{
		Request: id, Account: "acme", Terms: &quota.Terms{Plan: "open", Included: 100, Concurrency: 1}, Reserve: 1,
		Job: &quota.Submission{Route: route, MaxKept: 10, MaxBytes: 1 << 20},
	})
	n.must(n.store.SaveUpload(n.t.Context(), id, head, strings.NewReader("scan"), 4))
	n.command(&quota.Accept{Job: id})
	return id
}

func (n *node) job(id quota.RequestID) quota.Job {
	view, _ := n.store.Ledger.Job(id)
	return view.Job
}

// expect lets time pass, and then checks how a job stands.
func (n *node) expect(after time.Duration, id quota.RequestID, status quota.JobStatus, reason quota.Reason, attempt int) {
	n.t.Helper()
	time.Sleep(after)
	if job := n.job(id); job.Status != status || job.Reason != reason || job.Attempt != attempt {
		n.t.Errorf("the job is %s (%q) at attempt %d; want %s (%q) at %d", stages[job.Status], job.Reason, job.Attempt, stages[status], reason, attempt)
	}
}

func (n *node) expectFiles(want ...string) {
	n.t.Helper()
	if got, err := n.List(n.t.Context()); err != nil || !slices.Equal(got, want) {
		n.t.Errorf("the store has %q, %v; want %q", got, err, want)
	}
}
