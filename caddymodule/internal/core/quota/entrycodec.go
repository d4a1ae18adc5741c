package quota

import (
	"bytes"
	"math"
)

const entryMark = "SML"

// isForeign reports whether a message was not written by any release of ours.
func isForeign(data []byte) bool { return !bytes.HasPrefix(data, []byte(entryMark)) }

// Encode returns the entry as the log stores it.
func (e Entry) Encode() []byte {
	c := coder{buf: make([]byte, 0, 64+48*len(e.Commands))}
	c.header(entryMark)
	e.code(&c)
	return c.buf
}

// DecodeEntry reads what Encode wrote. It fails with [ErrNewer] or [ErrDamaged].
func DecodeEntry(data []byte) (Entry, error) {
	c := coder{buf: data, reading: true}
	if c.header(entryMark); c.err != nil {
		return Entry{}, c.err
	}
	var e Entry
	e.code(&c)
	if err := c.finish(); err != nil {
		return Entry{}, err
	}
	return e, nil
}

func (e *Entry) code(c *coder) {
	number(c, &e.Open)
	flag(c, &e.Sole)
	number(c, &e.Incarnation)
	number(c, &e.Batch)
	list(c, &e.Commands, codeCommand)
}

type commandKind struct {
	make func() Command
	is   func(Command) bool
}

func kind[T any, P interface {
	*T
	Command
}]() commandKind {
	return commandKind{
		make: func() Command { return P(new(T)) },
		is:   func(command Command) bool { _, ok := command.(P); return ok },
	}
}

// commandKinds gives each command its stored number: its index.
var commandKinds = [...]commandKind{
	kind[Admit](), kind[Settle](), kind[Release](), kind[Published](), kind[Announce](), kind[Close](),
	kind[Refund](), kind[Grant](), kind[Import](), kind[SetMaintenance](),
	kind[Accept](), kind[Withdraw](), kind[Claim](), kind[Finish](), kind[Cancel](),
	kind[Dispatch](), kind[Dispatched](), kind[Pin](), kind[Restore](),
}

func codeCommand(command *Command, c *coder) {
	n := 0
	for !c.reading && !commandKinds[n].is(*command) {
		n++
	}
	bounded(c, &n, len(commandKinds)-1)
	if c.reading {
		*command = commandKinds[n].make()
	}
	(*command).code(c)
}

func (r *Rate) code(c *coder) {
	bounded(c, &r.Limit, math.MaxInt64)
	bounded(c, &r.Per, math.MaxInt64)
}

func (t *Threshold) code(c *coder) {
	number(c, &t.Value)
	flag(c, &t.Percent)
}

func (t *Terms) code(c *coder) {
	text(c, &t.Plan)
	t.Rate.code(c)
	t.PollRate.code(c)
	number(c, &t.Included)
	number(c, &t.Overage)
	flag(c, &t.Once)
	bounded(c, &t.Concurrency, math.MaxInt32)
	bounded(c, &t.Queue, math.MaxInt32)
	list(c, &t.Alerts, (*Threshold).code)
	list(c, &t.OwnAlerts, (*Threshold).code)
	flag(c, &t.NotifyOperator)
	flag(c, &t.NotifyCustomer)
}

func (ch *Charge) code(c *coder) {
	text(c, &ch.Account)
	number(c, &ch.Admitted)
	flag(c, &ch.Trial)
	number(c, &ch.Scans)
}

func (s *Submission) code(c *coder) {
	text(c, &s.Route)
	text(c, &s.Path)
	text(c, &s.Callback)
	number(c, &s.Size)
	number(c, &s.MaxKept)
	number(c, &s.MaxBytes)
}

func (c *Admit) code(to *coder) {
	fixed(to, &c.Request)
	text(to, &c.Account)
	to.sharedTerms(&c.Terms)
	bounded(to, &c.Lane, Counted)
	number(to, &c.Reserve)
	flag(to, &c.Shadow)
	text(to, &c.ClientID)
	keyed := c.Key != IdempotencyKey{}
	if flag(to, &keyed); keyed {
		fixed(to, &c.Key)
	}
	optional(to, &c.Job, (*Submission).code)
}

func (c *Settle) code(to *coder) {
	fixed(to, &c.Request)
	number(to, &c.Cost)
}

func (c *Release) code(to *coder) {
	fixed(to, &c.Request)
	text(to, &c.Reason)
}

func (c *Published) code(to *coder) { number(to, &c.Through) }

func (c *Announce) code(to *coder) {
	list(to, &c.Pages, func(p *Page, to *coder) { number(to, p) })
}

func (*Close) code(*coder) {}

func (c *Refund) code(to *coder) {
	fixed(to, &c.Request)
	c.Charge.code(to)
	text(to, &c.Reason)
}

func (c *Grant) code(to *coder) {
	text(to, &c.Account)
	to.sharedTerms(&c.Terms)
	number(to, &c.Scans)
	text(to, &c.Reason)
}

func (c *Import) code(to *coder) {
	text(to, &c.Account)
	to.sharedTerms(&c.Terms)
	number(to, &c.Scans)
}

func (c *SetMaintenance) code(to *coder) { flag(to, &c.On) }

func (c *Accept) code(to *coder) { fixed(to, &c.Job) }

func (c *Withdraw) code(to *coder) {
	fixed(to, &c.Job)
	c.Charge.code(to)
}

func (c *Claim) code(to *coder) { fixed(to, &c.Job) }

func (c *Finish) code(to *coder) {
	fixed(to, &c.Job)
	number(to, &c.Attempt)
	text(to, &c.Reason)
	number(to, &c.Cost)
	flag(to, &c.HasResult)
	number(to, &c.ResultSize)
}

func (c *Cancel) code(to *coder) {
	text(to, &c.Account)
	fixed(to, &c.Job)
}

func (c *Dispatch) code(to *coder) {
	number(to, &c.Delivery)
	number(to, &c.Attempt)
}

func (c *Dispatched) code(to *coder) {
	number(to, &c.Delivery)
	number(to, &c.Attempt)
	flag(to, &c.Retry)
}

func (c *Pin) code(to *coder) { number(to, &c.For) }

func (c *Restore) code(to *coder) {
	number(to, &c.Step)
	number(to, &c.Epoch)
	blob(to, &c.Data)
}
