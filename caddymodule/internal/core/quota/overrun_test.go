package quota_test

import (
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func (n *node) overrun(terms *quota.Terms) {
	n.t.Helper()
	n.must(quota.Insufficient, &quota.Settle{Request: n.admit(quota.Admitted, terms), Cost: 50})
}

func TestAfterThreeOverrunsAKeyGetsOneTryAMinute(t *testing.T) {
	r, n := oneNode(t)
	terms := monthly(2)
	n.overrun(terms)
	n.fail(n.admit(quota.Admitted, terms)) // a free failure does not end the row
	n.overrun(terms)
	n.overrun(terms)
	r.pass(time.Minute - 1)
	equal(t, "wait", n.must(quota.Paused, r.request(terms)).RetryIn, 1)
	otherKey := r.request(terms)
	otherKey.KeyID = "key_2"
	n.must(quota.Admitted, otherKey)
	r.pass(1)
	try := n.admit(quota.Admitted, terms)
	n.admit(quota.Paused, terms)
	n.fail(try)
	n.admit(quota.Paused, terms)
}

func TestAPauseEndsWithAChargeOrWithMoreScans(t *testing.T) {
	terms := monthly(3)
	var earlier *quota.Refund
	for name, lift := range map[string]func(*node) *quota.Terms{
		"a charge": func(n *node) *quota.Terms { n.pass(time.Minute); n.charge(terms, 1); return terms },
		"a grant": func(n *node) *quota.Terms {
			n.must(quota.Done, &quota.Grant{Account: acme, Terms: terms, Scans: 1})
			return terms
		},
		"a larger plan": func(*node) *quota.Terms { return monthly(4) },
		"a refund":      func(n *node) *quota.Terms { n.must(quota.Done, earlier); return terms },
		"a new month":   func(n *node) *quota.Terms { n.pass(2 * time.Minute); return terms },
	} {
		t.Run(name, func(t *testing.T) {
			n := newRig(t, "2026-03-31T23:58:00Z").open()
			earlier = n.charge(terms, 1)
			for range quota.MaxOverruns {
				n.overrun(terms)
			}
			after := lift(n)
			for range quota.MaxOverruns {
				n.overrun(after)
			}
			n.admit(quota.Paused, after)
		})
	}
}

func TestThoseWhoWaitForTheLastScanArePausedToo(t *testing.T) {
	r, n := oneNode(t)
	ids := []quota.RequestID{n.admit(quota.Admitted, monthly(1))}
	for range 199 {
		ids = append(ids, n.admit(quota.Waiting, monthly(1)))
	}
	for _, id := range ids[:quota.MaxOverruns] {
		n.must(quota.Insufficient, &quota.Settle{Request: id, Cost: 50})
	}
	for _, id := range ids[quota.MaxOverruns:] {
		r.wantNotices(id, quota.Paused)
	}
}
