package quota

// Refund takes a charge back, once, in the month of the charge. Its result is
// Done, Conflict if it was refunded before or its scans are out of range, or Gone
// if that month is no longer kept.
//
// If Charge names a purchase, the refund undoes a charge whose result came too late for
// its client. It is Gone too if another request has had the answer on the strength of that charge.
type Refund struct {
	Request RequestID `cbor:"1,keyasint,omitzero"`
	Charge  Charge    `cbor:"2,keyasint,omitzero"`
	Reason  Reason    `cbor:"3,keyasint,omitzero"`
}

func (c *Refund) apply(s *State, _ *NodeState) Result {
	a, b := s.bookOf(c.Charge)
	p := s.purchaseOf(c.Charge.Purchase, c.Request)
	if b == nil || p != nil && p.Repeated {
		return Result{Outcome: Gone}
	}
	_, done := b.Refunds[c.Request]
	if done || !c.Charge.Scans.inRange() {
		return Result{Outcome: Conflict}
	}
	if b.Refunds == nil {
		b.Refunds = map[RequestID]Refunded{}
	}
	b.Refunds[c.Request] = Refunded{At: s.now, Reason: c.Reason}
	b.add(c.Charge.Admitted, -c.Charge.Scans)
	b.Refunded += c.Charge.Scans
	s.leaveUnpaid(p)

	e := a.event(EventRefunded, b.Month, b.terms())
	e.Scans, e.Request, e.Admitted, e.Reason = -c.Charge.Scans, c.Request, c.Charge.Admitted, c.Reason
	e.Overage = a.bookOverage(b, e.Scans)
	s.emit(e)
	s.advance(a)
	return Result{Outcome: Done}
}

// Grant raises an account's limit for the present period. Its result is Done,
// Conflict if its scans are out of range, or Maintenance during a restore.
type Grant struct {
	Account AccountID `cbor:"1,keyasint,omitzero"`
	Terms   *Terms    `cbor:"-"`
	Scans   Scans     `cbor:"2,keyasint,omitzero"`
	Reason  Reason    `cbor:"3,keyasint,omitzero"`
}

func (c *Grant) apply(s *State, _ *NodeState) Result {
	return s.adjust(c.Account, c.Terms, c.Scans, func(a *account, b *Book) {
		b.Granted += c.Scans
		e := a.event(EventGranted, b.Month, c.Terms)
		e.Granted, e.Overage, e.Reason = c.Scans, a.bookOverage(b, -c.Scans), c.Reason
		s.emit(e)
	})
}

// Import sets the present period's opening balance. It replaces that of an
// earlier import and keeps the charges. Its results are those of [Grant].
type Import struct {
	Account AccountID `cbor:"1,keyasint,omitzero"`
	Terms   *Terms    `cbor:"-"`
	Scans   Scans     `cbor:"2,keyasint,omitzero"`
}

func (c *Import) apply(s *State, _ *NodeState) Result {
	return s.adjust(c.Account, c.Terms, c.Scans, func(a *account, b *Book) {
		change := c.Scans - s.Imported(a.ID, b.Month, b.Trial)
		if change == 0 {
			return
		}
		b.Imported += change
		b.Used += change
		e := a.event(EventImported, b.Month, c.Terms)
		e.Scans, e.Overage = change, a.bookOverage(b, change)
		s.emit(e)
	})
}

// Imported is the opening balance of a period.
func (s *State) Imported(id AccountID, month Month, trial bool) (total Scans) {
	if a := s.accounts[id]; a != nil {
		for b := range a.period(month, trial) {
			total += b.Imported
		}
	}
	return total
}

// adjust does what a grant and an import share: it opens the present book, lets change
// edit it, and gives any scans that have come free to those who wait.
func (s *State) adjust(id AccountID, terms *Terms, scans Scans, change func(*account, *Book)) Result {
	switch {
	case s.Restoring():
		return Result{Outcome: Maintenance}
	case !scans.inRange():
		return Result{Outcome: Conflict}
	}
	a := s.account(id)
	a.Plan = terms.Plan
	change(a, a.openBook(s.now.Month(), terms))
	result := Result{Outcome: Done, Usage: a.usage(s.now.Month(), terms)}
	s.advance(a)
	return result
}

// SetMaintenance switches maintenance on or off for all nodes.
type SetMaintenance struct {
	On bool `cbor:"1,keyasint,omitzero"`
}

func (c *SetMaintenance) apply(s *State, _ *NodeState) Result {
	s.maintenance = c.On
	return Result{Outcome: Done}
}
