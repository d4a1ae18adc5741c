package cluster

import (
	"math"
	"net/http"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
)

// counter is one limit of one account: its window, or its scans.
type counter struct {
	limit, count int64
	// unseen is how many requests may have been counted, or yet be, at a place that no client learnt.
	unseen int64
}

// step is what one request did to a counter. It reports whether that was possible.
type step func(counter) (counter, bool)

// took is a request that was counted as the nth.
func took(n int64) step {
	return func(c counter) (counter, bool) {
		skipped := n - 1 - c.count
		return counter{c.limit, n, c.unseen - skipped}, n <= c.limit && skipped >= 0 && skipped <= c.unseen
	}
}

// gaveBack is a refund that left n.
func gaveBack(n int64) step {
	return func(c counter) (counter, bool) { return counter{c.limit, n, c.unseen}, n == c.count-1 }
}

func foundFull(c counter) (counter, bool) {
	skipped := c.limit - c.count
	return counter{c.limit, c.limit, c.unseen - skipped}, skipped <= c.unseen
}

func mayHaveTaken(c counter) (counter, bool) { return counter{c.limit, c.count, c.unseen + 1}, true }

// history is the operations on one counter.
type history []porcupine.Operation

func (h *history) add(s step, from, to int64) {
	*h = append(*h, porcupine.Operation{Input: s, Call: from, Return: to})
}

func (h history) check(limit int64) porcupine.CheckResult {
	return porcupine.CheckOperationsTimeout(porcupine.Model{
		Init: func() any { return counter{limit: limit} },
		Step: func(state, input, _ any) (bool, any) {
			next, possible := input.(step)(state.(counter))
			return possible, next
		},
	}, h, patience)
}

// checkLinearizable finds, for each tight account, one order of its requests
// that explains every answer and agrees with the order in which clients saw them.
func (a *audit) checkLinearizable() {
	type histories struct{ window, scans history }
	accounts, origin := map[string]*histories{}, time.Now()
	for _, r := range a.records {
		if r.plan == "" {
			continue
		}
		if accounts[r.account] == nil {
			accounts[r.account] = &histories{}
		}
		h, sent, answered := accounts[r.account], int64(r.sent.Sub(origin)), int64(r.answered.Sub(origin))
		switch {
		case r.code == "rate_limited":
			h.window.add(foundFull, sent, answered)
		case r.slot != 0:
			h.window.add(took(r.slot), sent, answered)
		default:
			h.window.add(mayHaveTaken, sent, sent)
		}
		switch {
		case r.code == "quota_exhausted":
			h.scans.add(foundFull, sent, answered)
		case r.delivered && r.status == http.StatusOK:
			h.scans.add(took(r.used), sent, answered)
		case a.charged(r):
			h.scans.add(took(a.ends[r.id].data.Used), sent, math.MaxInt64)
		}
		if refund := a.refunds[r.id]; refund != nil {
			h.scans.add(gaveBack(refund.data.Used), sent, math.MaxInt64)
		}
	}
	operations := 0
	for account, h := range accounts {
		operations += len(h.window) + len(h.scans)
		if window, scans := h.window.check(tightRate), h.scans.check(tightScans); window != porcupine.Ok || scans != porcupine.Ok {
			a.t.Errorf("account %s is not linearizable: window %v, scans %v", account, window, scans)
		}
	}
	a.t.Logf("porcupine: %d operations on %d accounts", operations, len(accounts))
}

func TestTheModelRejectsWhatALimiterMustNotDo(t *testing.T) {
	for name, test := range map[string]struct {
		steps []step // one after the other, under a limit of 2
		want  porcupine.CheckResult
	}{
		"an exact count":                   {[]step{took(1), took(2), foundFull, gaveBack(1), took(2)}, porcupine.Ok},
		"a count with a lost answer":       {[]step{mayHaveTaken, took(2), foundFull}, porcupine.Ok},
		"a place given twice":              {[]step{took(1), took(1)}, porcupine.Illegal},
		"a count that goes back":           {[]step{mayHaveTaken, took(2), took(1)}, porcupine.Illegal},
		"a refusal with room":              {[]step{took(1), foundFull}, porcupine.Illegal},
		"a place taken before its request": {[]step{took(2), mayHaveTaken}, porcupine.Illegal},
		"one past the limit":               {[]step{took(1), took(2), took(3)}, porcupine.Illegal},
	} {
		var h history
		for i, s := range test.steps {
			h.add(s, int64(2*i), int64(2*i+1))
		}
		if got := h.check(2); got != test.want {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}
