package quota

import "time"

// This file states how the parts of the state lie in a snapshot.

func (inc *incarnation) code(c *coder) {
	number(c, &inc.id)
	number(c, &inc.nonce)
	number(c, &inc.batch)
	list(c, &inc.results, (*Result).code)
	number(c, &inc.seen)
	flag(c, &inc.lapsed)
}

func (r *Result) code(c *coder) {
	number(c, &r.Outcome)
	number(c, &r.Would)
	number(c, &r.At)
	number(c, &r.Window.Limit)
	number(c, &r.Window.Remaining)
	number(c, &r.Window.ResetIn)
	number(c, &r.Window.RetryIn)
	number(c, &r.Usage.Month)
	flag(c, &r.Usage.Trial)
	number(c, &r.Usage.Included)
	number(c, &r.Usage.Limit)
	number(c, &r.Usage.Used)
	number(c, &r.Usage.Held)
	r.Charge.code(c)
	fixed(c, &r.Job)
	number(c, &r.Attempt)
}

func (a *account) code(c *coder) {
	text(c, &a.id)
	text(c, &a.plan)
	list(c, &a.books, (*Book).code)
	for i := range a.windows {
		a.windows[i].code(c)
	}
}

func (w *window) code(c *coder) {
	number(c, &w.left)
	number(c, &w.span)
	last := stamp{through: w.left}
	list(c, &w.stamps, func(s *stamp, c *coder) {
		gap, count := s.at-last.at, s.through-last.through
		bounded(c, &gap, time.Duration(1<<62))
		bounded(c, &count, 1<<62)
		if last = (stamp{at: last.at + gap, through: last.through + count}); c.reading {
			*s = last
		}
	})
}

func (b *Book) code(c *coder) {
	number(c, &b.Month)
	flag(c, &b.Trial)
	text(c, &b.Plan)
	number(c, &b.Included)
	number(c, &b.Used)
	number(c, &b.Overage)
	number(c, &b.Imported)
	number(c, &b.Refunded)
	number(c, &b.Granted)
	number(c, &b.Held)
	list(c, &b.Days, func(d *DayUsage, c *coder) {
		bounded(c, &d.Day, 31)
		number(c, &d.Scans)
	})
	list(c, &b.fired, (*Threshold).code)
	table(c, &b.refunds, compareIDs, func(id *RequestID, refund *Refunded) {
		fixed(c, id)
		number(c, &refund.At)
		text(c, &refund.Reason)
	})
}

func (t *ticket) code(c *coder) {
	fixed(c, &t.id)
	number(c, &t.serial)
	number(c, &t.turn)
	number(c, &t.owner)
	c.sharedTerms(&t.terms)
	number(c, &t.stage)
	number(c, &t.reserve)
	number(c, &t.held)
	number(c, &t.admitted)
	flag(c, &t.shadow)
	text(c, &t.clientID)
	number(c, &t.since)
}

func (j *Job) code(c *coder) {
	fixed(c, &j.ID)
	text(c, &j.Account)
	text(c, &j.Route)
	text(c, &j.Path)
	text(c, &j.Callback)
	bounded(c, &j.Status, JobCancelled)
	number(c, &j.Attempt)
	number(c, &j.Created)
	number(c, &j.Ended)
	number(c, &j.Scans)
	text(c, &j.Reason)
	flag(c, &j.HasResult)
	fixed(c, &j.key)
	number(c, &j.keyUntil)
	number(c, &j.expires)
	number(c, &j.size)
	flag(c, &j.repeated)
}

func (d *Delivery) code(c *coder) {
	number(c, &d.ID)
	number(c, &d.Kind)
	text(c, &d.Account)
	fixed(c, &d.Job)
	d.Alert.code(c)
	number(c, &d.Attempts)
	number(c, &d.due)
}

func (e *Event) code(c *coder) {
	number(c, &e.Epoch)
	number(c, &e.Number)
	bounded(c, &e.Kind, EventAlert)
	number(c, &e.At)
	text(c, &e.Account)
	text(c, &e.Plan)
	number(c, &e.Month)
	flag(c, &e.Trial)
	number(c, &e.Scans)
	number(c, &e.Overage)
	number(c, &e.Granted)
	number(c, &e.Used)
	number(c, &e.Included)
	fixed(c, &e.Request)
	text(c, &e.ClientID)
	number(c, &e.Admitted)
	text(c, &e.Reason)
	e.Threshold.code(c)
}
