package quota

import (
	"bytes"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/fxamacker/cbor/v2"
)

// A [Snapshotter] copies so many accounts, or purchases, each time that it holds the lock.
const accountsPerStep, purchasesPerStep = 32, 256

// Snapshotter makes the snapshot of one moment, a few accounts or purchases at a time, while
// the state moves on. One that is about to change before its turn is copied first.
type Snapshotter struct {
	state    *State
	number   uint32
	image    *Image // without the accounts, and at first without their purchases
	accounts []*account

	preserved          map[*account]accountCopy
	preservedPurchases map[*Purchase]Purchase
}

// accountCopy is what a snapshot has of one account. Its purchases, which can be very many, are only listed.
type accountCopy struct {
	state     AccountState
	purchases []*Purchase
}

// BeginSnapshot fixes the moment of a snapshot. Finish must follow, before the next BeginSnapshot.
func (s *State) BeginSnapshot() *Snapshotter {
	s.snapshots++
	s.snapshot = &Snapshotter{
		state: s, number: s.snapshots, image: s.imageWithoutAccounts(), accounts: s.accounts.lend(),
		preserved: map[*account]accountCopy{}, preservedPurchases: map[*Purchase]Purchase{},
	}
	for _, t := range s.tickets { // the rules reach these accounts without looking them up
		s.snapshot.preserve(t.account)
	}
	return s.snapshot
}

// preserve copies an account, unless that has been done. It does nothing if sn is nil.
func (sn *Snapshotter) preserve(a *account) {
	if sn != nil && a.copiedFor != sn.number {
		sn.preserved[a] = sn.copy(a)
	}
}

// preserveAllButBooks is preserve for a change that leaves the books alone. They are most of an account, and can be copied later.
func (sn *Snapshotter) preserveAllButBooks(a *account) {
	if sn != nil && a.copiedFor != sn.number {
		sn.preserved[a] = sn.copyAllButBooks(a)
	}
}

// preservePurchase copies a purchase, unless that has been done. It does nothing if sn is nil.
func (sn *Snapshotter) preservePurchase(p *Purchase) {
	if sn == nil {
		return
	}
	if _, done := sn.preservedPurchases[p]; !done {
		sn.preservedPurchases[p] = p.clone()
	}
}

// copy returns an account as it was at the snapshot's moment.
func (sn *Snapshotter) copy(a *account) accountCopy {
	c := sn.copyAllButBooks(a)
	if a.copiedFor != sn.number {
		c.state.Books, a.copiedFor = a.cloneBooks(), sn.number
	}
	return c
}

// copyAllButBooks returns what has been preserved of an account, or else a new copy that lacks the books.
func (sn *Snapshotter) copyAllButBooks(a *account) accountCopy {
	if preserved, ok := sn.preserved[a]; ok {
		return preserved
	}
	return accountCopy{state: a.cloneAllButBooks(), purchases: sn.state.purchasesOf(a)}
}

// Locker is what the state's user guards it with.
type Locker interface {
	Lock()
	Unlock()
}

// Finish returns the same bytes as [State.Snapshot] would have at the snapshot's moment.
// It holds the lock only briefly, time and again.
func (sn *Snapshotter) Finish(lock Locker) []byte {
	encoded, purchases := sn.encodeAccounts(lock)
	sn.image.Purchases = sn.copyPurchases(purchases, lock)
	lock.Lock()
	sn.state.snapshot = nil
	lock.Unlock()
	return sn.assemble(encoded)
}

// encodeAccounts returns the accounts in pieces, and lists their purchases.
func (sn *Snapshotter) encodeAccounts(lock Locker) (encoded [][]byte, purchases []*Purchase) {
	copies := make([]accountCopy, 0, accountsPerStep)
	var buffer bytes.Buffer
	for step := range slices.Chunk(sn.accounts, accountsPerStep) {
		copies = copies[:0]
		lock.Lock()
		for _, a := range step {
			copies = append(copies, sn.copy(a))
			delete(sn.preserved, a)
		}
		lock.Unlock()
		buffer.Reset()
		for i := range copies {
			appendEncoded(&buffer, &copies[i].state)
			purchases = append(purchases, copies[i].purchases...)
		}
		encoded = append(encoded, bytes.Clone(buffer.Bytes()))
	}
	return encoded, purchases
}

// copyPurchases returns purchases as they were at the snapshot's moment.
func (sn *Snapshotter) copyPurchases(purchases []*Purchase, lock Locker) []Purchase {
	copies := make([]Purchase, 0, len(purchases))
	for step := range slices.Chunk(purchases, purchasesPerStep) {
		lock.Lock()
		for _, p := range step {
			if preserved, ok := sn.preservedPurchases[p]; ok {
				copies = append(copies, preserved)
			} else {
				copies = append(copies, p.clone())
			}
		}
		lock.Unlock()
	}
	return copies
}

// Rest returns all of the snapshot but its accounts. Call Finish first.
func (sn *Snapshotter) Rest() *Image { return sn.image }

// accountsField is the number of [Image.Accounts].
const accountsField = 17

// assemble puts the encoded accounts in their place among the image's other fields.
// The library would need them in one piece, and would copy that twice.
func (sn *Snapshotter) assemble(accounts [][]byte) []byte {
	var fields map[int]cbor.RawMessage
	if err := decode(encode(snapshotMark, sn.image, sn.image.guessSize())[headerSize:], &fields); err != nil {
		panic(err) // only a mistake in this package's types can cause it
	}
	if len(sn.accounts) > 0 {
		fields[accountsField] = cborHead(cborArray, len(sn.accounts))
	}
	pieces := [][]byte{[]byte(snapshotMark), {taggedFormat}, cborHead(cborMap, len(fields))}
	for _, number := range slices.Sorted(maps.Keys(fields)) {
		pieces = append(pieces, cborHead(cborNumber, number), fields[number])
		if number == accountsField {
			pieces = append(pieces, accounts...)
		}
	}
	// The last piece is room for the checksum, so that adding it copies nothing.
	data := bytes.Join(append(pieces, make([]byte, crc32.Size)), nil)
	return withChecksum(data[:len(data)-crc32.Size])
}

// cborType is the three high bits of the first byte of a CBOR value.
type cborType byte

const cborNumber, cborArray, cborMap cborType = 0 << 5, 4 << 5, 5 << 5

// cborHead returns a number, or the start of an array or a map of that length. They differ only in their type.
func cborHead(of cborType, n int) []byte {
	head := must(encoding.Marshal(n))
	head[0] |= byte(of)
	return head
}
