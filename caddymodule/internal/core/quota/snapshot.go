package quota

import (
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"maps"
	"slices"
	"time"
)

// Image is a copy of the whole state, as a snapshot stores it. It leaves out the
// indexes and counts that follow from the rest. [State] describes the fields.
type Image struct {
	Version   Version       `cbor:"1,keyasint,omitzero"`
	AskedAt   time.Duration `cbor:"2,keyasint,omitzero"`
	Seq       uint64        `cbor:"3,keyasint,omitzero"`
	Weight    int64         `cbor:"4,keyasint,omitzero"`
	Now       Instant       `cbor:"5,keyasint,omitzero"`
	Elapsed   time.Duration `cbor:"6,keyasint,omitzero"`
	LeaseTime time.Duration `cbor:"7,keyasint,omitzero"`
	NextSweep time.Duration `cbor:"8,keyasint,omitzero"`

	History      Nonce         `cbor:"9,keyasint,omitzero"`
	Nodes        []NodeState   `cbor:"10,keyasint,omitempty"`
	Maintenance  bool          `cbor:"11,keyasint,omitzero"`
	PinnedUntil  time.Duration `cbor:"12,keyasint,omitzero"`
	RestoreEpoch Nonce         `cbor:"13,keyasint,omitzero"`
	RestoreData  []byte        `cbor:"14,keyasint,omitempty"`

	Epoch      Nonce                   `cbor:"15,keyasint,omitzero"`
	Serial     uint64                  `cbor:"16,keyasint,omitzero"`
	Accounts   []AccountState          `cbor:"17,keyasint,omitempty"`
	EndedJobs  []Job                   `cbor:"18,keyasint,omitempty"`
	Tickets    []TicketState           `cbor:"19,keyasint,omitempty"` // by serial
	Runnable   []RequestID             `cbor:"20,keyasint,omitempty"`
	RunTimes   map[Route]time.Duration `cbor:"21,keyasint,omitempty"`
	Deliveries []Delivery              `cbor:"22,keyasint,omitempty"` // by id
	LastEvent  EventNumber             `cbor:"23,keyasint,omitzero"`
	Pending    []Event                 `cbor:"24,keyasint,omitempty"`
	Kept       Kept                    `cbor:"30,keyasint,omitzero"`

	Pages        map[Page]Revision `cbor:"25,keyasint,omitempty"`
	RestoreOwner Incarnation       `cbor:"26,keyasint,omitzero"`

	Capacities []CapacityState `cbor:"31,keyasint,omitempty"`
	Shares     []ShareState    `cbor:"32,keyasint,omitempty"`
	Purchases  []Purchase      `cbor:"33,keyasint,omitempty"`

	Exports []Export     `cbor:"34,keyasint,omitempty"`
	Lineage LineageState `cbor:"35,keyasint,omitzero"`
	Unswept int          `cbor:"36,keyasint,omitzero"`
}

// Image copies the state. The copy may be encoded while the state moves on.
func (s *State) Image() *Image {
	image := s.imageWithoutAccounts()
	for _, a := range s.accounts.order {
		stored := a.cloneAllButBooks()
		stored.Books = a.cloneBooks()
		image.Accounts = append(image.Accounts, stored)
		image.Purchases = append(image.Purchases, copyEach(s.purchasesOf(a), (*Purchase).clone)...)
	}
	return image
}

func (s *State) imageWithoutAccounts() *Image {
	deliveries := slices.SortedFunc(maps.Values(s.deliveries), func(a, b *Delivery) int { return cmp.Compare(a.ID, b.ID) })
	return &Image{
		Version: s.version, AskedAt: s.askedAt, Seq: s.seq, Weight: s.weight,
		Now: s.now, Elapsed: s.elapsed, LeaseTime: s.leaseTime, NextSweep: s.nextSweep, Unswept: s.accounts.unswept,
		History: s.history, Maintenance: s.maintenance, PinnedUntil: s.pinnedUntil,
		RestoreEpoch: s.restore.epoch, RestoreData: slices.Clone(s.restore.snapshot), RestoreOwner: s.restore.owner,
		Pages: maps.Clone(s.pages),
		Epoch: s.epoch, Serial: s.serial, RunTimes: maps.Clone(s.runTimes),
		LastEvent: s.lastEvent, Pending: s.Unpublished(), Kept: s.Kept(), Lineage: s.lineage.clone(),

		Nodes:      copyEach(s.incarnations, (*NodeState).clone),
		Tickets:    copyEach(s.ticketsInOrder(), (*ticket).clone),
		Runnable:   copyEach(s.runnable, func(t *ticket) RequestID { return t.ID }),
		EndedJobs:  copyEach(s.ended, func(job *Job) Job { return *job }),
		Deliveries: copyEach(deliveries, func(d *Delivery) Delivery { return *d }),
		Capacities: copyEach(s.capacities, func(c *capacity) CapacityState { return c.CapacityState }),
		Shares:     s.shareStates(),
		Exports:    copyEach(s.exports, Export.clone),
	}
}

