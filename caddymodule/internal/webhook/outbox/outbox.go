// Package outbox sends the webhooks that the ledger holds: jobs' callbacks and
// usage alerts. The ledger counts the attempts and spaces them, so they go on
// across restarts and from any node.
package outbox

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/jobs"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
	"github.com/scanmeter/scanmeter/caddymodule/internal/webhook"
)

const (
	// maxSending is how many webhooks a node sends at once.
	maxSending = 64
	// maxPerLane is how many of them may be of one lane, so that one customer's
	// dead receiver does not hold up the others.
	maxPerLane = 4
	// searchPause is the least time between two searches for due webhooks. The
	// ledger applies no command while one runs.
	searchPause = 20 * time.Millisecond
)

// lane is a group of webhooks that share maxPerLane: those to one account, or
// those to the operator about that account.
type lane struct {
	account    quota.AccountID
	toOperator bool
}

func laneOf(d *quota.Delivery) lane { return lane{d.Account, d.Kind == quota.AlertToOperator} }

// Settings are what the operator has configured for webhooks.
type Settings struct {
	// URL is where the operator's alerts go, or "".
	URL string
	// Secrets each sign those alerts: the present secret, then any old ones.
	Secrets []webhook.Secret
	// Policy limits where customers' URLs may lead.
	Policy webhook.Policy
}

// Ledger is the part of the ledger that an outbox uses.
type Ledger interface {
	Ready() error
	DueWebhooks(limit int, keep func(quota.Delivery) bool) []quota.Delivery
	Job(quota.RequestID) (quota.JobView, bool)
	Do(quota.Command, time.Duration) (quota.Result, error)
	Submit(quota.Command, ledger.Options) *ledger.Call
}

// Directory is where a customer's webhook URL and secrets are read.
type Directory interface {
	Notifications(context.Context, quota.AccountID) (*directory.Notifications, error)
}

// Outbox sends due webhooks from one node.
type Outbox struct {
	Ledger    Ledger
	Directory Directory
	Logger    *zap.Logger
	Settings  func() Settings
	// Wake says that a webhook may have become due.
	Wake chan struct{}

	mu      sync.Mutex
	sending map[quota.DeliveryID]lane
}

// errUnwanted means that there is nothing left to send, or nobody to send it to.
var errUnwanted = errors.New("the webhook is no longer wanted")

// Run sends until ctx ends.
func (o *Outbox) Run(ctx context.Context) {
	o.sending = map[quota.DeliveryID]lane{}
	var senders sync.WaitGroup
	defer senders.Wait()
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-o.Wake:
		case <-ticker.C:
		}
		for _, d := range o.takeDue() {
			senders.Go(func() { o.finish(d.ID, o.dispatch(ctx, &d)) })
		}
		time.Sleep(searchPause)
	}
}

// takeDue returns the due webhooks for which there is room, and counts them as being sent.
func (o *Outbox) takeDue() []quota.Delivery {
	if o.Ledger.Ready() != nil {
		return nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	busy := map[lane]int{}
	for _, taken := range o.sending {
		busy[taken]++
	}
	due := o.Ledger.DueWebhooks(maxSending-len(o.sending), func(d quota.Delivery) bool {
		if _, ours := o.sending[d.ID]; ours || busy[laneOf(&d)] >= maxPerLane {
			return false
		}
		busy[laneOf(&d)]++
		return true
	})
	for _, d := range due {
		o.sending[d.ID] = laneOf(&d)
	}
	return due
}

// finish frees a webhook's place. If an attempt was made, another webhook of its
// lane may be waiting, so Run is woken.
func (o *Outbox) finish(id quota.DeliveryID, tried bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.sending, id)
	if tried {
		select {
		case o.Wake <- struct{}{}:
		default:
		}
	}
}

// dispatch claims the next attempt in the ledger, makes it, and records how it
// went. It returns false if the claim failed, as when another node was first.
func (o *Outbox) dispatch(ctx context.Context, d *quota.Delivery) bool {
	attempt := d.Attempts + 1
	claim, err := o.Ledger.Do(&quota.Dispatch{Delivery: d.ID, Attempt: attempt}, ledger.AdmitWithin)
	if err != nil || claim.Outcome != quota.Done {
		return false
	}
	err = o.send(ctx, d)
	gone := errors.Is(err, webhook.StatusError{Status: http.StatusGone})
	retry := err != nil && !gone && !errors.Is(err, errUnwanted)
	if retry {
		o.Logger.Warn("a webhook was not delivered", zap.String("account", string(d.Account)),
			zap.Int("attempt", attempt), zap.Bool("last", attempt >= quota.MaxDispatches), zap.Error(err))
	}
	o.Ledger.Submit(&quota.Dispatched{Delivery: d.ID, Attempt: attempt, Retry: retry}, ledger.Options{})
	return true
}

// callback is a job's final status, with the members that Standard Webhooks asks for.
type callback struct {
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	jobs.Status
}

func (o *Outbox) send(ctx context.Context, d *quota.Delivery) error {
	settings := o.Settings()
	message, url, err := o.compose(d)
	if err != nil {
		return err
	}
	if d.Kind == quota.AlertToOperator {
		if settings.URL == "" {
			return errors.New("this node has no webhook configured")
		}
		return webhook.NewTrustedSender().Send(ctx, settings.URL, settings.Secrets, message)
	}
	customer, err := o.Directory.Notifications(ctx, d.Account)
	if err != nil {
		return err
	}
	if d.Kind == quota.AlertToCustomer {
		url = customer.URL
	}
	if url == "" {
		return errUnwanted
	}
	return webhook.NewSender(settings.Policy).Send(ctx, url, customer.SigningSecrets(time.Now()), message)
}

// compose returns the message and, for a job, its URL.
func (o *Outbox) compose(d *quota.Delivery) (message webhook.Message, url string, err error) {
	if d.Kind != quota.JobCallback {
		message.ID = "alert_" + d.Alert.ID()
		message.Body, err = json.Marshal(events.From(&d.Alert))
		return message, "", err
	}
	job, kept := o.Ledger.Job(d.Job)
	if !kept {
		return message, "", errUnwanted
	}
	status := jobs.StatusOf(&job)
	message.ID = "job_" + job.ID.String()
	message.Body, err = json.Marshal(callback{Type: "job." + string(status.Stage), Timestamp: status.Ended, Status: status})
	return message, job.Callback, err
}
