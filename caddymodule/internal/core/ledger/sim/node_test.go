package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// node is one run of a process: a real replica, driven as a Ledger drives it.
type node struct {
	w       *world
	slot    int
	name    string
	started time.Duration
	replica *ledger.Replica
	awaited []awaited

	dead, draining                    bool
	pausedUntil, deafUntil, muteUntil time.Duration // a deaf node gets nothing from the log, and a mute one gets nothing to it

	clients    int // requests that it has yet to answer
	working    map[quota.RequestID]bool
	publishing bool
	// sentAt is when the batch in flight was first sent, and confirmedAt when the last one that came back was.
	sentAt, confirmedAt time.Duration
}

// awaited is a call, and what its caller does with the result.
type awaited struct {
	call *ledger.Call
	then func(quota.Result)
}

// start runs a new node in one of the cluster's slots.
func (w *world) start(slot int) {
	n := &node{
		w: w, slot: slot, name: fmt.Sprintf("node-%d.%d", slot, w.serial), started: w.now, working: map[quota.RequestID]bool{},
		replica: ledger.NewReplica(func() quota.Nonce { return quota.Nonce(w.rand.Uint64() | 1) }, len(w.nodes) == 1),
	}
	// In a crash loop each process would read the same snapshot and entries as the one before. It takes over their result.
	if before := w.nodes[slot]; before != nil && before.clock() < time.Second {
		n.replica.Load(before.replica.State(), 0)
	}
	w.nodes[slot] = n
	n.after(0, n.sync)
	n.every(100*time.Millisecond, func() {
		n.replica.Expire(n.clock())
		n.claimJobs()
	})
	n.every(time.Second, func() {
		n.sync()
		n.publish()
		if n.hears() && w.chance(0.1) {
			w.log.save(n.replica.State())
		}
	})
}

func (n *node) String() string { return n.name }

func (n *node) clock() time.Duration { return n.w.now - n.started }

func (n *node) hears() bool { return n.w.log.up() && n.w.now >= n.deafUntil }

func (n *node) idle() bool {
	return !n.dead && !n.draining && n.clients == 0 && len(n.awaited) == 0 && !n.replica.Busy() &&
		n.replica.Incarnation() != 0 && n.replica.State().Seq() == uint64(len(n.w.log.records))
}

// after runs do within the process: late if that is paused, and never if it has died.
func (n *node) after(d time.Duration, do func()) { n.w.schedule(d, n, do) }

// perform runs a step whose time has come.
func (n *node) perform(do func()) {
	switch {
	case n.dead:
	case n.w.now < n.pausedUntil:
		n.after(n.pausedUntil-n.w.now+n.w.upTo(time.Millisecond), do)
	default:
		do()
		n.flush()
	}
}

func (n *node) every(d time.Duration, do func()) {
	var again func()
	again = func() {
		do()
		n.after(d, again)
	}
	n.after(d, again)
}

// flush wakes the callers that have their results, and sends what is due.
func (n *node) flush() {
	for i := 0; i < len(n.awaited); {
		a := n.awaited[i]
		if a.call.IsDone() {
			n.awaited = slices.Delete(n.awaited, i, i+1)
			a.then(a.call.Result())
		} else {
			i++
		}
	}
	entry, repeat := n.replica.Outgoing(n.clock())
	if entry != nil && !repeat {
		n.sentAt = n.w.now
	}
	if entry != nil && n.w.now >= n.muteUntil {
		n.w.log.send(n, entry)
	}
}

func (n *node) await(call *ledger.Call, then func(quota.Result)) {
	n.awaited = append(n.awaited, awaited{call, then})
}

func (n *node) submit(command quota.Command, within time.Duration) *ledger.Call {
	return n.replica.Submit(command, ledger.Options{Within: within}, n.clock())
}

// hear takes the log's echo of an entry.
func (n *node) hear(seq uint64) {
	next := n.replica.State().Seq() + 1
	switch {
	case !n.hears() || seq < next:
	case seq == next:
		n.apply(n.w.log.records[seq-1])
	default:
		n.sync()
	}
}

func (n *node) apply(rec quota.Record) {
	_, own, err := n.replica.Apply(rec, n.clock())
	check(err == nil, "%v cannot apply an entry: %v", n, err)
	if own {
		n.confirmedAt = n.sentAt
	}
}

// sync reads what the node has missed, from a snapshot if that is trimmed.
func (n *node) sync() {
	if !n.hears() {
		return
	}
	if n.replica.State().Seq()+1 < n.w.log.trimmed {
		n.load(pick(n.w, n.w.log.snapshots...))
	}
	for _, rec := range n.w.log.records[n.replica.State().Seq():] {
		before := n.replica.Incarnation()
		n.apply(rec)
		if before != 0 && n.replica.Incarnation() == 0 && !n.replica.Closed() {
			n.w.note("node: forgotten", n)
		}
	}
}

func (n *node) load(from snapshot) {
	state, err := quota.DecodeSnapshot(from.data())
	check(err == nil, "snapshot %d cannot be read: %v", from.seq, err)
	before, busy := n.replica.Incarnation(), n.replica.Busy()
	n.replica.Load(state, n.clock())
	switch {
	case before == 0:
	case n.replica.Incarnation() == 0:
		n.w.note("node: forgotten across a trim", n)
	case busy && n.replica.Stalled(n.clock()) == 0:
		n.w.note("node: result learnt from snapshot", n)
	default:
		n.w.note("node: caught up by snapshot", n)
	}
}

// publish hands usage events to their stream, racing the other nodes.
func (n *node) publish() {
	events := n.replica.State().Unpublished()
	if n.publishing || len(events) == 0 || !n.hears() {
		return
	}
	n.w.auditor.receive(events)
	n.publishing = true
	n.await(n.submit(&quota.Published{Through: events[len(events)-1].Number}, ledger.AdmitWithin), func(quota.Result) { n.publishing = false })
}

// stop ends the process at once. Another takes its slot after the given time.
func (n *node) stop(down time.Duration) {
	if !n.dead {
		n.dead = true
		n.w.after(down, func() { n.w.start(n.slot) })
	}
}

// shutDown closes the replica, after its requests have ended if it drains.
func (n *node) shutDown(drain bool) {
	n.draining = true
	n.every(100*time.Millisecond, func() {
		if drain && n.clients > 0 {
			return
		}
		n.replica.Close()
		if n.replica.Closed() && !n.dead {
			n.w.note("node: closed", n)
			n.w.auditor.closed(n)
			n.stop(10 * time.Second)
		}
	})
}
