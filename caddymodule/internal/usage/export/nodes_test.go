package export

import (
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/integration/stripetest"
)

func TestAnIdleExportWritesNothingToTheLog(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		s := w.newStore()
		s.start(w.toStripe())
		n := s.start(w.toStripe())
		s.customers("acme")
		s.charge("acme", 1)
		s.drain(soon)
		time.Sleep(time.Second)
		before := s.own.Status().Applied
		time.Sleep(10 * time.Minute)
		equal(t, "the log's length", s.own.Status().Applied, before)
		equal(t, "warnings", n.warnings(), "")
		s.charge("acme", 1)
		equal(t, "the lag counts from the charge", s.export().Lag < time.Second, true)
	})
}

func TestAnotherNodeTakesOverFromOneWithAWrongKey(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		s := w.newStore()
		s.start(w.toStripe(func(o *StripeOptions) { o.Key = "sk_old" }))
		s.customers("acme")
		s.charge("acme", 1)
		time.Sleep(time.Second)
		s.start(w.toStripe())
		time.Sleep(handOverAfter / 2)
		equal(t, "billed while the first node has the export", w.stripe.Total("acme"), 0)
		s.drain(handOverAfter)
		equal(t, "billed", w.stripe.Total("acme"), 1)
	})
}

// heldUp is a destination whose node stands still once, after it has begun to choose items and before it sends them.
type heldUp struct {
	Destination
	pause time.Duration
}

func (h *heldUp) hindrance(export quota.ExportView, item quota.ExportItem, now quota.Instant) quota.Hindrance {
	time.Sleep(h.pause)
	h.pause = 0
	return h.Destination.hindrance(export, item, now)
}

func TestANodeThatWasHeldUpPastATrysDeadlineDoesNotSendIt(t *testing.T) {
	for pause, givenUp := range map[time.Duration]uint64{tryWithin - time.Second: 0, tryWithin: 1} {
		t.Run(pause.String(), func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				s := w.newStore()
				s.start(&heldUp{w.toStripe(), pause})
				s.customers("acme")
				s.charge("acme", 1)
				s.drain(pause + soon)
				equal(t, "tries that were given up", s.export().Failures, givenUp)
				equal(t, "requests", w.stripe.Requests(), 1)
				equal(t, "billed", w.stripe.Total("acme"), 1)
			})
		})
	}
}

// Times are compared by the monotonic clock if both have a reading of it, and == tells whether one has.
func TestATrysDeadlineGoesByTheWallClock(t *testing.T) {
	deadline := tryDeadline(time.Now())
	equal(t, "the deadline without its monotonic reading", deadline.Round(0), deadline)
}

func TestAWarningEndsWithItsCauseOnANodeThatNoLongerSends(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		s := w.newStore()
		s.start(w.toStripe()).stop()
		s.customers("acme")
		before := s.own.LastEvent()
		s.charge("acme", 1)
		s.lose(before, before+1, &quota.Loss{})
		nodes := []*node{s.start(w.toStripe()), s.start(w.toStripe())}
		allWarn := func(text string, want bool) {
			t.Helper()
			time.Sleep(time.Minute)
			for _, n := range nodes {
				equal(t, "it warns that it "+text, strings.Contains(n.warnings(), text), want)
			}
		}
		allWarn("cannot read", true)
		s.lose(before, before+1, &quota.Loss{Accepted: true})
		allWarn("cannot read", false) // though only one of them has read on
		allWarn("cannot send safely", true)

		for _, n := range nodes {
			n.Configure(nil, true)
		}
		time.Sleep(time.Minute)
		s.do(quota.Done, &quota.ForgetExport{Name: StripeName})
		allWarn("cannot send safely", false)
	})
}

func TestOnlyNodesWithTheLatestOptionsSend(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		s := w.newStore()
		earlier, without := s.start(w.toStripe()), s.start()
		s.customers("acme")
		s.charge("acme", 1)
		s.drain(soon)
		s.start(w.toStripe(onlyOverage))
		s.charge("acme", 11)
		s.drain(soon)
		equal(t, "billed", w.stripe.Total("acme"), 1+2)
		contains(t, "the earlier node's warning", earlier.warnings(), "so this node does not send")
		equal(t, "the warnings of a node without the export", without.warnings(), "")
	})
}

