package ledger

import (
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func TestAnOutageIsHopelessFifteenSecondsAfterItsTrueStart(t *testing.T) {
	for name, fail := range map[string]func(*node){
		"the connection is lost": (*node).disconnect,
		"the log takes no entries": func(n *node) {
			n.link.change(func() { n.link.noAppends = true })
			n.Submit(newAdmit(terms), Options{Within: time.Second})
		},
	} {
		t.Run(name, func(t *testing.T) {
			withStore(t, func(t *testing.T, s *store) {
				n := s.join()
				outage, failed := n.Outage(), time.Now()
				equal(t, "it has begun while the node is ready", outage.HasBegun(), false)
				fail(n)
				<-outage.Begun()
				<-outage.Hopeless()
				equal(t, "the wait", time.Since(failed).Round(time.Second), OutageWait)

				n.link.change(func() { n.link.down, n.link.noAppends = false, false })
				n.wantUsed(0)
				equal(t, "the next has begun", n.Outage().HasBegun(), false)
			})
		})
	}
}

func TestShortOutagesDoNotAddUp(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		n := s.join()
		for range 3 {
			n.disconnect()
			time.Sleep(OutageWait - 2*time.Second)
			equal(t, "it is hopeless", n.Outage().IsHopeless(), false)
			n.reconnect()
			n.wantReady()
			time.Sleep(stepEvery)
		}
	})
}

func TestALostLogIsNotWaitedFor(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		n := s.join()
		n.charge(1)
		outage, lost := n.Outage(), time.Now()
		s.change(func() { s.contents = emptyContents() })
		<-outage.Hopeless()
		equal(t, "it is hopeless within three syncs", time.Since(lost) <= 3*syncEvery, true)
	})
}

func TestAnAdmissionThatIsTakenBackHoldsNothing(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		n := s.join()
		answered := n.Submit(newAdmit(terms), Options{})
		equal(t, "the outcome", answered.Result().Outcome, quota.Admitted)
		n.link.change(func() { n.link.noAppends = true })
		sent := n.Submit(newAdmit(terms), Options{})
		time.Sleep(stepEvery)
		queued := n.Submit(newAdmit(terms), Options{})
		for _, call := range []*Call{answered, sent, queued} {
			n.TakeBack(call)
			equal(t, "the call is done", call.IsDone(), true)
		}
		n.link.change(func() { n.link.noAppends = false })
		n.must(quota.Done, &quota.Announce{}) // the batch that was sent lands first, and is undone after this one
		n.wantUsed(0)
	})
}
