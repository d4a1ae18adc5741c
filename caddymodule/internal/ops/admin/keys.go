package admin

import (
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
}

// KeyName names a key by its id.
type KeyName struct {
	ID directory.KeyID `json:"id"`
}

// KeyState says whether a key works.
type KeyState string

// The states of a key.
const (
	KeyActive  KeyState = "active"
	KeyExpired KeyState = "expired"
	KeyRevoked KeyState = "revoked"
)

// Key describes a key.
type Key struct {
	ID    directory.KeyID `json:"id"`
	State KeyState        `json:"state"`
	directory.Key
	// Secret is the key itself, in the answer that creates it and never again.
	Secret directory.Secret `json:"key,omitempty"`
}

func describeKey(stored *directory.Key) Key {
	key := Key{ID: stored.Hash.ID(), State: KeyActive, Key: *stored}
	if !stored.Revoked.IsZero() {
		key.State = KeyRevoked
	} else if !stored.Valid(time.Now()) {
		key.State = KeyExpired
	}
	return key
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

func (s *Service) createKey(ctx context.Context, wanted NewKey) (Key, error) {
	if err := checkText("name", wanted.Name, MaxKeyName); err != nil {
		return Key{}, err
	}
	if !wanted.Expires.IsZero() && !wanted.Expires.After(time.Now()) {
		return Key{}, invalid("the key would expire at %s, which is past", wanted.Expires.UTC().Format(time.RFC3339))
	}
	record, err := s.findAccount(wanted.Account)
	switch {
	case err != nil:
		return Key{}, err
	case record == nil:
		return Key{}, missing(`account %q has no record to hold a key; run "account create" first`, wanted.Account)
	case len(record.Keys) >= directory.MaxKeys:
		return Key{}, conflict("account %q has %d keys, revoked ones included, which is the limit", wanted.Account, directory.MaxKeys)
	}
	secret, stored, err := s.Directory.CreateKey(ctx, wanted.Account, wanted.Name, wanted.Expires.UTC())
	if err != nil {
		return Key{}, err
	}
	key := describeKey(stored)
	key.Secret = secret
	return key, nil
}

func (s *Service) listKeys(_ context.Context, name AccountName) ([]Key, error) {
	keys := []Key{}
	record, err := s.findAccount(name.Account)
	if err != nil || record == nil {
		return keys, err
	}
	stored, err := s.Directory.Keys(record)
	for _, key := range stored {
		keys = append(keys, describeKey(key))
	}
	return keys, err
}

func (s *Service) revokeKey(ctx context.Context, name KeyName) (Key, error) {
	if err := s.catchUp(); err != nil {
		return Key{}, err
	}
	stored, err := s.Directory.RevokeKey(ctx, name.ID)
	if errors.Is(err, directory.ErrNotFound) {
		return Key{}, missing("%w", err)
	} else if err != nil {
		return Key{}, err
	}
	return describeKey(stored), nil
}
