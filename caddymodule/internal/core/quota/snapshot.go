package quota

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"maps"
	"slices"
	"time"
)

const snapshotMark = "SMS"

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Snapshot returns the whole state. Equal states give equal bytes.
func (s *State) Snapshot() []byte {
	c := coder{buf: make([]byte, 0, 1024+s.Size())}
	c.header(snapshotMark)
	s.code(&c)
	return binary.BigEndian.AppendUint32(c.buf, crc32.Checksum(c.buf, castagnoli))
}

// CheckSnapshot checks a snapshot's version and checksum. It fails with [ErrNewer] or [ErrDamaged].
func CheckSnapshot(data []byte) error {
	end := max(0, len(data)-crc32.Size)
	c := coder{buf: data[:end], reading: true}
	if c.header(snapshotMark); c.err != nil {
		return c.err
	}
	if binary.BigEndian.Uint32(data[end:]) != crc32.Checksum(data[:end], castagnoli) {
		return ErrDamaged
	}
	return nil
}

// DecodeSnapshot reads what Snapshot wrote. It fails as [CheckSnapshot] does.
func DecodeSnapshot(data []byte) (*State, error) {
	if err := CheckSnapshot(data); err != nil {
		return nil, err
	}
	c := coder{buf: data[:len(data)-crc32.Size], reading: true}
	c.header(snapshotMark)
	s := New()
	s.code(&c)
	if err := c.finish(); err != nil {
		return nil, err
	}
	if !s.coherent() {
		return nil, ErrDamaged
	}
	return s, nil
}

// table is a map, stored in the order of its keys.
func table[K comparable, V any](c *coder, m *map[K]V, compare func(K, K) int, item func(*K, *V)) {
	var keys []K
	if len(*m) > 0 {
		keys = slices.SortedFunc(maps.Keys(*m), compare)
	}
	list(c, &keys, func(key *K, c *coder) {
		var value V
		if !c.reading {
			value = (*m)[*key]
		}
		if item(key, &value); c.reading {
			if *m == nil {
				*m = map[K]V{}
			}
			(*m)[*key] = value
		}
	})
}

// owned is a list of pointers to values that are stored in place.
func owned[T any](c *coder, v *[]*T, item func(*T, *coder)) {
	list(c, v, func(p **T, c *coder) {
		if c.reading {
			*p = new(T)
		}
		item(*p, c)
	})
}

func compareIDs(a, b RequestID) int { return bytes.Compare(a[:], b[:]) }

func (s *State) code(c *coder) {
	number(c, &s.seq)
	number(c, &s.weight)
	number(c, &s.now)
	number(c, &s.elapsed)
	number(c, &s.leaseTime)
	number(c, &s.nextSweep)
	number(c, &s.history)
	owned(c, &s.incarnations, (*incarnation).code)
	flag(c, &s.maintenance)
	number(c, &s.pinnedUntil)
	number(c, &s.restore.epoch)
	blob(c, &s.restore.snapshot)

	number(c, &s.epoch)
	number(c, &s.serial)
	owned(c, &s.order, func(a *account, c *coder) {
		if a.code(c); c.reading {
			s.accounts[a.id] = a
		}
	})
	owned(c, &s.ended, s.codeJob)
	tickets := s.ticketsInOrder()
	owned(c, &tickets, s.codeTicket)
	list(c, &s.runnable, s.codeRunnable)
	table(c, &s.runTimes, cmp.Compare, func(route *Route, took *time.Duration) {
		text(c, route)
		number(c, took)
	})
	table(c, &s.deliveries, cmp.Compare, func(id *DeliveryID, d **Delivery) {
		if c.reading {
			*d = new(Delivery)
		}
		(*d).code(c)
		*id = (*d).ID
	})
	number(c, &s.lastEvent)
	list(c, &s.pending, (*Event).code)
}

// coherent reports whether a decoded state keeps what the rules rely on. A
// checksum does not show that, and a backup comes from outside.
func (s *State) coherent() bool {
	if len(s.order) != len(s.accounts) || EventNumber(len(s.pending)) > s.lastEvent || s.lastEvent > 1<<62 ||
		slices.ContainsFunc(s.incarnations, func(inc *incarnation) bool { return inc.id == 0 || inc.nonce == 0 }) ||
		slices.ContainsFunc(s.ended, func(job *Job) bool { return !job.Status.Ended() || s.tickets[job.ID] != nil }) {
		return false
	}
	unclaimed := map[*ticket]bool{}
	for _, t := range s.tickets {
		switch {
		case !t.isAcceptedJob(), t.job.Status == JobQueued && t.stage == Queued && t.owner == 0:
		case t.job.Status != JobProcessing || t.stage != Admitted:
			return false
		case t.owner == 0:
			unclaimed[t] = true
		}
	}
	for _, t := range s.runnable {
		if !unclaimed[t] {
			return false
		}
		delete(unclaimed, t)
	}
	return len(unclaimed) == 0
}

func (s *State) codeJob(job *Job, c *coder) {
	if job.code(c); !c.reading {
		return
	}
	if s.accounts[job.Account] == nil || s.jobs[job.ID] != nil {
		c.fail()
		return
	}
	s.indexJob(job)
}

// codeTicket relies on tickets coming in serial order, which is also the order
// of each account's waiters. Its queue has an order of its own.
func (s *State) codeTicket(t *ticket, c *coder) {
	var id AccountID
	if !c.reading {
		id = t.account.id
	}
	text(c, &id)
	t.code(c)
	optional(c, &t.job, s.codeJob)
	if !c.reading || c.err != nil {
		return
	}
	a := s.accounts[id]
	if a == nil || s.tickets[t.id] != nil || t.job != nil && (t.job.ID != t.id || t.job.Account != id) {
		c.fail()
		return
	}
	t.account, s.tickets[t.id] = a, t
	a.activate()
	a.open++
	switch t.stage {
	case Waiting:
		a.waiting = append(a.waiting, t)
	case Queued:
		at, _ := slices.BinarySearchFunc(a.queue, t, func(a, b *ticket) int { return cmp.Compare(a.turn, b.turn) })
		a.queue = slices.Insert(a.queue, at, t)
	case Admitted:
		t.takePlace()
	default:
		c.fail()
	}
}

func (s *State) codeRunnable(t **ticket, c *coder) {
	var id RequestID
	if !c.reading {
		id = (*t).id
	}
	if fixed(c, &id); c.reading {
		*t = s.tickets[id]
	}
}
