package cluster

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// audit compares what the clients received with what the events and the nodes say.
type audit struct {
	*world
	records []*record
	events  []usageEvent
	ends    map[string]*usageEvent // by the client's id
	refunds map[string]*usageEvent // likewise
	used    map[string]int64       // by account
	paid    map[string]int64       // the scans of each Idempotency-Key
}

func newAudit(w *world) *audit {
	a := &audit{
		world: w, records: w.load.records, events: readEvents(w.t, w.js, "scanmeter"),
		ends: map[string]*usageEvent{}, refunds: map[string]*usageEvent{}, used: map[string]int64{}, paid: map[string]int64{},
	}
	answers := map[string]int{}
	for _, r := range a.records {
		r.forwarded = w.load.forwarded[r.id]
		answers[strings.TrimSpace(fmt.Sprint(r.status, " ", r.code))]++
	}
	w.t.Logf("%d requests, by answer: %v", len(a.records), answers)
	if answers["429 quota_exhausted"] == 0 || answers["429 rate_limited"] == 0 {
		w.t.Errorf("the clients never met a limit")
	}
	return a
}

// checkEvents finds each event once, and indexes them.
func (a *audit) checkEvents() {
	numbers, clientIDs := map[int]bool{}, map[string]string{}
	for i := range a.events {
		e := &a.events[i]
		_, digits, _ := strings.Cut(e.ID(), "-")
		number, _ := strconv.Atoi(digits)
		if numbers[number] || number < 1 || number > len(a.events) {
			a.t.Errorf("event %s is a repeat, or others are missing: there are %d", e.ID(), len(a.events))
		}
		numbers[number] = true
		a.used[e.Subject()] += e.data.Scans
		if e.data.Used != a.used[e.Subject()] || strings.HasPrefix(e.Subject(), "tight") && e.data.Used > tightScans {
			a.t.Errorf("event %s says that %s has used %d, and its events add up to %d", e.ID(), e.Subject(), e.data.Used, a.used[e.Subject()])
		}
		index := a.ends
		switch e.Type() {
		case "scanmeter.undelivered", "scanmeter.delivered":
			continue
		case "scanmeter.refunded":
			index = a.refunds
		default:
			clientIDs[e.data.Request] = e.data.ClientID
		}
		if e.Subject() == retryAccount {
			a.paid[clientIDs[e.data.Request]] += e.data.Scans
			continue
		}
		if index[clientIDs[e.data.Request]] != nil {
			a.t.Errorf("request %s has a second event %s", clientIDs[e.data.Request], e.Type())
		}
		index[clientIDs[e.data.Request]] = e
	}
}

func (a *audit) charged(r *record) bool {
	return a.ends[r.id] != nil && a.ends[r.id].Type() == "scanmeter.charged"
}

// met reports whether a fault that matches touched the request.
func (a *audit) met(r *record, matches func(*fault) bool) bool {
	return slices.ContainsFunc(a.faults, func(f *fault) bool { return f.touches(r) && matches(f) })
}

func (a *audit) checkCharges() {
	var delivered, refunded, unanswered int
	for _, r := range a.records {
		charged, undone := a.charged(r), a.refunds[r.id] != nil
		switch {
		case !r.forwarded.IsZero() && a.ends[r.id] == nil:
			a.t.Errorf("%v reached the backend, and no event ends its hold", r)
		case r.status == 0 && !a.met(r, func(f *fault) bool { return f.node == r.node }):
			a.t.Errorf("%v got no answer from a node that nothing had struck", r)
		case !slices.Contains([]int{0, http.StatusOK, http.StatusTooManyRequests, http.StatusServiceUnavailable}, r.status):
			a.t.Errorf("%v got an answer that no fault explains", r)
		case r.delivered && (!charged || undone):
			a.t.Errorf("%v was delivered free", r)
		case r.delivered:
			delivered++
		case !charged:
		case r.wantsFail || r.forwarded.IsZero():
			a.t.Errorf("%v is charged, and was no success", r)
		case !a.met(r, func(*fault) bool { return true }):
			a.t.Errorf("%v is charged and undelivered, and no fault interrupted it", r)
		case undone:
			refunded++
			a.wantReceipt(r, "refunded answer_withheld")
		case a.met(r, func(f *fault) bool { return f.kills }):
			unanswered++
			a.wantReceipt(r, "charged success")
		default:
			a.t.Errorf("%v is charged, undelivered and not refunded, and its node lived", r)
		}
	}
	var total int64
	for _, used := range a.used {
		total += used
	}
	rig.Equal(a.t, "scans used by all accounts", total, int64(delivered+unanswered+len(a.retriers.purchases)))
	a.t.Logf("%d events of %d accounts: %d successes delivered and charged, %d withheld and refunded, %d charged by a node that died before it answered",
		len(a.events), len(a.used), delivered, refunded, unanswered)
}

