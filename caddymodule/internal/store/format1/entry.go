package format1

import "github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"

// Entry implements [quota.Migration].
func (migration) Entry(body []byte) (quota.Entry, error) {
	c := &cursor{rest: body}
	entry := quota.Entry{Reads: 1}
	number(c, &entry.Open)
	entry.Sole = c.flag()
	number(c, &entry.Incarnation)
	number(c, &entry.Batch)
	entry.Commands = list(c, func(c *cursor) quota.Command { return commands[c.index(len(commands)-1)](c) })
	return entry, c.finish()
}

// commands reads each kind of command. Its index is the kind's stored number.
var commands = [...]func(*cursor) quota.Command{
	command(admit),
	command(func(c *cursor, v *quota.Settle) {
		id(c, &v.Request)
		number(c, &v.Cost)
	}),
	command(func(c *cursor, v *quota.Release) {
		id(c, &v.Request)
		text(c, &v.Reason)
	}),
	command(func(c *cursor, v *quota.Published) { number(c, &v.Through) }),
	command(func(c *cursor, v *quota.Announce) { v.Pages = list(c, page) }),
	command(func(*cursor, *quota.Close) {}),
	command(func(c *cursor, v *quota.Refund) {
		id(c, &v.Request)
		v.Charge = charge(c)
		text(c, &v.Reason)
	}),
	command(func(c *cursor, v *quota.Grant) {
		text(c, &v.Account)
		v.Terms = terms(c)
		number(c, &v.Scans)
		text(c, &v.Reason)
	}),
	command(func(c *cursor, v *quota.Import) {
		text(c, &v.Account)
		v.Terms = terms(c)
		number(c, &v.Scans)
	}),
	command(func(c *cursor, v *quota.SetMaintenance) { v.On = c.flag() }),
	command(func(c *cursor, v *quota.Accept) { id(c, &v.Job) }),
	command(func(c *cursor, v *quota.Withdraw) {
		id(c, &v.Job)
		v.Charge = charge(c)
	}),
	command(func(c *cursor, v *quota.Claim) { id(c, &v.Job) }),
	command(func(c *cursor, v *quota.Finish) {
		id(c, &v.Job)
		number(c, &v.Attempt)
		text(c, &v.Reason)
		number(c, &v.Cost)
		v.HasResult = c.flag()
		number(c, &v.ResultSize)
	}),
	command(func(c *cursor, v *quota.Cancel) {
		text(c, &v.Account)
		id(c, &v.Job)
	}),
	command(func(c *cursor, v *quota.Dispatch) {
		number(c, &v.Delivery)
		number(c, &v.Attempt)
	}),
	command(func(c *cursor, v *quota.Dispatched) {
		number(c, &v.Delivery)
		number(c, &v.Attempt)
		v.Retry = c.flag()
	}),
	command(func(c *cursor, v *quota.Pin) { number(c, &v.For) }),
	command(func(c *cursor, v *quota.Restore) {
		number(c, &v.Step)
		number(c, &v.Epoch)
		v.Data = c.bytes()
	}),
}

// command turns a function that fills one kind of command into one that returns it.
func command[T any, Pointer interface {
	*T
	quota.Command
}](fill func(*cursor, Pointer)) func(*cursor) quota.Command {
	return func(c *cursor) quota.Command {
		v := Pointer(new(T))
		fill(c, v)
		return v
	}
}

func admit(c *cursor, v *quota.Admit) {
	id(c, &v.Request)
	text(c, &v.Account)
	v.Terms = terms(c)
	number(c, &v.Lane)
	number(c, &v.Reserve)
	v.Shadow = c.flag()
	text(c, &v.ClientID)
	hasKey := c.flag()
	if hasKey {
		id(c, &v.Key)
	}
	isJob := c.flag()
	if isJob {
		v.Job = new(submission(c))
	}
}

func submission(c *cursor) (v quota.Submission) {
	text(c, &v.Route)
	text(c, &v.Path)
	text(c, &v.Callback)
	number(c, &v.Size)
	number(c, &v.MaxKept)
	number(c, &v.MaxBytes)
	return v
}

// terms are an index into those read before. The first index that is not taken is followed by new terms.
func terms(c *cursor) *quota.Terms {
	index := c.index(len(c.terms))
	if index < len(c.terms) {
		return c.terms[index]
	}
	v := new(quota.Terms)
	text(c, &v.Plan)
	v.Rate = rate(c)
	v.PollRate = rate(c)
	number(c, &v.Included)
	number(c, &v.Overage)
	v.Once = c.flag()
	number(c, &v.Concurrency)
	number(c, &v.Queue)
	v.Alerts = list(c, threshold)
	v.OwnAlerts = list(c, threshold)
	v.NotifyOperator = c.flag()
	v.NotifyCustomer = c.flag()
	c.terms = append(c.terms, v)
	return v
}

func rate(c *cursor) (v quota.Rate) {
	number(c, &v.Limit)
	number(c, &v.Per)
	return v
}

func threshold(c *cursor) (v quota.Threshold) {
	number(c, &v.Value)
	v.Percent = c.flag()
	return v
}

func charge(c *cursor) (v quota.Charge) {
	text(c, &v.Account)
	number(c, &v.Admitted)
	v.Trial = c.flag()
	number(c, &v.Scans)
	return v
}

func page(c *cursor) (v quota.Page) {
	number(c, &v)
	return v
}
