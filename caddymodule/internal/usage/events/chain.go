package events

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// link is where a chain goes on. It has only numbers, so it stays true wherever the events move.
type link struct {
	// Number is the highest that the account's next event can have, or 0 if there is none.
	Number quota.EventNumber `json:"n,omitzero"`
	// Exact says that Number is that event's.
	Exact bool `json:"x,omitzero"`
	// Kept is set if that event is of a released hold. It names the account's last event that is not.
	Kept *quota.EventNumber `json:"k,omitzero"`
}

// isFreeUpTo reports whether the link names the event of a free request, with a number no higher than the given one.
func (l link) isFreeUpTo(number quota.EventNumber) bool { return l.Kept != nil && l.Number <= number }

// chain reads one account's events, newest first. Each names the one before it, so the chain goes straight from
// one to the next, and what it costs does not depend on how many events other accounts have had in between.
// Where there is no link to follow, it scans the account's shard instead: see [chain.scan].
type chain struct {
	History
	account quota.AccountID
	shard   Shard
	// wants is asked before a stored event is decoded. It may accept too many.
	wants func(stored []byte) bool
	// floor ends the chain: it reads nothing that is known to be older.
	floor time.Time

	next link
	// reached is the time that the chain has got back to.
	reached time.Time
	// passedLoss says that some of the account's events may be missing, in a loss that the operator has accepted.
	passedLoss bool

	unpublished []quota.Event
	unlinked    quota.EventNumber // see [quota.Lineage]
	// unlinkedSince is a time before which the account has no unlinked event.
	unlinkedSince time.Time

	recent *Recent
	// What the store has, as of the chain's first step among the published events. The locators are nil before that.
	state           State
	kept            quota.Kept
	stream, archive *locator
	width           uint64 // of the next scan, in messages
	reads           int    // of messages and bundles
}

// newChain returns a chain that begins with the account's newest event.
func (r *Receipts) newChain(account quota.AccountID, wants func([]byte) bool, floor time.Time) *chain {
	c := &chain{History: r.history(), account: account, shard: ShardOf(account), wants: wants, floor: floor, recent: r.recent, width: 1}
	c.unlinked, c.reached = r.ledger.Lineage().Unlinked, r.ledger.Now().Time().Add(ClockSlack)
	own := r.ledger.Extract(account, quota.Selection{})
	switch {
	case own.FirstMonth == 0:
		c.unlinked = 0
	case own.KeptFrom == 0: // so it has all its books. No period begins before the month that it is named for
		c.unlinkedSince = own.FirstMonth.Start()
	}
	c.next = c.linkTo(own.LastEvent, nil)
	if own.LastKept != own.LastEvent {
		c.next.Kept = &own.LastKept
	}
	c.unpublished = r.ledger.Unpublished() // last, so that it has that event unless the stream does
	return c
}

// linkTo returns the link to an event that the ledger or another event names. Where they name none, only unlinked events can be left.
func (c *chain) linkTo(number quota.EventNumber, kept *quota.EventNumber) link {
	if number == 0 {
		return link{Number: c.unlinked}
	}
	return link{Number: number, Exact: true, Kept: kept}
}

// moveAfter makes the chain go on after one of its events.
func (c *chain) moveAfter(e *Event) {
	c.next, c.reached = c.linkTo(e.Data.Previous, e.Data.PreviousKept), e.Time
	c.next.Number = min(c.next.Number, e.Number()-1)
}

func (c *chain) done() bool {
	return c.next.Number == 0 || c.reached.Before(c.floor) || c.next.Number <= c.unlinked && c.reached.Add(ClockSlack).Before(c.unlinkedSince)
}

// step goes back a little, and returns the wanted events that it has passed, newest first.
// It fails with a [LostError] if the next may be lost, unless the operator has accepted that.
func (c *chain) step(ctx context.Context) ([]Event, error) {
	if len(c.unpublished) > 0 && c.next.Number >= c.unpublished[0].Number {
		return c.stepInLedger(), nil
	}
	if !c.next.Exact {
		return c.scan(ctx)
	}
	if c.stream == nil {
		state, err := c.Stream.State(ctx)
		if err != nil {
			return nil, err
		}
		c.startFrom(state)
	}
	// A free request that the archive has left out needs no read. But those of the last round to be moved may still be on the stream.
	if c.next.isFreeUpTo(max(c.kept.Dropped.FreeThrough, maxRound) - maxRound) {
		c.next = c.linkTo(*c.next.Kept, nil)
		return nil, nil
	}
	if e, ok := c.recent.find(c.account, c.next.Number); ok && c.mustBeStored(&e) {
		c.moveAfter(&e)
		return []Event{e}, nil
	}
	own, err := c.lookUp(ctx, c.next)
	switch {
	case err != nil:
		return nil, err
	case len(own) > 0:
		c.recent.addRead(c.account, own)
		return c.advancePast(own)
	case c.next.isFreeUpTo(c.Ledger.Kept().Dropped.FreeThrough):
		c.next = c.linkTo(*c.next.Kept, nil)
	default: // it has expired or is lost, and the scan finds out which
		c.next = link{Number: c.next.Number}
	}
	return nil, nil
}

