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
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/metrics"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
)

var errDown = errors.New("the store is down")

// memory is a node's log and files.
type memory struct {
	ledger.Log // what only snapshots need is left out

	mu      sync.Mutex
	records []quota.Record
	echoes  chan quota.Record
	history quota.Nonce
	skipped time.Duration // how far the log's clock is ahead

	files     map[string][]byte
	limit     int64
	down      bool
	readsFail bool // files are listed, and not found
	failPuts  int  // how many of the next writes break off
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

func (m *memory) Send(entry []byte) { _ = m.Append(context.Background(), entry) }

func (m *memory) Append(_ context.Context, entry []byte) error {
	return m.do(func() error {
		seq := len(m.records) + 1
		m.records = append(m.records, quota.Record{Seq: uint64(seq), Time: quota.At(time.Now().Add(m.skipped + time.Duration(seq))), Data: entry})
		m.echoes <- m.records[seq-1]
		return nil
	})
}

func (m *memory) Follow(stored func(quota.Record), _ func()) {
	go func() {
		for record := range m.echoes {
			stored(record)
		}
	}()
}

func (m *memory) Last(ctx context.Context) (quota.Record, error) {
	var last int
	m.change(func() { last = len(m.records) })
	return m.Read(ctx, uint64(last))
}

func (m *memory) Read(_ context.Context, seq uint64) (record quota.Record, err error) {
	err = m.do(func() error {
		if seq == 0 || seq > uint64(len(m.records)) {
			return ledger.ErrMissing
		}
		record = m.records[seq-1]
		return nil
	})
	return record, err
}

func (m *memory) Snapshots(context.Context) ([]uint64, error) { return nil, nil }

func (m *memory) History(context.Context) (history quota.Nonce, _ error) {
	m.change(func() { history = m.history })
	return history, nil
}

func (m *memory) ClaimHistory(_ context.Context, history quota.Nonce) error {
	m.change(func() { m.history = history })
	return nil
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
	store    *Store
	calls    atomic.Int64
	capacity atomic.Pointer[quota.Capacity] // the route's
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
		n := &node{t: t, memory: &memory{echoes: make(chan quota.Record, 1024), files: map[string][]byte{}}}
		for _, entry := range earlier {
			n.Send(entry.Encode())
		}
		l := ledger.Start(ledger.Config{Log: n.memory, Logger: zap.NewNop(), Changed: func([]quota.Page) {}, Work: func() {}})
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
			InFlight: n.updater(),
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
		defer func() {
			n.stop()
			l.Close()
			close(n.echoes)
		}()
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
