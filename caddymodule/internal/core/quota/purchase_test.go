package quota_test

import (
	"encoding/binary"
	"slices"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func (r *rig) keyed(terms *quota.Terms, fingerprint byte) *quota.Admit {
	admit := r.request(terms)
	admit.Retry = &quota.Retry{Key: quota.Digest{1}, Fingerprint: quota.Digest{fingerprint}, For: day}
	return admit
}

// payKeyed runs a request with a key, and returns the command that would undo its charge.
func (n *node) payKeyed(terms *quota.Terms) *quota.Refund {
	n.t.Helper()
	admit := n.keyed(terms, 1)
	n.must(quota.Admitted, admit)
	settle := &quota.Settle{Request: admit.Request, Cost: 1, AnswerSize: 100}
	return quota.Undo(settle, n.must(quota.Charged, settle)).(*quota.Refund)
}

func (r *rig) wantAnswerBytes(want int64) {
	r.t.Helper()
	own, all := r.state.AnswerBytes(acme)
	equal(r.t, "bytes of answers", [2]int64{own, all}, [2]int64{want, want})
}

func TestAKeyIsUsedUpByAChargeAndOnlyForItsTime(t *testing.T) {
	r, n := oneNode(t)
	terms, other := monthly(1), r.open()
	free := r.keyed(terms, 2)
	n.must(quota.Admitted, free)
	other.must(quota.InProgress, r.keyed(terms, 2))
	other.must(quota.KeyReused, r.keyed(terms, 1))
	n.fail(free.Request)

	paid := n.payKeyed(terms)
	r.pass(day - 1)
	equal(t, "the repeat's receipt, with no scan left", other.must(quota.Repeat, r.keyed(terms, 1)).Job, paid.Request)
	other.must(quota.KeyReused, r.keyed(terms, 2))
	r.wantAnswerBytes(100)
	equal(t, "kept answers", [2]int{len(slices.Collect(r.state.KeptAnswers(0))), len(slices.Collect(r.state.KeptAnswers(1)))}, [2]int{1, 0})
	r.pass(1)
	other.must(quota.Exhausted, r.keyed(terms, 2))
	r.live(time.Minute, n)
	r.wantAnswerBytes(0)
}

func TestALateChargeIsUndoneUnlessARepeatReliesOnIt(t *testing.T) {
	r, n := oneNode(t)
	terms := monthly(5)
	n.must(quota.Done, n.payKeyed(terms))
	r.wantAnswerBytes(0)
	undo := n.payKeyed(terms)
	n.must(quota.Repeat, r.keyed(terms, 1))
	n.must(quota.Gone, undo)
	equal(t, "used", r.usage(terms).Used, 1)

	undo.Charge.Purchase = quota.Digest{} // as an operator refunds it
	n.must(quota.Done, undo)
	n.must(quota.Repeat, r.keyed(terms, 1))
}

func TestAnAccountKeepsOnlyItsNewestPurchases(t *testing.T) {
	r, n := oneNode(t)
	terms := monthly(quota.Unlimited)
	n.payKeyed(terms)
	var commands []quota.Command
	for i := 1; i < quota.MaxPurchases; i++ {
		admit := r.request(terms)
		admit.Retry = &quota.Retry{For: day + 1}
		binary.BigEndian.PutUint64(admit.Retry.Key[8:], uint64(i))
		commands = append(commands, admit, &quota.Settle{Request: admit.Request}, &quota.Published{Through: 1 << 40})
	}
	n.sent++
	_, err := r.state.Apply(quota.Record{Seq: r.state.Seq() + 1, Time: r.clock, Entry: &quota.Entry{Incarnation: n.id, Batch: n.sent, Commands: commands}})
	noError(t, err)
	r.wantAnswerBytes(100)
	n.must(quota.Done, &quota.FailTask{Request: n.track(terms, acme), Reason: quota.ReasonTaskFailed})
	r.wantAnswerBytes(0)
	n.must(quota.Admitted, r.keyed(terms, 1))
}

var task = quota.Digest{7}

func (n *node) track(terms *quota.Terms, account quota.AccountID) quota.RequestID {
	n.t.Helper()
	admit := &quota.Admit{Request: n.newID(), Account: account, Terms: terms, Reserve: 1, Task: true}
	n.must(quota.Admitted, admit)
	n.must(quota.Done, &quota.Track{Request: admit.Request, Task: task, Expire: time.Minute})
	return admit.Request
}

func (r *rig) fetch(terms *quota.Terms, cost quota.Scans) *quota.Collect {
	return &quota.Collect{Request: r.newID(), Account: acme, Terms: terms, Task: task, Cost: cost, Wait: true}
}

func TestATaskOutlivesItsNodeWithItsHoldAndPlaceAndIsChargedOnce(t *testing.T) {
	r, n := oneNode(t)
	terms := &quota.Terms{Included: 9, Concurrency: 1}
	id := n.track(terms, acme)
	n.must(quota.Gone, &quota.Release{Request: id})
	n = r.openAs(true)
	n.admit(quota.QueueFull, terms)
	equal(t, "held", r.usage(terms).Held, 1)

	foreign := r.fetch(terms, 3)
	foreign.Account = "other"
	n.must(quota.Gone, foreign)
	equal(t, "receipt", n.must(quota.Charged, r.fetch(terms, 3)).Job, id)
	equal(t, "receipt", n.must(quota.Repeat, r.fetch(terms, 3)).Job, id)
	n.must(quota.Gone, &quota.FailTask{Request: id})
	equal(t, "used", r.usage(terms).Used, 3)
	n.admit(quota.Admitted, terms)
}

func TestAReleasedTaskIsChargedOrWithheldForADayMore(t *testing.T) {
	for reason, end := range map[quota.Reason]func(*node, quota.RequestID){
		quota.ReasonTaskExpired: func(n *node, _ quota.RequestID) { n.live(time.Minute, n) },
		quota.ReasonTaskFailed: func(n *node, id quota.RequestID) {
			n.must(quota.Done, &quota.FailTask{Request: id, Reason: quota.ReasonTaskFailed})
		},
	} {
		r, n := oneNode(t)
		end(n, n.track(monthly(2), acme))
		equal(t, "reason", r.events(quota.EventReleased)[0].Reason, reason)
		equal(t, "held", r.usage(monthly(2)).Held, 0)
		r.pass(quota.TaskRetention - 1)
		for range quota.MaxOverruns {
			n.must(quota.Insufficient, r.fetch(monthly(2), 3))
		}
		n.fail(n.admit(quota.Admitted, monthly(2))) // those fetches were no new work, and pause nothing
		late := r.fetch(monthly(3), 3)
		equal(t, "receipt", n.must(quota.Charged, late).Job, late.Request)
		n.must(quota.Repeat, r.fetch(monthly(3), 3))
		r.pass(1)
		n.must(quota.Gone, r.fetch(monthly(3), 3))
	}
}

func TestAFetchWaitsForOtherHoldsAndAnUndoneOneIsPaidByTheNext(t *testing.T) {
	r, n := oneNode(t)
	terms := monthly(2)
	id, holder := n.track(terms, acme), n.admit(quota.Admitted, terms)
	n.must(quota.Settling, r.fetch(terms, 2))
	r.open().must(quota.InProgress, r.fetch(terms, 2))
	r.live(2*time.Minute, n) // past the task's expiry
	n.fail(holder)
	r.wantNotices(id, quota.Done)
	settle := waitingSettle(id, 2)
	n.must(quota.Done, quota.Undo(settle, n.must(quota.Charged, settle)))

	again := r.fetch(terms, 2)
	undo := quota.Undo(again, n.must(quota.Charged, again))
	n.must(quota.Repeat, r.fetch(terms, 2))
	n.must(quota.Gone, undo)
	equal(t, "used", r.usage(terms).Used, 2)
}

func TestAnIDThatTheBackendUsesAgainIsTheNewTasks(t *testing.T) {
	r, n := oneNode(t)
	terms := monthly(2)
	n.track(terms, acme)
	n.track(terms, "other")
	equal(t, "reason", r.events(quota.EventReleased)[0].Reason, quota.ReasonTaskReplaced)
	n.must(quota.Gone, r.fetch(terms, 1))
	for range 2 {
		n.track(terms, acme)
		n.must(quota.Charged, r.fetch(terms, 1))
	}
}

func TestAnAccountHasOnlySoManyOpenTasks(t *testing.T) {
	r, n := oneNode(t)
	terms, commands := monthly(quota.Unlimited), []quota.Command{}
	for range quota.MaxOpenTasks + 1 {
		commands = append(commands, &quota.Admit{Request: r.newID(), Account: acme, Terms: terms, Reserve: 1, Task: true})
	}
	results := n.batch(commands...)
	equal(t, "the last two", [2]quota.Outcome{results[quota.MaxOpenTasks-1].Outcome, results[quota.MaxOpenTasks].Outcome}, [2]quota.Outcome{quota.Admitted, quota.TasksFull})
}

func TestABrokenDeliveryAndTheRepeatThatMendsItAreEvents(t *testing.T) {
	r, n := oneNode(t)
	paid := n.payKeyed(monthly(1))
	whole := &quota.Delivered{Request: paid.Request, Charge: paid.Charge, Sent: 100, Whole: true}
	n.must(quota.Gone, whole)
	n.must(quota.Done, &quota.Delivered{Request: paid.Request, Charge: paid.Charge, Sent: 40})
	n.must(quota.Done, whole)
	n.must(quota.Gone, whole)
	broken := r.events(quota.EventUndelivered)[0]
	equal(t, "sent and scans", [2]int64{broken.Sent, int64(broken.Scans)}, [2]int64{40, 0})
	equal(t, "mended", len(r.events(quota.EventDelivered)), 1)
}

func TestUnderVersion2ARequestIsSentWithoutWhatVersion3Adds(t *testing.T) {
	r := newRig(t, "2027-01-15T12:00:00Z")
	old := r.openReading(2, "old")
	r.open()
	admit := r.keyed(monthly(1), 1)
	admit.KeyID = "key_1"
	for _, command := range []quota.Command{admit, &quota.Settle{Cost: 1, AnswerSize: 5}, &quota.Release{KeepPlace: true}} {
		equal(t, "as it is, it is refused", r.state.Allows(command) != nil, true)
		equal(t, "error", r.state.Allows(r.state.ForActiveVersion(command)), nil)
	}
	equal(t, "a capacity is refused", r.state.Allows(r.state.ForActiveVersion(r.needing(acme, ocr(1)))) != nil, true)
	old.batch(&quota.Close{})
	equal(t, "once the old node has left", r.state.ForActiveVersion(admit), quota.Command(admit))
}
