package quota

import (
	"bytes"
	"cmp"
	"iter"
	"slices"
	"time"
)

// MaxPurchases is how many ended purchases an account keeps. Past that, the one that expires first is forgotten.
const MaxPurchases = 250_000

// Digest is a hash of what names a [Purchase], or of a request. The zero value is none.
type Digest [16]byte

// Purchase is work that is paid for once, however often its answer is fetched. It is
// a request with an idempotency key (see [Retry]) or a task of the backend (see [Track]).
type Purchase struct {
	Digest  Digest    `cbor:"1,keyasint,omitzero"`
	Account AccountID `cbor:"2,keyasint,omitzero"`
	// Request is the id of its hold, its charge and its receipt.
	Request RequestID `cbor:"3,keyasint,omitzero"`
	IsTask  bool      `cbor:"4,keyasint,omitzero"`
	// Ended means that its first hold has ended. It is then kept for Lifetime, until the elapsed time Expires.
	Ended    bool          `cbor:"5,keyasint,omitzero"`
	Lifetime time.Duration `cbor:"6,keyasint,omitzero"`
	Expires  time.Duration `cbor:"7,keyasint,omitzero"`

	Paid   bool   `cbor:"8,keyasint,omitzero"`
	Charge Charge `cbor:"9,keyasint,omitzero"`
	// Repeated means that another request has been told that it is paid, so its charge cannot be undone.
	Repeated bool `cbor:"10,keyasint,omitzero"`
	// Undelivered means that the last [Delivered] said that its answer broke off.
	Undelivered bool `cbor:"11,keyasint,omitzero"`

	// Fingerprint is that of a request with a key, and AnswerSize the bytes of its stored answer, or 0.
	Fingerprint Digest `cbor:"12,keyasint,omitzero"`
	AnswerSize  int64  `cbor:"13,keyasint,omitzero"`
	// Files are the documents in a task's submission, where its cost counts them.
	Files []FileCount `cbor:"14,keyasint,omitempty"`
	// Family is that of the key which asked for the work: see [KeyLimits].
	Family KeyID `cbor:"15,keyasint,omitzero"`
}

// FileCount is the number of documents in one field of a request.
type FileCount struct {
	Field string `cbor:"1,keyasint,omitzero"`
	Count int    `cbor:"2,keyasint,omitzero"`
}

func (p *Purchase) clone() Purchase {
	c := *p
	c.Files = slices.Clone(c.Files)
	return c
}

func (p *Purchase) hasExpired(elapsed time.Duration) bool { return p.Ended && p.Expires <= elapsed }

func (p *Purchase) keepsAnswer(elapsed time.Duration) bool {
	return p.AnswerSize > 0 && !p.hasExpired(elapsed)
}

// AnswerID names a stored answer. It includes the request, because a key that has expired or was freed is used again.
type AnswerID struct {
	Digest  Digest
	Request RequestID
}

// AnswerID names the answer that is stored for the purchase, or will be.
func (p *Purchase) AnswerID() AnswerID { return AnswerID{Digest: p.Digest, Request: p.Request} }

func byExpiry(a, b *Purchase) int {
	return cmp.Or(cmp.Compare(a.Expires, b.Expires), bytes.Compare(a.Digest[:], b.Digest[:]))
}

// Retry is the idempotency key of an ordinary request. If an earlier request has the same
// key, the [Admit] takes no hold and its result is InProgress, KeyReused or Repeat.
type Retry struct {
	// Key covers the account too.
	Key Digest `cbor:"1,keyasint,omitzero"`
	// Fingerprint tells a repeat of the request from another request.
	Fingerprint Digest `cbor:"2,keyasint,omitzero"`
	// For is how long the key lasts after a charge. A release frees it at once.
	For time.Duration `cbor:"3,keyasint,omitzero"`
}

// findPurchase returns a purchase, or nil. A rule that changes one must get it here, so that a snapshot in progress copies it first.
func (s *State) findPurchase(digest Digest) *Purchase {
	p := s.purchases[digest]
	if p != nil && s.applying {
		s.snapshot.preservePurchase(p)
	}
	return p
}

// purchase finds one that has not expired, or returns nil.
func (s *State) purchase(digest Digest) *Purchase {
	if p := s.findPurchase(digest); p != nil && !p.hasExpired(s.elapsed) {
		return p
	}
	return nil
}

// purchaseOf returns the purchase that a request pays for, or nil. The digest may have passed to another since.
func (s *State) purchaseOf(digest Digest, request RequestID) *Purchase {
	if digest == (Digest{}) {
		return nil
	}
	if p := s.findPurchase(digest); p != nil && p.Request == request {
		return p
	}
	return nil
}

