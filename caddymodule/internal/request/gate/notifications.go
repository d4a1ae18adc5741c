package gate

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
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

func (v *Visit) sendNotifications(n *directory.Notifications, err error) *dialect.Refusal {
	if err != nil {
		return v.unavailable("the account's settings", err)
	}
	return sendData(v, notificationsBody{
		URL: orNull(n.URL, n.URL != ""), Secret: n.Secret,
		Thresholds: append([]quota.Threshold{}, n.Thresholds...), PlanThresholds: append([]quota.Threshold{}, v.plan.Terms.Alerts...),
	})
}

func (v *Visit) showNotifications(quota.Result) *dialect.Refusal {
	return v.sendNotifications(v.gate.node.Directory.Notifications(v.r.Context(), v.account))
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

func (v *Visit) changeNotifications(quota.Result) *dialect.Refusal {
	v.body.limit = maxSettingsFile
	body, refusal := v.wholeBody()
	if refusal != nil {
		return refusal
	}
	var change notificationsChange
	var url string
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if !json.Valid(body) || decoder.Decode(&change) != nil || change.URL != nil && json.Unmarshal(change.URL, &url) != nil {
		return dialect.Refuse(dialect.InvalidRequest,
			"The body must be one JSON object with any of url (a string or null), thresholds (a list) and rotate_secret (a boolean), and nothing else.")
	}
	if err := v.checkWebhookURL(url); err != nil {
		return dialect.Refuse(dialect.InvalidRequest, "The url is not accepted: %v.", err)
	}
	if len(change.Thresholds) > MaxThresholds {
		return dialect.Refuse(dialect.InvalidRequest, "There are %d thresholds; the limit is %d.", len(change.Thresholds), MaxThresholds)
	}
	var thresholds []quota.Threshold
	for _, raw := range change.Thresholds {
		threshold, err := quota.ParseThreshold(strings.Trim(string(raw), `"`))
		if err != nil {
			return dialect.Refuse(dialect.InvalidRequest, "The %v.", err)
		}
		if !slices.Contains(thresholds, threshold) {
			thresholds = append(thresholds, threshold)
		}
	}
	return v.sendNotifications(v.gate.node.Directory.ChangeNotifications(v.r.Context(), v.account, func(n *directory.Notifications) {
		if change.URL != nil {
			n.URL = url
		}
		if change.Thresholds != nil {
			n.Thresholds = thresholds
		}
		if change.RotateSecret {
			n.Secret = webhook.NewSecret()
		}
	}))
}
