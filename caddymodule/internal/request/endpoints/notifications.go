package endpoints

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/rawjson"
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
	Secret           webhook.Secret    `json:"secret,omitempty"`
	OldSecretsExpire *time.Time        `json:"old_secrets_expire_at"`
}

func settingsOf(c *Call, n *directory.Notifications) notificationsBody {
	return notificationsBody{
		URL: orNull(n.URL, n.URL != ""), Secret: n.Secret, OldSecretsExpire: n.OldSecretsExpire(time.Now()),
		Thresholds: append([]quota.Threshold{}, n.Thresholds...), PlanThresholds: append([]quota.Threshold{}, c.Standing.Terms.Alerts...),
	}
}

// notifications returns the endpoint that shows or changes an account's alert settings, or nil.
func (s *Set) notifications(r *http.Request) *Endpoint {
	return s.settingsEndpoint(r, func(w http.ResponseWriter, c *Call, n *directory.Notifications) *refusal.Refusal {
		return sendData(w, settingsOf(c, n))
	})
}

// settingsEndpoint is notifications with a choice of how the settings are sent.
func (s *Set) settingsEndpoint(r *http.Request, answer func(http.ResponseWriter, *Call, *directory.Notifications) *refusal.Refusal) *Endpoint {
	endpoint, act := &Endpoint{}, s.readNotifications
	switch {
	case s.Paths[Notifications] == "":
		return nil
	case r.Method == http.MethodPut:
		endpoint.MaxBody, act = maxSettingsBytes, s.changeNotifications
	case !reads(r):
		return nil
	}
	endpoint.Answer = func(w http.ResponseWriter, c *Call) *refusal.Refusal {
		if refused := c.RefuseIfRestricted("notification settings"); refused != nil {
			return refused
		}
		settings, refused := act(c)
		if refused != nil {
			return refused
		}
		return answer(w, c, settings)
	}
	return endpoint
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

func (s *Set) readNotifications(c *Call) (*directory.Notifications, *refusal.Refusal) {
	settings, err := s.Directory.Notifications(c.Context(), c.Standing.Account)
	if err != nil {
		return nil, refusal.Outage("the account's settings", err)
	}
	return settings, nil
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

func (s *Set) changeNotifications(c *Call) (*directory.Notifications, *refusal.Refusal) {
	var change notificationsChange
	var url string
	decoder := json.NewDecoder(bytes.NewReader(c.Content))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&change)
	if err == nil && change.URL != nil {
		err = json.Unmarshal(change.URL, &url)
	}
	if err != nil || !json.Valid(c.Content) {
		return nil, refusal.New(refusal.InvalidRequest,
			"The body must be one JSON object with any of url (a string or null), thresholds (a list), rotate_secret and end_old_secrets (booleans), and nothing else.")
	}
	if !rawjson.IsUnicode(change.URL) {
		return nil, refusal.New(refusal.InvalidRequest, "The url is not valid UTF-8.")
	}
	if err := s.CheckWebhookURL(url, c.Key); err != nil {
		return nil, refusal.New(refusal.InvalidRequest, "The url is not accepted: %v.", err)
	}
	thresholds, refused := s.parseThresholds(change.Thresholds)
	if refused != nil {
		return nil, refused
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
	if err != nil {
		return nil, refusal.Outage("the account's settings", err)
	}
	return settings, nil
}

// parseThresholds reads a list of strings and numbers, and drops repeats.
func (s *Set) parseThresholds(list []json.RawMessage) (thresholds []quota.Threshold, _ *refusal.Refusal) {
	if len(list) > MaxThresholds {
		return nil, refusal.New(refusal.InvalidRequest, "There are %d thresholds; the limit is %d.", len(list), MaxThresholds)
	}
	for _, raw := range list {
		var text string
		if json.Unmarshal(raw, &text) != nil { // many encoders escape the < of a low balance
			text = string(raw)
		}
		threshold, err := quota.ParseThreshold(text)
		if err != nil {
			return nil, refusal.New(refusal.InvalidRequest, "The %v.", err)
		}
		if !slices.Contains(thresholds, threshold) {
			thresholds = append(thresholds, threshold)
		}
	}
	// A node of an earlier version could read neither the stored threshold nor the account's requests, which carry it.
	if err := s.Ledger.Allows(&quota.Admit{Terms: &quota.Terms{OwnAlerts: thresholds}}); err != nil {
		refused := refusal.New(refusal.Unavailable, "The service is being upgraded, and an alert of a low balance cannot be set until that ends. Try again later.")
		refused.Fault = err
		return nil, refused.After(time.Minute)
	}
	return thresholds, nil
}
