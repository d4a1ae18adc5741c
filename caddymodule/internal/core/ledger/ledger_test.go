package ledger

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func TestCallersOnThreeNodesAreChargedExactlyTheLimit(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		nodes, limited := []*node{s.join(), s.join(), s.join()}, &quota.Terms{Included: 100}
		delivered := make(chan struct{}, 1000)
		var callers sync.WaitGroup
		for i := range 1000 {
			callers.Go(func() {
				n, admit := nodes[i%3], newAdmit(limited)
				call := n.Submit(admit, Options{Within: AdmitWithin})
				for call.Result().Outcome.Pending() {
					call = call.Next()
				}
				if call.Result().Outcome != quota.Admitted {
					return
				}
				time.Sleep(time.Second)
				if i%4 == 0 {
					n.Submit(&quota.Release{Request: admit.Request, Reason: quota.ReasonNotSuccess}, Options{})
				} else if result, _ := n.Do(&quota.Settle{Request: admit.Request, Cost: 1}, SettleWithin); result.Outcome == quota.Charged {
					delivered <- struct{}{}
				}
			})
		}
		callers.Wait()
		equal(t, "delivered", len(delivered), 100)
		for _, n := range nodes {
			n.wantUsed(100)
		}
	})
}

func TestANodeThatStartsInAnOutageRecoversByItself(t *testing.T) {
	withStore(t, func(_ *testing.T, s *store) {
		s.used()
		n := s.start(func(l *link) { l.down = true })
		n.wantRefusal(errDown.Error())
		n.reconnect()
		n.wantUsed(50)
	})
}

func TestAnOutageLosesNoChargeAndDoublesNone(t *testing.T) {
	for name, fault := range map[string]func(*link, bool){
		"nothing passes":        func(l *link, on bool) { l.down = on },
		"no append passes":      func(l *link, on bool) { l.noAppends = on },
		"only the appends pass": func(l *link, on bool) { l.noEchoes, l.noReads = on, on },
	} {
		for length, want := range map[time.Duration]quota.Outcome{9 * time.Second: quota.Charged, time.Minute: quota.Unknown} {
			t.Run(name+" for "+length.String(), func(t *testing.T) {
				withStore(t, func(t *testing.T, s *store) {
					n := s.join()
					n.charge(2)
					sent, queued := n.admit(), n.admit()
					s.change(func() { fault(n.link, true) })
					calls := []*Call{n.Submit(sent, Options{Within: SettleWithin}), n.Submit(queued, Options{Within: SettleWithin})}
					begun := time.Now()
					equal(t, "a new request", n.Submit(newAdmit(terms), Options{Within: AdmitWithin}).Result().Outcome, quota.Unknown)
					equal(t, "it is answered within 4 s", time.Since(begun) < 4*time.Second, true)
					time.Sleep(length - time.Since(begun))
					equal(t, "the cause is named", strings.Contains(n.readiness(), errDown.Error()), true)

					s.change(func() { fault(n.link, false) })
					var delivered quota.Scans
					for _, call := range calls {
						equal(t, "a success in flight", call.Result().Outcome, want)
						if want == quota.Charged {
							delivered++
						}
					}
					n.wantUsed(2 + delivered)
					s.join().wantUsed(2 + delivered)
				})
			})
		}
	}
}

func TestAWaitingRequestIsGivenUpAndReleasedWhenTheLogStaysSilent(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		n, single := s.join(), &quota.Terms{Included: quota.Unlimited, Concurrency: 1, Queue: 1}
		running := newAdmit(single)
		n.must(quota.Admitted, running)
		next := n.Submit(newAdmit(single), Options{}).Next()
		n.disconnect()
		time.Sleep(giveUpAfter + time.Second)
		equal(t, "outcome", outcomeOf(next), "unknown")
		n.reconnect()
		n.must(quota.Charged, &quota.Settle{Request: running.Request, Cost: 1})
		n.wantUsed(1)
	})
}

func TestAFloodOnAFullWindowWritesNothingAndARetryPasses(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		n, admit := s.join(), &quota.Admit{Account: "acme", Terms: &quota.Terms{Rate: quota.Rate{Limit: 1, Per: time.Minute}}}
		n.must(quota.Admitted, admit)
		before := s.copy().last
		for range 590 {
			time.Sleep(100 * time.Millisecond)
			n.must(quota.RateLimited, admit)
		}
		equal(t, "the log's last entry", s.copy().last, before)
		time.Sleep(time.Second)
		n.must(quota.Admitted, admit)
	})
}

func TestCloseSendsWhatIsOwedAndEndsWhatIsHeld(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		n, other := s.join(), s.join()
		n.admit()
		withheld := n.admit()
		s.change(func() { n.link.noEchoes, n.link.noReads = true, true })
		equal(t, "outcome", n.Submit(withheld, Options{Within: time.Second}).Result().Outcome, quota.Unknown)
		equal(t, "charged meanwhile", other.usage().Used, 1)
		time.AfterFunc(5*time.Second, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			n.link.noEchoes, n.link.noReads = false, false
		})
		n.close()
		other.wantUsed(0)
		equal(t, "nodes", other.Status().Totals.Nodes, 1)
	})
}

func TestCloseGivesUpOnALogThatIsGoneAndAnswersEveryCall(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		n, other := s.join(), s.join()
		settle := n.admit()
		s.change(func() { n.link.noAppends = true })
		call, begun := n.Submit(settle, Options{}), time.Now()
		n.close()
		equal(t, "it took about the time to settle", time.Since(begun).Round(time.Second), SettleWithin)
		equal(t, "the open call", outcomeOf(call), "unknown")
		equal(t, "a later call", outcomeOf(n.Submit(settle, Options{})), "unknown")
		equal(t, "readiness", n.readiness(), "the node has left the log")
		time.Sleep(30*time.Second - SettleWithin)
		other.wantUsed(0)
	})
}
