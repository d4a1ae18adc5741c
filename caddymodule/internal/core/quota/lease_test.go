package quota_test

import (
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func TestADeadNodesHoldsAreFreeWithinThirtySeconds(t *testing.T) {
	r, dead := oneNode(t)
	living, terms := r.open(), monthly(3)
	held := dead.admit(quota.Admitted, terms)
	dead.admit(quota.Admitted, terms)
	dead.admit(quota.Admitted, terms)
	own, next := dead.admit(quota.Waiting, terms), living.admit(quota.Waiting, terms)
	r.live(quota.Lease, living)
	equal(t, "held at the end of the lease", r.usage(terms).Held, 3)
	r.live(30*time.Second-quota.Lease, living)
	r.wantNotices(own, quota.Gone)
	r.wantNotices(next, quota.Admitted)
	equal(t, "holds released", len(r.events(quota.EventReleased)), 3)

	// It was only paused: its late success is free, and it serves on.
	dead.must(quota.Gone, &quota.Settle{Request: held, Cost: 1})
	dead.charge(terms, 1)
}

func TestAnOutageOfTheLogDoesNotExpireTheLiving(t *testing.T) {
	r, n := oneNode(t)
	other := r.open()
	running := n.admit(quota.Admitted, monthly(1))
	r.pass(10 * time.Minute)
	r.live(5*time.Second, other)
	n.must(quota.Charged, &quota.Settle{Request: running, Cost: 1})
}

func TestHoldsEndAtOnceWhenTheirNodeClosesOrASoleOneOpens(t *testing.T) {
	for name, end := range map[string]func(*node){
		"close": func(n *node) { n.batch(&quota.Close{}) },
		"sole":  func(n *node) { n.openAs(true) },
	} {
		r, n := oneNode(t)
		running := n.admit(quota.Admitted, monthly(1))
		end(n)
		equal(t, name+": ticks needed", r.state.NeedsTicks(), false)
		equal(t, name+": results for the ended incarnation", len(n.batch(&quota.Settle{Request: running, Cost: 1}, r.request(monthly(1)))), 0)
		r.open().charge(monthly(1), 1)
	}
}

func TestOnlyItsOwnerEndsAHold(t *testing.T) {
	r, n := oneNode(t)
	other, running := r.open(), n.admit(quota.Admitted, monthly(1))
	other.must(quota.Gone, &quota.Settle{Request: running, Cost: 1})
	other.must(quota.Gone, &quota.Release{Request: running})
	n.must(quota.Conflict, &quota.Admit{Request: running, Account: acme, Terms: monthly(5), Reserve: 1})
	n.must(quota.Charged, &quota.Settle{Request: running, Cost: 1})
	n.must(quota.Gone, &quota.Settle{Request: running, Cost: 1})
}

func TestABatchIsAppliedOnceAndOnlyInItsTurn(t *testing.T) {
	r, n := oneNode(t)
	opening, grant := r.last.Data, &quota.Grant{Account: acme, Terms: monthly(0), Scans: 1}
	n.must(quota.Done, grant)
	first := r.last.Data
	n.must(quota.Done, grant)
	ahead := quota.Entry{Incarnation: n.id, Batch: 4, Commands: []quota.Command{grant}}.Encode()
	for _, again := range [][]byte{r.last.Data, first, opening, ahead, []byte("a stray message"), nil} {
		r.append(again)
	}
	equal(t, "limit", r.usage(monthly(0)).Limit, 2)
	equal(t, "nodes", r.state.Totals().Nodes, 1)
	last, _ := r.state.LastBatch(n.nonce)
	equal(t, "the last result is kept", last.Results[0].Usage.Limit, 2)
}

func TestStateLevelsOffOverManyCrashes(t *testing.T) {
	r, _ := oneNode(t)
	var sizes []int
	for range 200 {
		n := r.open()
		n.must(quota.Done, &quota.Published{Through: r.state.LastEvent()})
		n.admit(quota.Admitted, monthly(quota.Unlimited))
		r.live(5*time.Second, n)
		sizes = append(sizes, len(r.state.Snapshot()))
	}
	if sizes[199] > sizes[99]*21/20 {
		t.Errorf("the state has %d bytes after 100 crashes and %d after 200", sizes[99], sizes[199])
	}
}

func TestACrashLoopDoesNotMakeTheLedgerForgetAnAbsentNodesLastCharge(t *testing.T) {
	r, away := oneNode(t)
	away.charge(monthly(1), 1)
	for range 100 {
		r.live(5*time.Second, r.open())
	}
	last, known := r.state.LastBatch(away.nonce)
	equal(t, "its result is kept", known && last.Results[0].Outcome == quota.Charged, true)
}