// startFrom makes the chain go by a state of the stream, and by the ledger's present record.
func (c *chain) startFrom(state State) {
	c.state, c.kept = state, c.Ledger.Kept()
	c.stream, c.archive = c.streamLocator(state, c.shard), c.archiveLocator(c.kept, c.shard)
}

// mustBeStored reports whether the ledger's record rules out that an event was dropped or lost. Only then
// is it taken from memory, so that a node gives the same answer before and after a restart.
func (c *chain) mustBeStored(e *Event) bool {
	number := e.Number()
	expired := quota.At(e.Time) <= max(c.kept.Dropped.Until, c.expiredUntil(c.state.Retention))
	dropped := e.Type == Released && number <= c.kept.Dropped.FreeThrough
	lost := slices.ContainsFunc(c.kept.Losses, func(loss quota.Loss) bool { return number <= loss.Through })
	return !expired && !dropped && !lost
}

// stepInLedger is step among the unpublished events, whose numbers have no gaps.
func (c *chain) stepInLedger() []Event {
	first := c.unpublished[0].Number
	for i := min(int(c.next.Number-first), len(c.unpublished)-1); i >= 0; i-- {
		if c.unpublished[i].Account == c.account {
			e := From(&c.unpublished[i])
			c.moveAfter(&e)
			return []Event{e}
		}
	}
	c.next = link{Number: first - 1}
	return nil
}

// lookUp returns the event that a link names, and those that the links
// lead on to in the same message, newest first. It returns none if that event cannot be read.
func (c *chain) lookUp(ctx context.Context, to link) ([]storedEvent, error) {
	p, err := c.find(ctx, c.stream, to.Number)
	if err != nil {
		return nil, err
	}
	var own []storedEvent
	switch {
	case c.stream.spans(p, to.Number):
		own = c.ownIn(p.at.Data, to.Number)
	case p.below == nil && to.Kept == nil:
		own, err = c.lookUpInArchive(ctx, to.Number)
	}
	own = newestFirst(own)
	if len(own) == 0 || own[0].number != to.Number {
		return nil, err
	}
	// Events can be missing between two of a message: the archive joins messages, and so does a backup, also across a loss.
	linked, freeThrough := 1, c.Ledger.Kept().Dropped.FreeThrough
	for linked < len(own) && leadsTo(own[linked-1].stored, own[linked].number, freeThrough) {
		linked++
	}
	return own[:linked], nil
}

// leadsTo reports whether a stored event links to a number, or would but for free requests that were dropped.
func leadsTo(stored []byte, number, freeThrough quota.EventNumber) bool {
	previous := numberIn(stored, "previous")
	return previous == number || previous <= freeThrough && numberIn(stored, "previous_kept") == number
}

// newestFirst sorts events in place. One that was stored twice is kept once.
func newestFirst(own []storedEvent) []storedEvent {
	slices.SortFunc(own, func(a, b storedEvent) int { return byNumber(b, a) })
	return slices.CompactFunc(own, sameNumber)
}

func (c *chain) lookUpInArchive(ctx context.Context, number quota.EventNumber) ([]storedEvent, error) {
	p, err := c.find(ctx, c.archive, number)
	if err != nil || p.at == nil {
		return nil, err
	}
	m, err := (&Bundle{Data: p.at.Data}).unpack()
	return c.ownIn(m.Data, number), err
}

// find is [locator.find], and counts its reads.
func (c *chain) find(ctx context.Context, s *locator, number quota.EventNumber) (place, error) {
	before := s.reads
	p, err := s.find(ctx, number)
	c.reads += s.reads - before
	return p, err
}

// ownIn returns the account's events in a message's data, up to a number.
func (c *chain) ownIn(data []byte, through quota.EventNumber) (own []storedEvent) {
	for stored := range storedWith(data, member("subject", c.account)) {
		if number := firstNumber(stored); number <= through {
			own = append(own, storedEvent{number, stored})
		}
	}
	return own
}

// advancePast moves the chain past some of the account's events, which come newest first, and returns the wanted ones.
func (c *chain) advancePast(own []storedEvent) (wanted []Event, err error) {
	for i, stored := range own {
		isWanted, isOldest := c.wants(stored.stored), i == len(own)-1
		if !isWanted && !isOldest {
			continue
		}
		var e Event
		if err := json.Unmarshal(stored.stored, &e); err != nil {
			return nil, fmt.Errorf("usage event %d cannot be decoded: %w", stored.number, err)
		}
		if isWanted {
			wanted = append(wanted, e)
		}
		if isOldest {
			c.moveAfter(&e)
		}
	}
	return wanted, nil
}
