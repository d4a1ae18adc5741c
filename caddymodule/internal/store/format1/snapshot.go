package format1

import (
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// Snapshot implements [quota.Migration].
func (migration) Snapshot(body []byte) (*quota.Image, error) {
	c := &cursor{rest: body}
	v := &quota.Image{Version: 1, RunTimes: map[quota.Route]time.Duration{}}
	number(c, &v.Seq)
	number(c, &v.Weight)
	number(c, &v.Now)
	number(c, &v.Elapsed)
	number(c, &v.LeaseTime)
	number(c, &v.NextSweep)
	number(c, &v.History)
	v.Nodes = list(c, node)
	v.Maintenance = c.flag()
	number(c, &v.PinnedUntil)
	number(c, &v.RestoreEpoch)
	v.RestoreData = c.bytes()

	number(c, &v.Epoch)
	number(c, &v.Serial)
	v.Accounts = list(c, account)
	v.EndedJobs = list(c, job)
	v.Tickets = list(c, ticket)
	v.Runnable = list(c, requestID)
	c.each(func() {
		var route quota.Route
		var took time.Duration
		text(c, &route)
		number(c, &took)
		v.RunTimes[route] = took
	})
	v.Deliveries = list(c, delivery)
	number(c, &v.LastEvent)
	v.Pending = list(c, event)
	return v, c.finish()
}

func requestID(c *cursor) (v quota.RequestID) {
	id(c, &v)
	return v
}

func node(c *cursor) quota.NodeState {
	v := quota.NodeState{Reads: 1}
	number(c, &v.ID)
	number(c, &v.Nonce)
	number(c, &v.Batch)
	v.Results = list(c, result)
	number(c, &v.Seen)
	v.Lapsed = c.flag()
	return v
}

func result(c *cursor) (v quota.Result) {
	number(c, &v.Outcome)
	number(c, &v.Would)
	number(c, &v.At)
	number(c, &v.Window.Limit)
	number(c, &v.Window.Remaining)
	number(c, &v.Window.ResetIn)
	number(c, &v.Window.RetryIn)
	number(c, &v.Usage.Month)
	v.Usage.Trial = c.flag()
	number(c, &v.Usage.Included)
	number(c, &v.Usage.Limit)
	number(c, &v.Usage.Used)
	number(c, &v.Usage.Held)
	v.Charge = charge(c)
	id(c, &v.Job)
	number(c, &v.Attempt)
	return v
}

func account(c *cursor) (v quota.AccountState) {
	text(c, &v.ID)
	text(c, &v.Plan)
	v.Books = list(c, book)
	v.Windows[quota.Requests] = window(c)
	v.Windows[quota.Polls] = window(c)
	return v
}

// window stores each stamp as its difference from the one before.
func window(c *cursor) (v quota.WindowState) {
	number(c, &v.Left)
	number(c, &v.Span)
	last := quota.Stamp{Through: v.Left}
	c.each(func() {
		var step quota.Stamp
		number(c, &step.At)
		number(c, &step.Through)
		last = quota.Stamp{At: last.At + step.At, Through: last.Through + step.Through}
		v.Stamps = append(v.Stamps, last)
	})
	return v
}

func book(c *cursor) (v quota.Book) {
	number(c, &v.Month)
	v.Trial = c.flag()
	text(c, &v.Plan)
	number(c, &v.Included)
	number(c, &v.Used)
	number(c, &v.Overage)
	number(c, &v.Imported)
	number(c, &v.Refunded)
	number(c, &v.Granted)
	number(c, &v.Held)
	v.Days = list(c, day)
	v.Fired = list(c, func(c *cursor) quota.Firing { return quota.Firing{Threshold: threshold(c)} })
	c.each(func() {
		request := requestID(c)
		var refund quota.Refunded
		number(c, &refund.At)
		text(c, &refund.Reason)
		if v.Refunds == nil {
			v.Refunds = map[quota.RequestID]quota.Refunded{}
		}
		v.Refunds[request] = refund
	})
	return v
}

func day(c *cursor) (v quota.DayUsage) {
	number(c, &v.Day)
	number(c, &v.Scans)
	return v
}

func ticket(c *cursor) (v quota.TicketState) {
	text(c, &v.AccountID)
	id(c, &v.ID)
	number(c, &v.Serial)
	number(c, &v.Turn)
	number(c, &v.Owner)
	v.Terms = terms(c)
	number(c, &v.Stage)
	number(c, &v.Reserve)
	number(c, &v.Held)
	number(c, &v.Admitted)
	v.Shadow = c.flag()
	text(c, &v.ClientID)
	number(c, &v.Since)
	isJob := c.flag()
	if isJob {
		v.Job = new(job(c))
	}
	return v
}

func job(c *cursor) (v quota.Job) {
	id(c, &v.ID)
	text(c, &v.Account)
	text(c, &v.Route)
	text(c, &v.Path)
	text(c, &v.Callback)
	number(c, &v.Status)
	number(c, &v.Attempt)
	number(c, &v.Created)
	number(c, &v.Ended)
	number(c, &v.Scans)
	text(c, &v.Reason)
	v.HasResult = c.flag()
	id(c, &v.Key)
	number(c, &v.KeyUntil)
	number(c, &v.Expires)
	number(c, &v.Size)
	v.Repeated = c.flag()
	return v
}

func delivery(c *cursor) (v quota.Delivery) {
	number(c, &v.ID)
	number(c, &v.Kind)
	text(c, &v.Account)
	id(c, &v.Job)
	v.Alert = event(c)
	number(c, &v.Attempts)
	number(c, &v.Due)
	return v
}

func event(c *cursor) (v quota.Event) {
	number(c, &v.Epoch)
	number(c, &v.Number)
	number(c, &v.Kind)
	number(c, &v.At)
	text(c, &v.Account)
	text(c, &v.Plan)
	number(c, &v.Month)
	v.Trial = c.flag()
	number(c, &v.Scans)
	number(c, &v.Overage)
	number(c, &v.Granted)
	number(c, &v.Used)
	number(c, &v.Included)
	id(c, &v.Request)
	text(c, &v.ClientID)
	number(c, &v.Admitted)
	text(c, &v.Reason)
	v.Threshold = threshold(c)
	return v
}