func TestUsageWaitsForARemovedExportUntilItIsForgotten(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		s := w.newStore()
		n := s.start(w.toStripe())
		s.customers("acme")
		s.drain(soon)
		s.do(quota.Conflict, &quota.ForgetExport{Name: StripeName})
		n.Configure(nil, true)
		s.charge("acme", 1)
		time.Sleep(idleLag + time.Second)
		contains(t, "the warning", n.warnings(), "export forget stripe")
		n.Configure([]Destination{w.toStripe()}, true)
		s.drain(soon)

		n.Configure(nil, true)
		s.charge("acme", 2)
		time.Sleep(time.Second)
		s.do(quota.Done, &quota.ForgetExport{Name: StripeName})
		s.charge("acme", 4)
		n.Configure([]Destination{w.toStripe()}, true)
		time.Sleep(time.Second)
		s.charge("acme", 8)
		s.drain(soon)
		equal(t, "billed", w.stripe.Total("acme"), 1+8)
	})
}

func TestAReloadThatFailsLeavesTheExportsAsTheyWere(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		s := w.newStore()
		n := s.start()
		failReload := func(to, back []Destination) {
			n.Configure(to, false)
			time.Sleep(time.Second)
			n.Configure(back, true)
			time.Sleep(time.Second)
		}
		running := []Destination{w.toStripe()}
		failReload(running, nil)
		equal(t, "exports", len(n.Statuses()), 0)

		n.Configure(running, true)
		s.customers("acme")
		refund := s.charge("acme", 2)
		failReload([]Destination{w.toStripe(onlyOverage)}, running)
		failReload(nil, running)
		s.charge("acme", 1)
		s.do(quota.Done, refund)
		s.drain(soon)
		equal(t, "billed", w.stripe.Total("acme"), 1)
	})
}

func TestAfterARestoreNothingIsSentUntilItIsConfirmedAndNothingTwice(t *testing.T) {
	for name, c := range map[string]struct {
		age  time.Duration
		want []quota.Hindrance
	}{
		"within a day": {time.Hour, []quota.Hindrance{quota.FromBackup}},
		"later":        {2 * day, []quota.Hindrance{quota.InDoubt, quota.InDoubt, quota.FromBackup}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				s := w.newStore()
				old := s.start(w.toStripe())
				s.customers("acme")
				w.unreachable.Store(true)
				for _, scans := range []quota.Scans{1, 2} { // these are queued in the backup
					s.charge("acme", scans)
					time.Sleep(2 * time.Second)
				}
				s.charge("acme", 4) // and this one is unread
				restore := s.backUp()
				s.charge("acme", 8)
				w.unreachable.Store(false)
				s.drain(soon)
				old.stop()
				s.skip(c.age)

				s, n := restore(w.toStripe())
				s.charge("acme", 16)
				requests := w.stripe.Requests()
				time.Sleep(time.Minute)
				equal(t, "requests while paused", w.stripe.Requests(), requests)
				contains(t, "the warning", n.warnings(), "export resume stripe")
				s.do(quota.Done, &quota.ResumeExport{Name: StripeName})
				s.drain(soon)
				equal(t, "billed", w.stripe.Total("acme"), 31)
				s.wantListed(c.want...)
			})
		})
	}
}

func TestAnExportThatTheBackupLacksBeginsPausedAtItsEnd(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		s := w.newStore()
		s.customers("acme")
		s.charge("acme", 1)
		s, _ = s.backUp()(w.toStripe())
		s.charge("acme", 2)
		s.do(quota.Done, &quota.ResumeExport{Name: StripeName})
		s.drain(soon)
		equal(t, "billed", w.stripe.Total("acme"), 2)
		s.wantListed()
	})
}

func TestAClosingNodeReportsWhatItHasSent(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		s := w.newStore()
		n := s.start(w.toStripe())
		s.customers("acme")
		arriving := make(chan struct{}, 1)
		w.stripe.Misbehave(func(stripetest.Event) stripetest.Fault {
			arriving <- struct{}{}
			return stripetest.None
		})
		s.charge("acme", 1)
		<-arriving
		n.stop()
		s.drain(time.Second)
		equal(t, "the owner", s.export().Owner, 0)
	})
}