// repeat answers a request whose key belongs to p.
func (p *Purchase) repeat(account AccountID, retry *Retry) Outcome {
	switch {
	case p.Account != account || p.IsTask || p.Fingerprint != retry.Fingerprint:
		return KeyReused
	case !p.Paid:
		return InProgress
	}
	p.Repeated = true
	return Repeat
}

// openPurchase makes a ticket the hold of a new purchase, which replaces any other of its digest.
func (s *State) openPurchase(t *ticket, p *Purchase) {
	if earlier := s.purchases[p.Digest]; earlier != nil {
		s.forgetPurchase(earlier)
	}
	p.Account, p.Request = t.AccountID, t.ID
	if !s.beforeVersion4() {
		p.Family = t.family()
	}
	t.Purchase, s.purchases[p.Digest] = p.Digest, p
}

// endPurchase starts the time for which a purchase is kept, unless that has begun.
func (s *State) endPurchase(p *Purchase) {
	if p.Ended {
		return
	}
	a := s.find(p.Account)
	if len(a.purchases) >= MaxPurchases {
		s.forgetPurchase(a.purchases[0])
	}
	p.Ended, p.Expires = true, s.elapsed+p.Lifetime
	a.keepPurchase(p)
}

func (a *account) keepPurchase(p *Purchase) {
	at, _ := slices.BinarySearchFunc(a.purchases, p, byExpiry)
	a.purchases = slices.Insert(a.purchases, at, p)
}

func (s *State) forgetPurchase(p *Purchase) {
	delete(s.purchases, p.Digest)
	if p.Ended {
		a := s.find(p.Account)
		a.purchases = without(a.purchases, p)
		s.countAnswer(a, -p.AnswerSize)
	}
}

func (s *State) countAnswer(a *account, size int64) {
	a.answerBytes += size
	s.answerBytes += size
}

// expirePurchases forgets those of an account whose time is up.
func (s *State) expirePurchases(a *account) {
	for a.activity != nil && len(a.purchases) > 0 && a.purchases[0].hasExpired(s.elapsed) {
		s.forgetPurchase(a.purchases[0])
	}
}

// payPurchase records a ticket's charge in its purchase, if it has one.
func (s *State) payPurchase(t *ticket, charge Charge, answerSize int64) {
	if p := s.purchaseOf(t.Purchase, t.ID); p != nil {
		s.endPurchase(p)
		p.Paid, p.Charge, p.AnswerSize = true, charge, answerSize
		s.countAnswer(t.account, answerSize)
	}
}

// leaveUnpaid is for a purchase whose hold was released, or whose charge was undone.
// A key is free again. A task stays its owner's, and a later fetch pays for it. p may be nil.
func (s *State) leaveUnpaid(p *Purchase) {
	switch {
	case p == nil:
	case p.IsTask:
		s.endPurchase(p)
		p.Paid, p.Charge, p.Undelivered = false, Charge{}, false
	default:
		s.forgetPurchase(p)
	}
}

// Purchase returns a copy of a purchase. ahead is the time that has passed since the last entry.
func (s *State) Purchase(digest Digest, ahead time.Duration) (Purchase, bool) {
	p := s.purchases[digest]
	if p == nil || p.hasExpired(s.elapsed+ahead) {
		return Purchase{}, false
	}
	return p.clone(), true
}

// KeptAnswers yields, in no order, the names of the stored answers. The state may move on between two of them.
func (s *State) KeptAnswers(ahead time.Duration) iter.Seq[AnswerID] {
	until := s.elapsed + ahead
	return func(yield func(AnswerID) bool) {
		for _, p := range s.purchases {
			if p.keepsAnswer(until) && !yield(p.AnswerID()) {
				return
			}
		}
	}
}

// AnswerBytes is the size of the stored answers of an account, and of all accounts. An expired one counts among all until it is swept.
func (s *State) AnswerBytes(id AccountID) (own, all int64) {
	if a := s.find(id); a != nil && a.activity != nil {
		own = a.answerBytes
		for _, p := range a.purchases {
			if !p.hasExpired(s.elapsed) {
				break
			}
			own -= p.AnswerSize
		}
	}
	return own, s.answerBytes
}

// purchasesOf lists an account's purchases, in an order that is the same on every node.
func (s *State) purchasesOf(a *account) []*Purchase {
	if a.activity == nil {
		return nil
	}
	var open []*Purchase
	for _, t := range a.open {
		if p := s.purchaseOf(t.Purchase, t.ID); p != nil && !p.Ended {
			open = append(open, p)
		}
	}
	return slices.Concat(a.purchases, open)
}
