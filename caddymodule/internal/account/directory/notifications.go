package directory

import (
	"context"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/webhook"
)

const (
	// OldSecretLifetime is how long a webhook secret goes on signing after it is
	// replaced, so that its receiver has time to learn the new one.
	OldSecretLifetime = 24 * time.Hour
	// MaxOldSecrets is the most replaced secrets that sign a message beside the present one.
	MaxOldSecrets = 10
)

// Notifications are a customer's own webhook settings.
type Notifications struct {
	URL        string            `json:"url,omitempty"`
	Thresholds []quota.Threshold `json:"thresholds,omitempty"`
	Secret     webhook.Secret    `json:"secret"`
	// OldSecrets are the secrets that rotations have replaced, oldest first. Some may have expired.
	OldSecrets []OldSecret `json:"old_secrets,omitempty"`
}

// OldSecret is a webhook secret that has been replaced, and signs until it expires.
type OldSecret struct {
	Secret  webhook.Secret `json:"secret"`
	Expires time.Time      `json:"expires"`
}

// RotateSecret makes a new secret, and lets the present one go on signing for
// [OldSecretLifetime]. The secrets of earlier rotations keep their own expiry.
func (n *Notifications) RotateSecret(now time.Time) {
	old := n.unexpired(now)
	if len(old) >= MaxOldSecrets {
		// A receiver that has followed none of the rotations has the oldest secret,
		// and one that follows them has a recent one. So the second oldest goes.
		old = slices.Delete(old, 1, 2)
	}
	n.OldSecrets = append(old, OldSecret{Secret: n.Secret, Expires: now.UTC().Add(OldSecretLifetime).Truncate(time.Second)})
	n.Secret = webhook.NewSecret()
}

// EndOldSecrets makes the present secret the only one that signs.
func (n *Notifications) EndOldSecrets() { n.OldSecrets = nil }

// SigningSecrets returns the secrets that sign a message sent now, the present one first.
func (n *Notifications) SigningSecrets(now time.Time) []webhook.Secret {
	secrets := []webhook.Secret{n.Secret}
	for _, old := range n.unexpired(now) {
		secrets = append(secrets, old.Secret)
	}
	return secrets
}

// OldSecretsExpire returns when the last old secret stops signing, or nil if none signs now.
func (n *Notifications) OldSecretsExpire(now time.Time) *time.Time {
	old := n.unexpired(now)
	if len(old) == 0 {
		return nil
	}
	return &old[len(old)-1].Expires
}

// unexpired returns a copy of the old secrets that still sign.
func (n *Notifications) unexpired(now time.Time) []OldSecret {
	return slices.DeleteFunc(slices.Clone(n.OldSecrets), func(old OldSecret) bool { return !now.Before(old.Expires) })
}

// ChangeNotifications edits an account's webhook settings, giving it a secret if it has none.
func (d *Directory) ChangeNotifications(ctx context.Context, id quota.AccountID, edit func(*Notifications)) (*Notifications, error) {
	record, err := d.ChangeAccount(ctx, id, func(record *Account, _ bool) error {
		if record.Notifications == nil {
			record.Notifications = &Notifications{Secret: webhook.NewSecret()}
		}
		edit(record.Notifications)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return record.Notifications, nil
}

// Notifications returns an account's webhook settings, giving it a secret if it has none.
func (d *Directory) Notifications(ctx context.Context, id quota.AccountID) (*Notifications, error) {
	record, err := d.Account(id, Soon())
	if err != nil {
		return nil, err
	}
	if record != nil && record.Notifications != nil {
		return record.Notifications, nil
	}
	return d.ChangeNotifications(ctx, id, func(*Notifications) {})
}
