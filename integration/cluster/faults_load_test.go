package cluster

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

const (
	// The window is longer than any account is used, so no request ever leaves it.
	tightPlan  = "plan tight {\nrate 50 1h\nscans 30\n}"
	tightRate  = 50
	tightScans = 30

	clientsPerNode = 4
)

// record is what a client sent and received.
type record struct {
	customer
	id        string // its own X-Request-ID
	node      int
	wantsFail bool

	sent, answered time.Time
	forwarded      time.Time // zero if it never reached the backend
	status         int       // 0 without a whole answer
	code           string
	delivered      bool  // a success
	slot, used     int64 // by the headers; 0 without them
}

func (r *record) String() string {
	return fmt.Sprintf("request %s of %s to node %d at %s (%d %s after %v)", r.id, r.account, r.node, r.sent.Format("15:04:05.000"), r.status, r.code, r.answered.Sub(r.sent))
}

// load is clients that use up one tight account after another, so that every
// fault meets a limit, and on each node a probe whose account has none.
type load struct {
	t       *testing.T
	backend *rig.Backend
	client  *http.Client
	nodes   []*rig.Node
	running sync.WaitGroup

	requests, account atomic.Int64

	mu        sync.Mutex
	records   []*record
	forwarded map[string]time.Time
	probed    [size]*record // the last probe that succeeded
}

func newLoad(t *testing.T) *load {
	l := &load{t: t, backend: rig.NewBackend(t), client: rig.NewClient(t), forwarded: map[string]time.Time{}}
	l.backend.HandleFunc("/extract", func(w http.ResponseWriter, r *http.Request) {
		id := r.URL.Query().Get("id")
		l.mu.Lock()
		if !l.forwarded[id].IsZero() {
			t.Errorf("request %s reached the backend twice", id)
		}
		l.forwarded[id] = time.Now()
		l.mu.Unlock()
		l.backend.Extract(w, r)
	})
	return l
}

func (l *load) start(nodes []*rig.Node, r *retriers) (stop func()) {
	l.nodes = nodes
	done := make(chan struct{})
	repeat := func(pause time.Duration, do func()) {
		l.running.Go(func() {
			for {
				select {
				case <-done:
					return
				case <-time.After(pause):
					do()
				}
			}
		})
	}
	for node := range nodes {
		repeat(200*time.Millisecond, func() { l.probe(node) })
		for i := range clientsPerNode {
			random := rand.New(rand.NewPCG(*faultSeed, uint64(1+node*clientsPerNode+i)))
			repeat(50*time.Millisecond, func() { l.useUp(node, random) })
		}
	}
	for i := range retryClients {
		random := rand.New(rand.NewPCG(*faultSeed, uint64(100+i)))
		repeat(50*time.Millisecond, func() { r.buy(random) })
	}
	return sync.OnceFunc(func() {
		close(done)
		l.running.Wait()
	})
}

func (l *load) newRecord(node int, c customer) *record {
	return &record{customer: c, node: node, id: "r" + strconv.FormatInt(l.requests.Add(1), 10)}
}

func (l *load) probe(node int) {
	r := l.newRecord(node, customer{account: "probe"})
	l.send(r, "sleep=0s")
	if r.delivered {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.probed[node] = r
	}
}

func (l *load) useUp(node int, random *rand.Rand) {
	number := l.account.Load()
	r := l.newRecord(node, customer{account: fmt.Sprint("tight-", number), plan: "tight"})
	r.wantsFail = random.IntN(5) == 0
	l.send(r, fmt.Sprintf("sleep=%dms", random.IntN(200)))
	if r.code == "rate_limited" {
		l.account.CompareAndSwap(number, number+1)
	}
}

func (l *load) send(r *record, work string) {
	path := fmt.Sprintf("/extract?id=%s&%s", r.id, work)
	if r.wantsFail {
		path += "&fail"
	}
	request := r.request(http.MethodPost, path)
	request.Header.Set("X-Request-ID", r.id)
	r.sent = time.Now()
	answer, err := rig.Send(l.client, l.nodes[r.node].URL, request)
	r.answered = time.Now()
	if err == nil {
		r.status, r.code = answer.Status, answer.Code()
		r.delivered = answer.JSON("success").Bool()
		r.used, _ = strconv.ParseInt(answer.Header.Get("X-IDParse-Scans-Used"), 10, 64)
		// On quota_exhausted these headers describe the month.
		if left, err := strconv.ParseInt(answer.Header.Get("X-RateLimit-Remaining"), 10, 64); err == nil && r.status != http.StatusTooManyRequests {
			r.slot = tightRate - left
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.records = append(l.records, r)
}

// holdWitnesses keeps a success in flight on every node, to show what a fault does to it, until release is called.
func (l *load) holdWitnesses() (release func()) {
	name := strconv.FormatInt(l.requests.Add(1), 10)
	var ended [size]atomic.Bool
	var witnesses [size]*record
	for node := range witnesses {
		witnesses[node] = l.newRecord(node, customer{account: "witness"})
		l.running.Go(func() {
			l.send(witnesses[node], "hold="+name)
			ended[node].Store(true)
		})
	}
	rig.Eventually(l.t, patience, "the witnesses are at the backend", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		for node, r := range witnesses {
			if l.forwarded[r.id].IsZero() && !ended[node].Load() {
				return false
			}
		}
		return true
	})
	return func() { l.backend.Release(name) }
}

// awaitService returns when the last node first delivered a success to a request sent after since.
func (l *load) awaitService(since time.Time) (served time.Time) {
	var seen [size]bool
	rig.Eventually(l.t, 2*patience, "every node serves", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		for node, r := range l.probed {
			if !seen[node] && r != nil && r.sent.After(since) {
				seen[node] = true
				if r.answered.After(served) {
					served = r.answered
				}
			}
		}
		return seen == [size]bool{true, true, true}
	})
	return served
}
