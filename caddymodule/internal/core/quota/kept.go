package quota

import (
	"fmt"
	"slices"
	"time"
)

// Kept says which published usage events the store should hold, so that a reader can tell
// those that were dropped on purpose from those that are lost. The ledger only stores it:
// the nodes work it out, in package events, and replace it with [SetKept].
type Kept struct {
	// Revision counts the changes.
	Revision uint64 `cbor:"1,keyasint,omitzero"`
	// Begun is false for a store that is new, just restored, or from a release without this record.
	Begun bool `cbor:"2,keyasint,omitzero"`
	// Milestones are places in the usage stream, oldest first.
	Milestones []Milestone `cbor:"3,keyasint,omitempty"`
	Archive    Archive     `cbor:"4,keyasint,omitzero"`
	Dropped    Dropped     `cbor:"5,keyasint,omitzero"`
	Losses     []Loss      `cbor:"6,keyasint,omitempty"`
	RollCall   RollCall    `cbor:"7,keyasint,omitzero"`
	// SpacedFor is the retention for which the milestones are close enough together. It follows the
	// stream's within seconds, so a stream that is lost and made again takes its retention from here.
	SpacedFor time.Duration `cbor:"8,keyasint,omitzero"`
	// WantedSize is the highest size cap that a node has wanted and could not set, while the stream had none.
	WantedSize int64     `cbor:"9,keyasint,omitzero"`
	Shrinking  Shrinking `cbor:"10,keyasint,omitzero"`
}

// RollCall asks every running node for its storage limits, which it adds to Answers.
type RollCall struct {
	// Number is raised when a roll call opens, and when it closes.
	Number  uint64       `cbor:"1,keyasint,omitzero"`
	Open    bool         `cbor:"2,keyasint,omitzero"`
	Answers []NodeLimits `cbor:"3,keyasint,omitempty"`
}

// Shrinking announces a lower size cap, which publishers keep to before NATS enforces it.
type Shrinking struct {
	Size int64 `cbor:"1,keyasint,omitzero"`
	// Until ends it, in case the node that announced it has died.
	Until Instant `cbor:"2,keyasint,omitzero"`
}

// Milestone says that no message of the usage stream from Seq on is older than Time.
// So until the retention has passed since Time, all of them must be there.
type Milestone struct {
	Seq  uint64  `cbor:"1,keyasint,omitzero"`
	Time Instant `cbor:"2,keyasint,omitzero"`
	// After is the last event that was published before it.
	After EventNumber `cbor:"3,keyasint,omitzero"`
}

// Archive describes the bundles: what is left of the oldest messages of the usage
// stream, once the size cap has dropped their free requests.
type Archive struct {
	// The bundles that exist have the numbers from Dropped+1 to Last.
	Dropped uint64 `cbor:"1,keyasint,omitzero"`
	Last    uint64 `cbor:"2,keyasint,omitzero"`
	Bytes   int64  `cbor:"3,keyasint,omitzero"`
	// Moved is the last message of the usage stream that was taken in, and Until its time.
	Moved uint64  `cbor:"4,keyasint,omitzero"`
	Until Instant `cbor:"5,keyasint,omitzero"`
}

// Dropped is what retention has dropped, or may have.
type Dropped struct {
	// FreeThrough is the number up to which free requests' events were dropped to make room.
	FreeThrough EventNumber `cbor:"1,keyasint,omitzero" json:"free_through,omitzero"`
	// Until is the time up to which events of any kind were dropped.
	Until Instant `cbor:"2,keyasint,omitzero" json:"until,omitzero"`
}

// Plus returns what is dropped by either record.
func (d Dropped) Plus(other Dropped) Dropped {
	return Dropped{FreeThrough: max(d.FreeThrough, other.FreeThrough), Until: max(d.Until, other.Until)}
}

// LossKind says where lost events were kept.
type LossKind uint8

// The kinds of loss.
const (
	// LostMessages are those of the usage stream from From to To.
	LostMessages LossKind = iota
	// LostBundles are those of the archive from From to To.
	LostBundles
	// LostEnd is the end of a usage stream that was cut short. From is the first sequence that it lacks.
	LostEnd
	// LostEarlier is a loss of a stream that has been replaced, so it has no place in this one.
	LostEarlier
)

// Loss is a run of usage events that should exist and cannot be read.
type Loss struct {
	From uint64   `cbor:"1,keyasint,omitzero"`
	To   uint64   `cbor:"2,keyasint,omitzero"`
	Kind LossKind `cbor:"3,keyasint,omitzero"`
	// Its events have numbers up to Through, and are of requests from Since to Until. Since is 0 if unknown.
	Through EventNumber `cbor:"4,keyasint,omitzero"`
	Since   Instant     `cbor:"5,keyasint,omitzero"`
	Until   Instant     `cbor:"6,keyasint,omitzero"`

	Found Instant `cbor:"7,keyasint,omitzero"`
	// Accepted says that the operator knows of it, and wants no more warnings.
	Accepted bool `cbor:"8,keyasint,omitzero"`
}

func (l Loss) String() string {
	since := ""
	if l.Since != 0 {
		since = "from " + l.Since.Time().Format(time.RFC3339) + " "
	}
	return fmt.Sprintf("usage events %sup to %s (numbers up to %d) cannot all be read", since, l.Until.Time().Format(time.RFC3339), l.Through)
}

// NodeLimits are the storage limits in one node's configuration.
type NodeLimits struct {
	Node       string        `cbor:"1,keyasint,omitzero"`
	Retention  time.Duration `cbor:"2,keyasint,omitzero"`
	EventBytes int64         `cbor:"3,keyasint,omitzero"`
	JobBytes   int64         `cbor:"4,keyasint,omitzero"`
}

func (k Kept) clone() Kept {
	k.Milestones, k.Losses, k.RollCall.Answers = slices.Clone(k.Milestones), slices.Clone(k.Losses), slices.Clone(k.RollCall.Answers)
	return k
}

// adopt returns the record of a store that has just been restored. The restore has put all events on this
// store's stream and archive, so places in those of the backup's store mean nothing.
func (k Kept) adopt(backup Kept) Kept {
	losses := slices.Clone(backup.Losses)
	for i := range losses {
		losses[i].From, losses[i].To, losses[i].Kind = 0, 0, LostEarlier
	}
	return Kept{Revision: k.Revision, Archive: k.Archive, Dropped: k.Dropped.Plus(backup.Dropped), Losses: losses}
}

// Kept returns a copy of the record of the published events.
func (s *State) Kept() Kept { return s.kept.clone() }

// SetKept replaces the record of the published events. Its result is Conflict
// unless the new revision is the next one, so no node undoes another's change.
type SetKept struct {
	Kept Kept `cbor:"1,keyasint,omitzero"`
}

func (c *SetKept) apply(s *State, _ *NodeState) Result {
	if c.Kept.Revision != s.kept.Revision+1 {
		return Result{Outcome: Conflict}
	}
	s.kept = c.Kept.clone()
	return Result{Outcome: Done}
}
