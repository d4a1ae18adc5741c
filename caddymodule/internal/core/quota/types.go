// Package quota is the ledger's state machine: the rules that turn an ordered
// log of commands into windows, holds, charges, queues and usage events.
//
// It does no I/O, reads no clock and starts no goroutine. Time is the
// timestamp of each entry, so every node that applies the same entries reaches
// the same state and the same results. What an entry means never changes: new
// behaviour is a new field or command, or belongs to a new [Version].
//
// To find your way: [Admit] opens a ticket for a request, and [Settle] or [Release]
// ends it. A job's ticket goes through [Accept], [Claim] and [Finish] instead,
// and that of a backend's task through [Track] and [Collect].
package quota

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/google/uuid"
)

// AccountID is the name that the operator, or an outside identity, gives an account.
type AccountID string

// PlanName names a plan of the configuration.
type PlanName string

// Route names the backend route that a job is sent to.
type Route string

// Scans counts units of quota.
type Scans int64

const (
	// Unlimited stands in for a limit that a plan does not set.
	Unlimited Scans = -1
	// MaxScans bounds every limit, hold, cost, grant and opening balance, so sums cannot overflow.
	MaxScans Scans = 1_000_000_000_000
)

func (n Scans) inRange() bool { return n >= 0 && n <= MaxScans }

// RequestID is a UUIDv7. It names a request, its hold, its job and its receipt.
type RequestID = uuid.UUID

// Incarnation names one run of a node, from its start to its end. It is the sequence
// number of the entry with which the node joined the log.
type Incarnation uint64

// Nonce is a random number, which a node puts in an entry so as to recognise that entry later.
type Nonce uint64

func (n Nonce) String() string { return string(n.appendHex(nil)) }

func (n Nonce) appendHex(to []byte) []byte {
	var bytes [8]byte
	binary.BigEndian.PutUint64(bytes[:], uint64(n))
	return hex.AppendEncode(to, bytes[:])
}

// Instant is a calendar time, in nanoseconds since 1970.
type Instant int64

// At converts t.
func At(t time.Time) Instant { return Instant(t.UnixNano()) }

// Time returns the instant in UTC.
func (i Instant) Time() time.Time { return time.Unix(0, int64(i)).UTC() }

// Add returns the instant d later.
func (i Instant) Add(d time.Duration) Instant { return i + Instant(d) }

// Month returns the calendar month, in UTC, that holds the instant.
func (i Instant) Month() Month {
	year, month, _ := i.Time().Date()
	return Month(year*12 + int(month) - 1)
}

// Month is a calendar month in UTC, counted from January of year 0. It also names the [Period] that starts in it.
type Month int32

// ParseMonth reads YYYY-MM.
func ParseMonth(text string) (Month, error) {
	t, err := time.Parse("2006-01", text)
	if err != nil {
		return 0, fmt.Errorf("month %q is not of the form YYYY-MM", text)
	}
	return Month(t.Year()*12 + int(t.Month()) - 1), nil
}

// Start returns the month's first instant.
func (m Month) Start() time.Time {
	return time.Date(int(m/12), time.Month(m%12+1), 1, 0, 0, 0, 0, time.UTC)
}

// End returns the first instant of the next month.
func (m Month) End() time.Time { return (m + 1).Start() }

func (m Month) String() string { return m.Start().Format("2006-01") }

// MarshalText writes YYYY-MM.
func (m Month) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText reads YYYY-MM.
func (m *Month) UnmarshalText(text []byte) (err error) {
	*m, err = ParseMonth(string(text))
	return err
}

// Rate allows Limit requests in any span of time of length Per. The zero Rate sets no limit.
type Rate struct {
	Limit int64         `cbor:"1,keyasint,omitzero"`
	Per   time.Duration `cbor:"2,keyasint,omitzero"`
}

// Terms are the limits that a command is judged by. They travel with the
// command, so nodes whose configurations differ still agree. Terms are shared
// by pointer and never changed.
type Terms struct {
	Plan     PlanName `cbor:"1,keyasint,omitzero"`
	Rate     Rate     `cbor:"2,keyasint,omitzero"`
	PollRate Rate     `cbor:"3,keyasint,omitzero"`
	Included Scans    `cbor:"4,keyasint,omitzero"` // or Unlimited
	Overage  Scans    `cbor:"5,keyasint,omitzero"`
	Once     bool     `cbor:"6,keyasint,omitzero"` // a trial: the scans never reset

	Concurrency int `cbor:"7,keyasint,omitzero"` // 0 sets no limit
	Queue       int `cbor:"8,keyasint,omitzero"`

	Alerts         []Threshold `cbor:"9,keyasint,omitempty"`  // the plan's
	OwnAlerts      []Threshold `cbor:"10,keyasint,omitempty"` // the customer's
	NotifyOperator bool        `cbor:"11,keyasint,omitzero"`
	NotifyCustomer bool        `cbor:"12,keyasint,omitzero"`

	// LongerRates are the rates of other plans whose windows are longer than this one's.
	// They limit nothing. The window keeps what they need, in case the account moves to one.
	LongerRates []Rate `cbor:"13,keyasint,omitempty"`
}
