package sim

import (
	"fmt"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// alertPercent is the one threshold of every plan.
const alertPercent = 80

// account is a customer, whom the operator moves between a few plans.
type account struct {
	id    quota.AccountID
	plans []*quota.Terms
	terms *quota.Terms // its present ones
	// Until rolloutEnds some nodes still go by the former terms.
	former      *quota.Terms
	rolloutEnds time.Duration
}

func newAccount(w *world, number int) *account {
	a := &account{id: quota.AccountID(fmt.Sprint("account-", number))}
	configured := plan.Set{}
	for i := range pick(w, 1, 2, 3) {
		terms := &quota.Terms{
			Plan:     quota.PlanName(fmt.Sprint("plan-", i)),
			Rate:     quota.Rate{Limit: pick[int64](w, 0, 3, 10, 30), Per: pick(w, 2*time.Second, 10*time.Second)},
			Included: pick(w, quota.Unlimited, 5, 20, 40, 60, 200), Overage: pick[quota.Scans](w, 0, 3, 30), Once: w.chance(0.2),
			Concurrency: pick(w, 0, 2, 5), Queue: pick(w, 0, 3, 10),
			Alerts: []quota.Threshold{{Value: alertPercent, Percent: true}},
		}
		a.plans = append(a.plans, terms)
		configured[terms.Plan] = plan.Plan{Terms: terms}
	}
	// The plans are those of one configuration, or of several that know nothing of each other.
	if w.chance(0.5) {
		configured.LinkWindows()
	}
	a.terms = a.plans[0]
	return a
}

// termsOnSomeNode are the terms that a request arriving now is sent with.
func (a *account) termsOnSomeNode(w *world) *quota.Terms {
	if w.now < a.rolloutEnds {
		return pick(w, a.terms, a.former)
	}
	return a.terms
}

// operate has some node send a command, as an operator's does.
func (w *world) operate(command quota.Command) {
	n := pick(w, w.nodes...)
	n.after(0, func() { n.submit(command, ledger.AdmitWithin) })
}

func (w *world) grant() {
	a := pick(w, w.accounts...)
	w.operate(&quota.Grant{Account: a.id, Terms: a.terms, Scans: 5})
}

// changePlan moves an account to another plan, at once or one node after the other.
func (w *world) changePlan() {
	a := pick(w, w.accounts...)
	a.former, a.terms = a.terms, pick(w, a.plans...)
	a.rolloutEnds = w.now + pick(w, 0, 0, 15*time.Second)
	w.note("operator: plan", a.id, *a.terms)
	w.operate(&quota.Raise{Account: a.id, Terms: a.terms})
}

// suspend suspends an account for a moment, which cancels its jobs.
func (w *world) suspend() {
	w.operate(&quota.CancelJobs{Account: pick(w, w.accounts...).id})
}
