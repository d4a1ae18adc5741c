package admin

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// MaxKeyName is the longest name of a key, in bytes.
const MaxKeyName = 100

// NewKey asks for a key. With a zero Expires it lasts until it is revoked.
type NewKey struct {
	Account quota.AccountID `json:"account"`
	Name    string          `json:"name,omitempty"`
	Expires time.Time       `json:"expires,omitzero"`
	directory.KeyLimits
}

// KeyRevocation asks to end a key. A Reason is recorded among the account's events.
type KeyRevocation struct {
	ID     directory.KeyID `json:"id"`
	Reason quota.Reason    `json:"reason,omitempty"`
}

// Key describes a key.
type Key struct {
	ID    directory.KeyID    `json:"id"`
	State directory.KeyState `json:"state"`
	directory.Key
	// Scans and Rate are the key's own limits, or nil. Used is its scans in the present
	// period. A key shares all three with those that rotations have made from it, or it from.
	Scans *quota.Scans `json:"scans"`
	Rate  *int64       `json:"rate"`
	Used  quota.Scans  `json:"used"`
	// Secret is the key itself, in the answer that creates it and never again.
	Secret directory.Secret `json:"key,omitempty"`
}

// describeKeys returns keys of one account as the routes answer with them. record may be nil.
func (s *Service) describeKeys(account quota.AccountID, record *directory.Account, stored ...*directory.Key) []Key {
	now := s.standingOf(account, record)
	books, _ := s.Ledger.Books(account)
	keys := make([]Key, len(stored))
	for i, one := range stored {
		key := Key{ID: one.Hash.ID(), State: one.State(time.Now()), Key: *one, Used: now.FamilyUsed(books, quota.KeyID(one.FamilyID()))}
		if record != nil && record.Families[one.FamilyID()] != nil {
			limits := record.Families[one.FamilyID()].KeyLimits
			key.Scans, key.Rate = limits.Scans, limits.Rate
		}
		keys[i] = key
	}
	return keys
}

// checkText refuses an operator's free text if it is longer than limit bytes, or more than one line.
func checkText(what, text string, limit int) error {
	if len(text) > limit {
		return invalid("the %s has %d bytes; the limit is %d", what, len(text), limit)
	}
	if !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return invalid("the %s holds a line break or another control character", what)
	}
	return nil
}

// keyError gives an error of the directory its HTTP status.
func keyError(err error) error {
	if errors.Is(err, directory.ErrNotFound) {
		return missing("%w", err)
	}
	for _, refused := range []error{directory.ErrTooManyKeys, directory.ErrKeyEnded, directory.ErrRotated, directory.ErrLimitsLost} {
		if errors.Is(err, refused) {
			return conflict("%w", err)
		}
	}
	return err
}

func checkKeyExpiry(expires time.Time) error {
	if !expires.IsZero() && !expires.After(time.Now()) {
		return invalid("the key would expire at %s, which is past", expires.UTC().Format(time.RFC3339))
	}
	if expires.UTC().Year() > 9999 { // which JSON cannot hold
		return invalid("the key would expire after the year 9999 in UTC; for a key that lasts, give no expiry")
	}
	return nil
}

func (s *Service) createKey(ctx context.Context, wanted NewKey) (Key, error) {
	if err := cmp.Or(checkText("name", wanted.Name, MaxKeyName), checkKeyExpiry(wanted.Expires), checkKeyLimits(wanted.KeyLimits)); err != nil {
		return Key{}, err
	}
	record, err := s.findAccount(wanted.Account)
	switch {
	case err != nil:
		return Key{}, err
	case s.Ledger.Profile(wanted.Account).Deleted:
		return Key{}, errRefused(quota.Deleted)
	case record == nil:
		return Key{}, missing(`account %q has no record to hold a key; run "account create" first`, wanted.Account)
	case wanted.Any():
		if err := s.allowsFamilies(); err != nil {
			return Key{}, err
		}
	}
	key, err := s.issueKey(ctx, record, func() (directory.Secret, *directory.Key, error) {
		return s.Directory.CreateKey(ctx, wanted.Account, directory.NewKey{Name: wanted.Name, Expires: wanted.Expires.UTC(), Limits: wanted.KeyLimits})
	})
	key.Scans, key.Rate = wanted.Scans, wanted.Rate // record is from before the key
	return key, err
}

// issueKey calls create, and describes the new key with its secret. A deletion of the
// account may have missed a key that was being stored, so such a key is revoked here.
func (s *Service) issueKey(ctx context.Context, record *directory.Account, create func() (directory.Secret, *directory.Key, error)) (Key, error) {
	before := s.Ledger.Profile(record.ID)
	secret, stored, err := create()
	if err != nil {
		return Key{}, keyError(err)
	}
	after := s.Ledger.Profile(record.ID)
	if after.Deleted || after.DeletedAt != before.DeletedAt {
		_, err := s.Directory.RevokeKey(context.WithoutCancel(ctx), stored.Hash.ID())
		return Key{}, errors.Join(errRefused(quota.Deleted), err)
	}
	key := s.describeKeys(record.ID, record, stored)[0]
	key.Secret = secret
	return key, nil
}

func (s *Service) listKeys(_ context.Context, name AccountName) ([]Key, error) {
	record, err := s.findAccount(name.Account)
	if err != nil || record == nil {
		return []Key{}, err
	}
	stored, err := s.Directory.Keys(record)
	return s.describeKeys(record.ID, record, stored...), err
}

func (s *Service) revokeKey(ctx context.Context, order KeyRevocation) (Key, error) {
	if err := s.catchUp(); err != nil {
		return Key{}, err
	}
	if err := s.checkNote(order.Reason); err != nil {
		return Key{}, err
	}
	stored, err := s.Directory.RevokeKey(ctx, order.ID)
	if err != nil {
		return Key{}, keyError(err)
	}
	if stored.Erased { // its account is gone, and one of the same id has nothing to do with it
		return s.describeKeys(stored.Account, nil, stored)[0], nil
	}
	if err := s.note(ctx, stored.Account, quota.Change("key "+stored.Hash.ID()+" revoked"), order.Reason); err != nil {
		return Key{}, err
	}
	record, _ := s.Directory.Account(stored.Account, directory.Soon()) // a key can be revoked while its account's page is damaged
	return s.describeKeys(stored.Account, record, stored)[0], nil
}
