package endpoints

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
	"github.com/scanmeter/scanmeter/caddymodule/internal/webhook"
)

const (
	// MaxThresholds is the most alert thresholds of a plan, and of a customer.
	MaxThresholds = 10
	// maxSettingsBytes is the size of the largest change to the settings.
	maxSettingsBytes = 8 << 10
)

// notificationsBody is the settings as a client sees them.
type notificationsBody struct {
	URL              *string           `json:"url"`
	Thresholds       []quota.Threshold `json:"thresholds"`
	PlanThresholds   []quota.Threshold `json:"plan_thresholds"`
	Secret           webhook.Secret    `json:"secret"`
	OldSecretsExpire *time.Time        `json:"old_secrets_expire_at"`
}

// notifications returns the endpoint that shows or changes an account's alert settings, or nil.
func (s *Set) notifications(r *http.Request) *Endpoint {
	switch {
	case s.Paths[Notifications] == "":
		return nil
	case reads(r):
		return &Endpoint{Answer: s.showNotifications}
	case r.Method == http.MethodPut:
		return &Endpoint{Answer: s.changeNotifications, MaxBody: maxSettingsBytes}
	}
	return nil
}

// CheckWebhookURL says why a URL that a customer gave with key cannot be stored and called. It accepts "".
func (s *Set) CheckWebhookURL(raw string, key directory.Secret) error {
	switch {
	case raw == "":
		return nil
	case key.AppearsIn(raw):
		return errors.New("the URL holds your API key, which is never stored; check the webhook's signature instead")
	}
	return s.Webhooks.CheckURL(raw)
}

func sendNotifications(w http.ResponseWriter, c *Call, n *directory.Notifications, err error) *refusal.Refusal {
	if err != nil {
		return refusal.Outage("the account's settings", err)
	}
	return sendData(w, notificationsBody{
		URL: orNull(n.URL, n.URL != ""), Secret: n.Secret, OldSecretsExpire: n.OldSecretsExpire(time.Now()),
		Thresholds: append([]quota.Threshold{}, n.Thresholds...), PlanThresholds: append([]quota.Threshold{}, c.Standing.Terms.Alerts...),
	})
}

func (s *Set) showNotifications(w http.ResponseWriter, c *Call) *refusal.Refusal {
	settings, err := s.Directory.Notifications(c.Context(), c.Standing.Account)
	return sendNotifications(w, c, settings, err)
}

// notificationsChange is the body of a PUT. What it does not name stays as it is.
type notificationsChange struct {
	URL           json.RawMessage   `json:"url"`
	Thresholds    []json.RawMessage `json:"thresholds"`
	RotateSecret  bool              `json:"rotate_secret"`
	EndOldSecrets bool              `json:"end_old_secrets"`

	// These are accepted and ignored, so that a client may send back what it read.
	PlanThresholds   json.RawMessage `json:"plan_thresholds"`
	Secret           webhook.Secret  `json:"secret"`
	OldSecretsExpire json.RawMessage `json:"old_secrets_expire_at"`
}

func (s *Set) changeNotifications(w http.ResponseWriter, c *Call) *refusal.Refusal {
	var change notificationsChange
	var url string
	decoder := json.NewDecoder(bytes.NewReader(c.Content))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&change)
	if err == nil && change.URL != nil {
		err = json.Unmarshal(change.URL, &url)
	}
	if err != nil || !json.Valid(c.Content) {
		return refusal.New(refusal.InvalidRequest,
			"The body must be one JSON object with any of url (a string or null), thresholds (a list), rotate_secret and end_old_secrets (booleans), and nothing else.")
	}
	if err := s.CheckWebhookURL(url, c.Key); err != nil {
		return refusal.New(refusal.InvalidRequest, "The url is not accepted: %v.", err)
	}
	if len(change.Thresholds) > MaxThresholds {
		return refusal.New(refusal.InvalidRequest, "There are %d thresholds; the limit is %d.", len(change.Thresholds), MaxThresholds)
	}
	var thresholds []quota.Threshold
	for _, raw := range change.Thresholds {
		threshold, err := quota.ParseThreshold(strings.Trim(string(raw), `"`))
		if err != nil {
			return refusal.New(refusal.InvalidRequest, "The %v.", err)
		}
		if !slices.Contains(thresholds, threshold) {
			thresholds = append(thresholds, threshold)
		}
	}
	settings, err := s.Directory.ChangeNotifications(c.Context(), c.Standing.Account, func(n *directory.Notifications) {
		if change.URL != nil {
			n.URL = url
		}
		if change.Thresholds != nil {
			n.Thresholds = thresholds
		}
		if change.RotateSecret {
			n.RotateSecret(time.Now())
		}
		if change.EndOldSecrets { // after the rotation, so that one call replaces a secret that has leaked
			n.EndOldSecrets()
		}
	})
	return sendNotifications(w, c, settings, err)
}