func (a *audit) wantReceipt(r *record, want string) {
	path := r.id + "?at=" + r.sent.UTC().Format(time.RFC3339)
	rig.Equal(a.t, fmt.Sprint("the receipt of ", r), customer{account: r.account}.verdict(a.nodes[survivor], path), want)
}

// checkWaitsAndErrors wants every new request decided in time, and no error from a fault that clients should not notice.
func (a *audit) checkWaitsAndErrors() {
	var slowest time.Duration
	for _, r := range a.records {
		decided := r.forwarded
		if decided.IsZero() {
			decided = r.answered
		}
		// A tight account's request may also wait for a hold to end.
		if r.plan == "" && !a.met(r, func(f *fault) bool { return f.stops }) {
			slowest = max(slowest, decided.Sub(r.sent))
			if decided.Sub(r.sent) > outageWait+atOnce {
				a.t.Errorf("%v was neither forwarded nor answered within %v", r, outageWait+atOnce)
			}
		}
	}
	a.t.Logf("the slowest new request was forwarded or answered after %.2f s", slowest.Seconds())

	outages, inFlight := map[string][]time.Duration{}, map[string]int{}
	for _, f := range a.faults {
		outages[f.name] = append(outages[f.name], f.served.Sub(f.struck).Round(100*time.Millisecond))
		if f.name == leaderKilled && f.served.Sub(f.struck) > resumeWithin {
			a.t.Errorf("service resumed %v after the stream leader was killed", f.served.Sub(f.struck))
		}
		for _, r := range a.records {
			// A tight account's request may also get 503 because others hold its last scans.
			if f.oneServer && f.touches(r) && r.plan == "" && r.status != http.StatusOK {
				a.t.Errorf("%s: %v got an error", f.name, r)
			}
			if f.harmless && f.touches(r) && !r.wantsFail && !r.forwarded.IsZero() && r.forwarded.Before(f.struck) {
				inFlight[f.name]++
				if !r.delivered {
					a.t.Errorf("%s: %v was in flight and not delivered", f.name, r)
				}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(outages)) {
		slices.Sort(outages[name])
		a.t.Logf("%s: all served after %v", name, outages[name])
	}
	a.t.Logf("successes in flight, all delivered: %v", inFlight)
}

// checkNodes asks every node for every account.
func (a *audit) checkNodes() {
	for i, n := range a.nodes {
		for account, used := range a.used {
			rig.Equal(a.t, fmt.Sprintf("%s on node %d", account, i), customer{account: account}.standing(a.t, n), standing{used: used})
		}
		if log := n.Log(); strings.Contains(log, "refusing to serve") {
			a.t.Errorf("node %d took a fault for a damaged store: %.500s", i, log[strings.Index(log, "refusing to serve"):])
		}
	}
	a.t.Log(a.nodes[survivor].Run("audit"))
	log, err := a.js.Stream(a.t.Context(), logStream)
	rig.Must(a.t, err)
	a.t.Logf("the log keeps entries %d to %d", log.CachedInfo().State.FirstSeq, log.CachedInfo().State.LastSeq)
}

// footprint is what a node takes. Its goroutines are those that belong to no HTTP connection.
type footprint struct{ residentMiB, heapMiB, goroutines int }

func footprintOf(n *rig.Node) footprint {
	goroutines := 0
	if dump, err := n.AdminGet("/debug/pprof/goroutine?debug=2"); err == nil {
		for stack := range strings.SplitSeq(string(dump.Body), "\n\n") {
			if !strings.Contains(stack, "net/http.") {
				goroutines++
			}
		}
	}
	return footprint{
		residentMiB: int(n.Metric("process_resident_memory_bytes")) >> 20,
		heapMiB:     int(n.Metric("go_memstats_next_gc_bytes")) >> 21, // the collector aims at twice what is live
		goroutines:  goroutines,
	}
}

// checkMemory takes one footprint of each node after each fault.
func (a *audit) checkMemory(all []footprint) {
	var most footprint
	for _, f := range all {
		most = footprint{max(most.residentMiB, f.residentMiB), max(most.heapMiB, f.heapMiB), max(most.goroutines, f.goroutines)}
	}
	a.t.Logf("memory: at most %+v; of the node that never restarted, first %+v, halfway %+v, last %+v",
		most, all[survivor], all[len(a.faults)/2*size+survivor], all[len(all)-size+survivor])
	if most.heapMiB == 0 || most.heapMiB > 64 || most.goroutines < 10 || most.goroutines > 100 {
		a.t.Errorf("a node took %+v", most)
	}
}
