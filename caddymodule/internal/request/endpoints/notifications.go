package endpoints

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
	"github.com/scanmeter/scanmeter/caddymodule/internal/webhook"
)

const (
	// MaxThresholds is the most alert thresholds of a plan, and of a customer.
	MaxThresholds = 10
	// maxSettingsFile bounds the size of a change to the settings.
	maxSettingsFile = 8 << 10
)

type notificationsBody struct {
	URL            *string           `json:"url"`
	Thresholds     []quota.Threshold `json:"thresholds"`
	PlanThresholds []quota.Threshold `json:"plan_thresholds"`
	Secret         webhook.Secret    `json:"secret"`
}

// notifications returns the endpoint that shows or changes an account's alert settings, or nil.
func (s *Set) notifications(r *http.Request) *Endpoint {
	switch {
	case s.Paths[Notifications] == "":
		return nil
	case reads(r):
		return &Endpoint{Answer: s.showNotifications}
	case r.Method == http.MethodPut:
		return &Endpoint{Answer: s.changeNotifications, MaxBody: maxSettingsFile}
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
		URL: orNull(n.URL, n.URL != ""), Secret: n.Secret,
		Thresholds: append([]quota.Threshold{}, n.Thresholds...), PlanThresholds: append([]quota.Threshold{}, c.Standing.Terms.Alerts...),
	})
}

func (s *Set) showNotifications(w http.ResponseWriter, c *Call) *refusal.Refusal {
	settings, err := s.Directory.Notifications(c.Context(), c.Standing.Account)
	return sendNotifications(w, c, settings, err)
}

// notificationsChange leaves alone what it does not name.
type notificationsChange struct {
	URL          json.RawMessage   `json:"url"`
	Thresholds   []json.RawMessage `json:"thresholds"`
	RotateSecret bool              `json:"rotate_secret"`

	// A client may send back what it read.
	PlanThresholds json.RawMessage `json:"plan_thresholds"`
	Secret         webhook.Secret  `json:"secret"`
}

func (s *Set) changeNotifications(w http.ResponseWriter, c *Call) *refusal.Refusal {
	var change notificationsChange
	var url string
	decoder := json.NewDecoder(bytes.NewReader(c.Content))
	decoder.DisallowUnknownFields()
	if !json.Valid(c.Content) || decoder.Decode(&change) != nil || change.URL != nil && json.Unmarshal(change.URL, &url) != nil {
		return refusal.New(refusal.InvalidRequest,
			"The body must be one JSON object with any of url (a string or null), thresholds (a list) and rotate_secret (a boolean), and nothing else.")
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
			n.Secret = webhook.NewSecret()
		}
	})
	return sendNotifications(w, c, settings, err)
}
