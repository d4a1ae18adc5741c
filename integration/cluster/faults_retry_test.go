package cluster

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// This file has the fault test's clients that repeat a request under one Idempotency-Key until
// they have its answer. Their route has a capacity that is too small for them.

const (
	retryPath      = "/retry"
	retryAccount   = "retrier"
	retryCapacity  = 3
	retryClients   = 6
	replayedHeader = "Idempotent-Replayed"
)

// purchase is all the tries of one request.
type purchase struct {
	key   string // also its X-Request-ID
	tries int
	// first is the answer that ended the tries, and again that of one more repeat.
	first, again *rig.Response
}

// retriers is those clients, and their backend.
type retriers struct {
	*load
	calls, inside atomic.Int64

	mu        sync.Mutex
	purchases []*purchase
	full      int         // how often a call took the last place
	overfull  []time.Time // when one came with no place left
}

func newRetriers(l *load) *retriers {
	r := &retriers{load: l}
	l.backend.HandleFunc(retryPath, func(w http.ResponseWriter, request *http.Request) {
		select {
		case <-time.After(r.enter()):
		case <-request.Context().Done():
		}
		r.inside.Add(-1)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"success": true, "call": %d}`, r.calls.Add(1))
	})
	return r
}

// enter counts a call in, and returns how long it is to take. Calls are slow until they have once
// filled the capacity, which quick ones may never do on a busy machine.
func (r *retriers) enter() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	inside := r.inside.Add(1)
	switch {
	case inside == retryCapacity:
		r.full++
	case inside > retryCapacity:
		r.overfull = append(r.overfull, time.Now())
	}
	if r.full == 0 {
		return time.Second
	}
	return 100 * time.Millisecond
}

// addRoute gives a configuration a second handler, for these clients.
func (r *retriers) addRoute(c rig.Config) rig.Config {
	const route = "handle %s {\nscanmeter {\n%s\n}\nreverse_proxy %s\n}\n"
	c.Site = fmt.Sprintf(route, retryPath, fmt.Sprint(c.Handler, "capacity ", retryCapacity), c.Backend) + fmt.Sprintf(route, "", c.Handler, c.Backend)
	return c
}

// buy gets one answer, and then gets it again.
func (r *retriers) buy(random *rand.Rand) {
	p := &purchase{key: fmt.Sprint("k", r.requests.Add(1))}
	p.first = r.insist(p, random)
	p.again = r.insist(p, random)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.purchases = append(r.purchases, p)
}

// insist tries one node after another until it has a success. It leaves one try in five early.
func (r *retriers) insist(p *purchase, random *rand.Rand) *rig.Response {
	request := customer{account: retryAccount}.request(http.MethodPost, retryPath)
	request.Header.Set("Idempotency-Key", p.key)
	request.Header.Set("X-Request-ID", p.key)
	request.Body = []byte(p.key)
	last := new(rig.Response)
	for began := time.Now(); time.Since(began) < 3*patience; time.Sleep(100 * time.Millisecond) {
		waits := patience
		if random.IntN(5) == 0 {
			waits = time.Duration(random.IntN(300)) * time.Millisecond
		}
		ctx, cancel := context.WithTimeout(r.t.Context(), waits)
		request.Context = ctx
		answer, _ := rig.Send(r.client, r.nodes[random.IntN(size)].URL, request)
		cancel()
		p.tries++
		last = cmp.Or(answer, last)
		if !slices.Contains([]int{0, http.StatusConflict, http.StatusServiceUnavailable}, last.Status) {
			break
		}
	}
	if last.Status != http.StatusOK {
		r.t.Errorf("key %s ended with %d %s", p.key, last.Status, last.Body)
	}
	return last
}

// checkPurchases wants each key charged once, with one answer.
func (a *audit) checkPurchases() {
	var tries, recovered int
	for _, p := range a.retriers.purchases {
		tries += p.tries
		if p.first.Header.Get(replayedHeader) != "" {
			recovered++
		}
		if scans := a.paid[p.key]; scans != 1 {
			a.t.Errorf("key %s has cost %d scans, in %d tries", p.key, scans, p.tries)
		}
		if string(p.again.Body) != string(p.first.Body) || p.again.Header.Get(replayedHeader) != "true" {
			a.t.Errorf("key %s got %s, and then %s with %v", p.key, p.first.Body, p.again.Body, p.again.Header)
		}
	}
	a.t.Logf("%d keys, each charged once, in %d tries and %d backend calls; %d first got their answer from a replay",
		len(a.retriers.purchases), tries, a.retriers.calls.Load(), recovered)
	if recovered == 0 {
		a.t.Errorf("no client needed a replay")
	}
}

// checkCapacity wants the places used, given back and never exceeded. Only a
// node that has lost its lease may still call with a place that has gone to another.
func (a *audit) checkCapacity() {
	for _, at := range a.retriers.overfull {
		lostLease := func(f *fault) bool {
			return f.node >= 0 && f.lasts == pastTheLease && f.struck.Before(at) && at.Before(f.over)
		}
		if !slices.ContainsFunc(a.faults, lostLease) {
			a.t.Errorf("at %s the backend had more than its capacity", at.Format("15:04:05.000"))
		}
	}
	a.t.Logf("calls that took the last place: %d; that came after their lease had ended: %d", a.retriers.full, len(a.retriers.overfull))
	if a.retriers.full == 0 {
		a.t.Errorf("the capacity was never used up")
	}
	rig.Eventually(a.t, patience, "every place is given back", func() bool { return a.nodes[survivor].Metric("scanmeter_capacity_running") == 0 })
}
