// Package console serves the operators' page and its data. It changes nothing,
// and leaves it to its caller to decide who may look.
package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/node"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
	"github.com/scanmeter/scanmeter/caddymodule/internal/web/pages"
	"github.com/scanmeter/scanmeter/caddymodule/internal/web/summary"
)

// The views that the page asks for.
const (
	accountsView pages.View = "accounts"
	accountView  pages.View = "account"
	healthView   pages.View = "health"
)

// readWithin bounds the reading of one view.
const readWithin = 20 * time.Second

// Console is safe for concurrent use.
type Console struct {
	node     *node.Node
	settings *node.Settings
	rankings rankings
}

// New returns a console that judges accounts by the plans in settings.
func New(n *node.Node, settings *node.Settings) *Console {
	return &Console{node: n, settings: settings, rankings: rankings{turn: make(chan struct{}, 1)}}
}

// refusal is a fault of the request.
type refusal struct {
	status int
	detail string
}

func (r *refusal) Error() string { return r.detail }

func refuse(status int, format string, args ...any) error {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

// Serve answers a request of the named user.
func (c *Console) Serve(w http.ResponseWriter, r *http.Request, user string) {
	ctx, cancel := context.WithTimeout(r.Context(), readWithin)
	defer cancel()
	w.Header().Set("X-Content-Type-Options", "nosniff")
	var err error
	switch view := pages.ViewOf(r); {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		err = refuse(http.StatusMethodNotAllowed, `The console only reads. Make changes with "caddy scanmeter".`)
	case view == pages.Document:
		pages.Console{User: user}.Serve(w)
	case view == accountsView:
		err = c.sendAccounts(ctx, w, r.URL.Query())
	case view == accountView:
		err = c.sendAccount(ctx, w, quota.AccountID(r.URL.Query().Get("id")))
	case view == healthView:
		dialect.WriteJSON(w, http.StatusOK, c.node.Status(ctx))
	default:
		err = refuse(http.StatusNotFound, "The console has no such view.")
	}
	if refused := new(refusal); errors.As(err, &refused) {
		http.Error(w, refused.detail, refused.status)
	} else if err != nil {
		http.Error(w, fmt.Sprintf("Accounts cannot be read just now: %v.", err), http.StatusServiceUnavailable)
	}
}

func (c *Console) sendAccounts(ctx context.Context, w http.ResponseWriter, query url.Values) error {
	wanted, err := parseFilter(query)
	if err != nil {
		return err
	}
	ranked, err := c.rankings.get(ctx, c.rank)
	if err != nil {
		return err
	}
	dialect.WriteJSON(w, http.StatusOK, ranked.list(wanted))
	return nil
}

// rank needs a ledger that is up to date, since one that is not may be empty.
func (c *Console) rank(ctx context.Context) (*ranking, error) {
	if err := c.node.Ledger.Ready(); err != nil {
		return nil, err
	}
	records, err := c.node.Directory.AllAccounts(ctx)
	if err != nil {
		return nil, err
	}
	return rank(c.node.Ledger.View, records, c.settings), nil
}

// accountBody names each thing that is shown, so that no secret of a stored record can follow.
type accountBody struct {
	Usage      summary.Summary   `json:"usage"`
	State      state             `json:"state"`
	Created    time.Time         `json:"created,omitzero"`
	Overrides  []string          `json:"overrides"`
	Thresholds []quota.Threshold `json:"thresholds"`
	// WebhookHost leaves out the rest of the URL, which may hold a token.
	WebhookHost string           `json:"webhook_host,omitempty"`
	Keys        []keyBody        `json:"keys"`
	Receipts    []events.Receipt `json:"receipts"` // nil if they could not be read
}

type keyBody struct {
	ID      directory.KeyID `json:"id"`
	Name    string          `json:"name,omitempty"`
	Created time.Time       `json:"created"`
	Expires time.Time       `json:"expires,omitzero"`
	Revoked time.Time       `json:"revoked,omitzero"`
}

func (c *Console) sendAccount(ctx context.Context, w http.ResponseWriter, id quota.AccountID) error {
	if err := directory.CheckAccountID(id); err != nil {
		return refuse(http.StatusBadRequest, "There is no such account: %v.", err)
	}
	if err := c.node.Ledger.Ready(); err != nil {
		return err
	}
	record, err := c.node.Directory.Account(id, directory.Soon())
	if err != nil {
		return err
	}
	body := accountBody{Overrides: []string{}, Thresholds: []quota.Threshold{}, Keys: []keyBody{}}
	known := true
	c.node.Ledger.View(func(s *quota.State, ahead time.Duration) {
		now, m := s.Now().Add(ahead), member{id: id, lastPlan: s.Plan(id), record: record}
		m.findTerms(c.settings)
		known = record != nil || m.lastPlan != ""
		body.Usage, body.State = summary.Of(s, id, m.terms, now), m.stateAt(s.Usage(id, now.Month(), m.terms))
		for _, threshold := range slices.Concat(m.terms.Alerts, m.terms.OwnAlerts) {
			if !slices.Contains(body.Thresholds, threshold) {
				body.Thresholds = append(body.Thresholds, threshold)
			}
		}
	})
	if !known {
		return refuse(http.StatusNotFound, "There is no account %q.", id)
	}
	if record != nil {
		keys, err := c.node.Directory.Keys(record)
		if err != nil {
			return err
		}
		body.describe(record, keys)
	}
	if receipts, err := c.node.Receipts.Recent(ctx, id, summary.Receipts); err == nil {
		body.Receipts = append([]events.Receipt{}, receipts...)
	}
	dialect.WriteJSON(w, http.StatusOK, body)
	return nil
}

func (b *accountBody) describe(record *directory.Account, keys []*directory.Key) {
	b.Created = record.Created
	if record.Scans != nil {
		b.Overrides = append(b.Overrides, "scans")
	}
	if record.Rate != nil {
		b.Overrides = append(b.Overrides, "rate")
	}
	if record.Notifications != nil {
		if target, err := url.Parse(record.Notifications.URL); err == nil {
			b.WebhookHost = target.Host
		}
	}
	for _, key := range slices.Backward(keys) {
		b.Keys = append(b.Keys, keyBody{ID: key.Hash.ID(), Name: key.Name, Created: key.Created, Expires: key.Expires, Revoked: key.Revoked})
	}
}
