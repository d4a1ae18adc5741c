package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/account/standing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// How long a rotated key goes on working: unless the operator says, and at most.
const (
	DefaultOverlap = 24 * time.Hour
	MaxOverlap     = 365 * 24 * time.Hour
)

// The routes that change a key.
var (
	SetKey    = Route[KeyChange, Key]{"key/set", (*Service).setKey, checkKeys + ", and a repeat does no harm"}
	RotateKey = Route[KeyRotation, Key]{"key/rotate", (*Service).rotateKey, checkKeys + ", and a repeat cannot rotate the key twice"}
)

// KeyChange changes the limits of a key, and so of all its rotations. A nil limit stays as it is.
type KeyChange struct {
	ID directory.KeyID `json:"id"`
	directory.KeyLimits
	Clear []Setting `json:"clear,omitempty"`
}

// KeyRotation asks for a key's successor.
type KeyRotation struct {
	ID directory.KeyID `json:"id"`
	// OverlapSeconds is how long the old key goes on working, or nil for DefaultOverlap.
	OverlapSeconds *float64 `json:"overlap_seconds,omitempty"`
	// The new key expires when the old one would have, unless one of these says otherwise.
	Expires      time.Time `json:"expires,omitzero"`
	NeverExpires bool      `json:"never_expires,omitempty"`
}

func checkKeyLimits(limits directory.KeyLimits) error {
	if outside(limits.Rate, 1, plan.MaxRate) {
		return invalid("rate must be from 1 to %d; to stop a key, revoke it or set its scans to 0", plan.MaxRate)
	}
	if outside(limits.Scans, 0, quota.MaxScans) {
		return invalid("scans must be from 0 to %d", quota.MaxScans)
	}
	return nil
}

func (c *KeyChange) check() error {
	if !c.Any() && len(c.Clear) == 0 {
		return invalid("nothing to set; give scans, rate or clear")
	}
	given := map[Setting]bool{SettingRate: c.Rate != nil, SettingScans: c.Scans != nil}
	for _, setting := range c.Clear {
		set, known := given[setting]
		if !known {
			return invalid("%.80q cannot be cleared; scans and rate can", setting)
		}
		if set {
			return invalid("%s cannot be both set and cleared", setting)
		}
	}
	return checkKeyLimits(c.KeyLimits)
}

func (c *KeyChange) applyTo(limits *directory.KeyLimits) {
	limits.Scans, limits.Rate = cmp.Or(c.Scans, limits.Scans), cmp.Or(c.Rate, limits.Rate)
	if slices.Contains(c.Clear, SettingScans) {
		limits.Scans = nil
	}
	if slices.Contains(c.Clear, SettingRate) {
		limits.Rate = nil
	}
}

// describe words the change for the account's events.
func (c *KeyChange) describe(id directory.KeyID) quota.Change {
	var parts []string
	if c.Scans != nil {
		parts = append(parts, fmt.Sprint("scans ", *c.Scans))
	}
	if c.Rate != nil {
		parts = append(parts, fmt.Sprint("rate ", *c.Rate))
	}
	for _, setting := range slices.Compact(slices.Sorted(slices.Values(c.Clear))) {
		parts = append(parts, string(setting)+" cleared")
	}
	return quota.Change(fmt.Sprintf("key %s: %s", id, strings.Join(parts, ", ")))
}

// allowsFamilies refuses limits and rotations while an older node runs. That node would
// serve the key without its limits, and drop them when it next wrote their page.
func (s *Service) allowsFamilies() error { return s.checkActive(&quota.RaiseKey{}) }

// findKeyToChange brings the node up to date, and returns a key with its account's record.
func (s *Service) findKeyToChange(id directory.KeyID) (*directory.Key, *directory.Account, error) {
	if err := s.catchUp(); err != nil {
		return nil, nil, err
	}
	if err := s.allowsFamilies(); err != nil {
		return nil, nil, err
	}
	key, err := s.Directory.KeyByID(id)
	if err != nil {
		return nil, nil, keyError(err)
	}
	record, err := s.findAccount(key.Account)
	if err == nil && record == nil {
		err = errRefused(quota.Deleted)
	}
	return key, record, err
}

func (s *Service) setKey(ctx context.Context, c KeyChange) (Key, error) {
	if err := c.check(); err != nil {
		return Key{}, err
	}
	key, _, err := s.findKeyToChange(c.ID)
	if err != nil {
		return Key{}, err
	}
	key, record, err := s.Directory.ChangeKeyLimits(ctx, key, c.applyTo)
	if err != nil {
		return Key{}, keyError(err)
	}
	// Also if nothing changed, so that repeating the command completes one that was cut short.
	raise := &quota.RaiseKey{
		Account: key.Account, KeyID: quota.KeyID(key.FamilyID()),
		KeyLimits: quota.KeyLimits{Capped: true, Scans: standing.KeyCap(record.Families[key.FamilyID()].KeyLimits)},
	}
	if _, err := s.Ledger.Do(raise, ledger.SettleWithin); err != nil {
		return Key{}, fmt.Errorf(`the limits are stored, but the key's requests and jobs in progress may not follow until "key set" is run again: %w`, err)
	}
	if err := s.note(ctx, key.Account, c.describe(key.Hash.ID()), ""); err != nil {
		return Key{}, err
	}
	return s.describeKeys(key.Account, record, key)[0], nil
}

// check returns the overlap that the rotation asks for.
func (r *KeyRotation) check() (overlap time.Duration, _ error) {
	if r.NeverExpires && !r.Expires.IsZero() {
		return 0, invalid("give expires or never_expires, but not both")
	}
	overlap = DefaultOverlap
	if seconds := r.OverlapSeconds; seconds != nil {
		if *seconds < 0 || *seconds > MaxOverlap.Seconds() {
			return 0, invalid("the overlap must be from 0 to %d days", MaxOverlap/(24*time.Hour))
		}
		overlap = time.Duration(*seconds * float64(time.Second))
	}
	return overlap, checkKeyExpiry(r.Expires)
}

func (s *Service) rotateKey(ctx context.Context, wanted KeyRotation) (Key, error) {
	overlap, err := wanted.check()
	if err != nil {
		return Key{}, err
	}
	old, record, err := s.findKeyToChange(wanted.ID)
	if err != nil {
		return Key{}, err
	}
	rotation := directory.Rotation{Overlap: overlap, Expires: wanted.Expires.UTC()}
	if wanted.Expires.IsZero() && !wanted.NeverExpires {
		rotation.Expires = old.Expires
	}
	key, err := s.issueKey(ctx, record, func() (directory.Secret, *directory.Key, error) { return s.Directory.RotateKey(ctx, old, rotation) })
	if err != nil {
		return Key{}, err
	}
	// An error here is only logged, since the answer is the one chance to learn the new key.
	if err := s.note(ctx, old.Account, quota.Change("key "+old.Hash.ID()+" rotated to "+key.ID), ""); err != nil {
		s.Logger.Warn("a key was rotated", zap.String("key_id", string(old.Hash.ID())), zap.Error(err))
	}
	return key, nil
}