func copyEach[From, To any](list []From, copyOne func(From) To) []To {
	copies := make([]To, len(list))
	for i, item := range list {
		copies[i] = copyOne(item)
	}
	return copies
}

func (n *NodeState) clone() NodeState {
	c := *n
	c.Results = slices.Clone(c.Results)
	return c
}

func (a *account) cloneBooks() []Book { return copyEach(a.Books, Book.clone) }

func (a *account) cloneAllButBooks() AccountState {
	c := a.AccountState
	c.Books, c.Overruns = nil, maps.Clone(c.Overruns)
	c.Contract, c.KeyWindows = c.Contract.clone(), maps.Clone(c.KeyWindows)
	for i, w := range c.Windows {
		c.Windows[i] = w.clone()
	}
	for family, w := range c.KeyWindows {
		c.KeyWindows[family] = w.clone()
	}
	return c
}

func (b Book) clone() Book {
	b.Days, b.Fired, b.Refunds = slices.Clone(b.Days), slices.Clone(b.Fired), maps.Clone(b.Refunds)
	b.Keys = slices.Clone(b.Keys)
	return b
}

func (t *ticket) clone() TicketState {
	c := t.TicketState
	if c.Job != nil {
		c.Job = new(*c.Job)
	}
	return c
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Encode returns the image as a snapshot, which ends in a checksum.
func (m *Image) Encode() []byte { return withChecksum(encode(snapshotMark, m, m.guessSize())) }

func (m *Image) guessSize() int {
	return 1024 + 200*(len(m.Accounts)+len(m.Pending)+len(m.Purchases)+len(m.Tickets)+len(m.EndedJobs))
}

func withChecksum(data []byte) []byte { return binary.BigEndian.AppendUint32(data, checksum(data)) }

// checksum goes a piece at a time. Go cannot interrupt one call, so a garbage collection that began meanwhile would stop all requests until it ends.
func checksum(data []byte) (sum uint32) {
	for piece := range slices.Chunk(data, 1<<20) {
		sum = crc32.Update(sum, castagnoli, piece)
	}
	return sum
}

// Jobs returns all jobs, as [State.Jobs] does.
func (m *Image) Jobs() []Job {
	jobs := slices.Clone(m.EndedJobs)
	for i := range m.Tickets {
		if job := m.Tickets[i].Job; job != nil {
			jobs = append(jobs, *job)
		}
	}
	return jobs
}

// KeptAnswers names the stored answers, as [State.KeptAnswers] does.
func (m *Image) KeptAnswers() (kept []AnswerID) {
	for i := range m.Purchases {
		if p := &m.Purchases[i]; p.keepsAnswer(m.Elapsed) {
			kept = append(kept, p.AnswerID())
		}
	}
	return kept
}

// OldestHold is as [State.OldestHold].
func (m *Image) OldestHold() Instant {
	oldest := m.Now
	for i := range m.Tickets {
		if t := &m.Tickets[i]; t.hasHold() {
			oldest = min(oldest, t.Admitted)
		}
	}
	return oldest
}

// Snapshot returns the whole state. Equal states give equal bytes.
func (s *State) Snapshot() []byte { return s.Image().Encode() }

// CheckSnapshot checks a snapshot's header and checksum. It fails with [ErrNewer] or [ErrDamaged].
func CheckSnapshot(data []byte) error {
	_, _, err := openSnapshot(data)
	return err
}

// openSnapshot returns what lies between the header and the checksum.
func openSnapshot(data []byte) (format byte, body []byte, err error) {
	end := max(0, len(data)-crc32.Size)
	format, err = formatOf(snapshotMark, data[:end])
	if err != nil {
		return 0, nil, err
	}
	if binary.BigEndian.Uint32(data[end:]) != checksum(data[:end]) {
		return 0, nil, ErrDamaged
	}
	return format, data[headerSize:end], nil
}

// DecodeSnapshot is [Reader.DecodeSnapshot] for a snapshot that this release wrote.
func DecodeSnapshot(data []byte) (*State, error) { return Reader{}.DecodeSnapshot(data) }

// DecodeSnapshot reads a snapshot. It fails with [ErrNewer] or [ErrDamaged].
func (r Reader) DecodeSnapshot(data []byte) (*State, error) {
	image, err := r.decodeImage(data)
	if err != nil {
		return nil, err
	}
	return r.stateOf(image)
}

func (r Reader) stateOf(image *Image) (*State, error) {
	if image.Version > Newest {
		return nil, tooNew(image.Version)
	}
	s := r.New()
	if err := s.load(image); err != nil {
		return nil, err
	}
	return s, nil
}

func (r Reader) decodeImage(data []byte) (*Image, error) {
	format, body, err := openSnapshot(data)
	switch {
	case err != nil:
		return nil, err
	case format == positionalFormat && r.Format1 == nil:
		return nil, errNoMigration
	case format == positionalFormat:
		return r.Format1.Snapshot(body)
	}
	image := new(Image)
	return image, decode(body, image)
}
