// Package directory knows who is calling: accounts, their hashed keys, and the
// resolvers that turn a credential into an identity.
//
// Records are stored in a fixed number of pages, chosen by hash. So an import
// or a listing costs a bounded number of writes or reads however many accounts
// there are, and a flood of unknown keys is answered from the cached pages.
package directory

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

const (
	// MaxAccountID is the longest account id, in bytes.
	MaxAccountID = 256
	// MinKey is the shortest stored key that is accepted from a client, in bytes.
	// A shorter one could be guessed, and is more likely a spreadsheet's 0 or FALSE.
	MinKey = 8
	// MaxKey is the longest key, in bytes: room for a signed token.
	MaxKey = 4096
	// MaxKeys is the most live keys of one account. Its record lists ended ones too, while there is room.
	MaxKeys = 1000

	keyPrefix   = "smk_"
	keyIDPrefix = "key_"
	keyIDBytes  = 8
)

// Account is what an operator, or the customer, has set for an account. An
// account that is identified elsewhere needs no record. Records that the
// directory returns are shared and must not be changed.
type Account struct {
	ID          quota.AccountID `json:"id"`
	Plan        quota.PlanName  `json:"plan,omitempty"` // "" leaves it to the outside identity
	Rate        *int64          `json:"rate,omitempty"`
	Scans       *quota.Scans    `json:"scans,omitempty"`
	Overage     *quota.Scans    `json:"overage,omitempty"`
	Concurrency *int            `json:"concurrency,omitempty"`
	Queue       *int            `json:"queue,omitempty"`
	Suspended   bool            `json:"suspended,omitempty"`
	Created     time.Time       `json:"created"`
	Keys        []KeyID         `json:"keys,omitempty"` // after a crash, one may name a key that was not stored
	// Families has the keys' own limits, by the id of each family's first key.
	Families      map[KeyID]*Family `json:"families,omitempty"`
	Notifications *Notifications    `json:"notifications,omitempty"`
	// Doubted says that a repair has suspended the account, because an operator may have done so after the backup.
	Doubted bool `json:"doubted,omitempty"`
}

// Key is all that is stored of an API key.
type Key struct {
	Hash    KeyHash         `json:"-"`
	Account quota.AccountID `json:"account"`
	Name    string          `json:"name,omitempty"`
	Created time.Time       `json:"created"`
	Expires time.Time       `json:"expires,omitzero"`
	Revoked time.Time       `json:"revoked,omitzero"`
	// Family names the key's [Family], or is "" if it is in none. Successor is the key that a rotation has made from it.
	Family    KeyID `json:"family,omitempty"`
	Successor KeyID `json:"successor,omitempty"`
	// Doubted says that a repair has revoked the key, because an operator may have done so after the backup.
	Doubted bool `json:"doubted,omitempty"`
	// Erased says that its account was deleted. It is no key of a later account with the same id.
	Erased bool `json:"erased,omitempty"`
}

// Valid reports whether the key is neither revoked nor expired.
func (k *Key) Valid(now time.Time) bool {
	return k.Revoked.IsZero() && (k.Expires.IsZero() || now.Before(k.Expires))
}

// KeyState says whether a key works, or why not.
type KeyState string

// The states of a key.
const (
	KeyActive  KeyState = "active"
	KeyExpired KeyState = "expired"
	KeyRevoked KeyState = "revoked"
)

// State says how the key stands at a time.
func (k *Key) State(now time.Time) KeyState {
	switch {
	case k.Valid(now):
		return KeyActive
	case k.Revoked.IsZero():
		return KeyExpired
	}
	return KeyRevoked
}

// Secret is a key as its client sends it.
type Secret string

// NewSecret returns 256 random bits behind a recognisable prefix.
func NewSecret() Secret {
	var random [32]byte
	_, _ = rand.Read(random[:]) // it never fails
	return Secret(keyPrefix + base64.RawURLEncoding.EncodeToString(random[:]))
}

// Hash is what is stored in the key's place.
func (s Secret) Hash() KeyHash {
	var room [128]byte // spares all but the longest keys an allocation
	return sha256.Sum256(append(room[:0], s...))
}

// Check returns an error if no client could send this key. The error never repeats the key.
func (s Secret) Check() error {
	switch {
	case s == "":
		return errors.New("the key is empty")
	case len(s) > MaxKey:
		return fmt.Errorf("the key has %d bytes; the limit is %d", len(s), MaxKey)
	case strings.ContainsFunc(string(s), func(r rune) bool { return r <= ' ' || r > '~' }):
		return errors.New("the key holds a space or a character that is not ASCII")
	}
	return nil
}

// KeyHash is the SHA-256 of a key.
type KeyHash [sha256.Size]byte

// ID is the key's public name.
func (h KeyHash) ID() KeyID {
	var room [len(keyIDPrefix) + 2*keyIDBytes]byte
	return KeyID(hex.AppendEncode(append(room[:0], keyIDPrefix...), h[:keyIDBytes]))
}

// MarshalText writes hexadecimal.
func (h KeyHash) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h[:]), nil }

// UnmarshalText reads hexadecimal.
func (h *KeyHash) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(h)) {
		return errors.New("a key's hash is 64 hexadecimal digits")
	}
	_, err := hex.Decode(h[:], text)
	return err
}

// KeyID names a key without giving it away: the start of its hash.
type KeyID string

// prefix returns the start of the key's hash, filled up with zeros. That is enough to find its page.
func (id KeyID) prefix() (hash KeyHash, err error) {
	digits, ok := strings.CutPrefix(string(id), keyIDPrefix)
	start, err := hex.DecodeString(digits)
	if !ok || err != nil || len(start) != keyIDBytes {
		// The error does not repeat the id, which may be the key itself, pasted by mistake.
		return hash, fmt.Errorf("%w: a key id is %s and %d hexadecimal digits, as \"key list\" prints it", ErrNotFound, keyIDPrefix, 2*keyIDBytes)
	}
	copy(hash[:], start)
	return hash, nil
}

// CheckAccountID returns an error if a text cannot name an account.
func CheckAccountID(id quota.AccountID) error {
	text := string(id)
	switch {
	case text == "":
		return errors.New("the account id is empty")
	case len(text) > MaxAccountID:
		return fmt.Errorf("the account id has %d bytes; the limit is %d", len(text), MaxAccountID)
	case !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl):
		return fmt.Errorf("account id %q holds a control character or is not UTF-8", text)
	case strings.TrimSpace(text) != text:
		return fmt.Errorf("account id %q starts or ends with a space", text)
	}
	return nil
}
