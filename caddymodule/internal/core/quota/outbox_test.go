package quota_test

import (
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func (r *rig) due(ahead time.Duration) []quota.Delivery {
	return r.state.Due(ahead, 10, func(*quota.Delivery) bool { return true })
}

func (n *node) postCallback() quota.DeliveryID {
	admit := n.submission(monthly(10), 0)
	admit.Job.Callback = "https://hooks.example/done"
	n.must(quota.Charged, n.claim(n.accept(admit).Job))
	d := n.due(0)[0]
	equal(n.t, "the delivery is the job's", d.Kind == quota.JobCallback && d.Job == admit.Request, true)
	return d.ID
}

func TestAWebhookIsRetriedAtGrowingIntervalsAndGivenUpWhileItsJobIsKept(t *testing.T) {
	r, n := oneNode(t)
	id := n.postCallback()
	var last, total time.Duration
	for attempt := 1; attempt < quota.MaxDispatches; attempt++ {
		n.must(quota.Done, &quota.Dispatch{Delivery: id, Attempt: attempt})
		n.must(quota.Done, &quota.Dispatched{Delivery: id, Attempt: attempt, Retry: true})
		var wait time.Duration
		for len(r.due(wait)) == 0 && wait < day {
			wait += time.Second
		}
		equal(t, "the wait grows", wait > last, true)
		r.pass(wait - 1)
		n.must(quota.Gone, &quota.Dispatch{Delivery: id, Attempt: attempt + 1})
		r.pass(1)
		last, total = wait, total+wait
	}
	n.must(quota.Done, &quota.Dispatch{Delivery: id, Attempt: quota.MaxDispatches})
	equal(t, "deliveries", r.state.Totals().Deliveries, 0)
	equal(t, "within the job's life", total < quota.JobRetention, true)
}

func TestOneNodeWinsEachAttemptAndAnotherFollowsASilentOne(t *testing.T) {
	r, n := oneNode(t)
	other, id := r.open(), n.postCallback()
	n.must(quota.Done, &quota.Dispatch{Delivery: id, Attempt: 1})
	other.must(quota.Gone, &quota.Dispatch{Delivery: id, Attempt: 1})
	other.must(quota.Gone, &quota.Dispatch{Delivery: id, Attempt: 2})
	r.pass(15 * time.Second)
	other.must(quota.Done, &quota.Dispatch{Delivery: id, Attempt: 2})
	n.must(quota.Done, &quota.Dispatched{Delivery: id, Attempt: 1, Retry: true})
	equal(t, "due after a stale report", len(r.due(14*time.Second)), 0)
	other.must(quota.Done, &quota.Dispatched{Delivery: id, Attempt: 2})
	equal(t, "deliveries", r.state.Totals().Deliveries, 0)
}

func TestAnAlertIsPostedToEachWhoAskedForIt(t *testing.T) {
	r, n := oneNode(t)
	n.charge(&quota.Terms{Included: 1, Alerts: []quota.Threshold{{Value: 1}}, NotifyOperator: true, NotifyCustomer: true}, 1)
	alerts := map[quota.DeliveryKind]quota.Event{}
	for _, d := range r.due(0) {
		alerts[d.Kind] = d.Alert
	}
	equal(t, "the operator's", alerts[quota.AlertToOperator], r.events(quota.EventAlert)[0])
	equal(t, "the customer's", alerts[quota.AlertToCustomer], r.events(quota.EventAlert)[0])
}
