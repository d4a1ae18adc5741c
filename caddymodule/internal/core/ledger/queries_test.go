package ledger

import (
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func TestTheLongestWaitGrowsBetweenEntries(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		n := s.join()
		for _, outcome := range []quota.Outcome{quota.Admitted, quota.Queued} {
			admit := newAdmit(&quota.Terms{Included: 10})
			admit.Capacity = &quota.Capacity{Name: "ocr", Places: 1, Queue: 1}
			n.must(outcome, admit)
			time.Sleep(time.Second)
		}
		equal(t, "the longest wait", n.Capacities()[0].LongestWait.Round(100*time.Millisecond), time.Second)
	})
}

func TestAnAnnouncementReturnsOnlyOnceItsPagesAreDropped(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		n := s.join()
		var dropped atomic.Bool
		n.mu.Lock()
		n.config.Changed = func([]quota.Page) {
			for range 1000 { // so that a caller which is woken too early gets ahead
				runtime.Gosched()
			}
			dropped.Store(true)
		}
		n.mu.Unlock()
		equal(t, "the error", n.Announce([]quota.PageRevision{{Page: 1, Revision: 1}}), nil)
		equal(t, "dropped", dropped.Load(), true)
	})
}

func TestEveryKeptAnswerIsListedOnceWhileMoreAreAdded(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		n := s.join()
		keep := func() quota.AnswerID {
			admit := newAdmit(&quota.Terms{Included: quota.Unlimited})
			admit.Retry = &quota.Retry{Key: quota.Digest(admit.Request), For: time.Hour}
			n.Submit(admit, Options{})
			n.Submit(&quota.Settle{Request: admit.Request, Cost: 1, AnswerSize: 5}, Options{})
			return quota.AnswerID{Digest: admit.Retry.Key, Request: admit.Request}
		}
		var earlier []quota.AnswerID
		for range 500 {
			earlier = append(earlier, keep())
		}
		n.must(quota.Done, &quota.Announce{})
		for range 2000 { // these are applied during the listing, or around it
			keep()
		}
		listed := map[quota.AnswerID]int{}
		for _, id := range n.KeptAnswers() {
			listed[id]++
		}
		for _, id := range earlier {
			equal(t, "times listed", listed[id], 1)
		}
	})
}
