// Package console serves the operators' page, its data, and the changes that can be
// made on it. It leaves it to its caller to decide who may look, and who may change.
package console

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/account/standing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/admin"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/health"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/metrics"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/rawjson"
	"github.com/scanmeter/scanmeter/caddymodule/internal/web/pages"
	"github.com/scanmeter/scanmeter/caddymodule/internal/web/summary"
)

// readWithin bounds the reading of a view that answers with JSON.
const readWithin = 25 * time.Second

// Ledger is the part of the ledger that the console reads.
type Ledger interface {
	standing.Ledger
	Ready() error
	Now() quota.Instant
	Accounts() []quota.AccountID
}

// Config is the parts of a node that a Console uses.
type Config struct {
	Ledger    Ledger
	Directory *directory.Directory
	Accounts  *summary.Reader
	Health    *health.Monitor
	Metrics   *metrics.Metrics
	Plans     standing.Plans
	// Admin returns what makes the changes. Logger gets a line for each.
	Admin  func() *admin.Service
	Logger *zap.Logger
}

// Console serves the page and its data. It is safe for concurrent use.
type Console struct {
	Config
	rankings *cache[struct{}, *ranking]
	totals   *cache[quota.Month, *periodTotals]
	orders   orders
}

// New returns a console.
func New(config Config) *Console {
	return &Console{Config: config, rankings: newCache[struct{}, *ranking](), totals: newCache[quota.Month, *periodTotals]()}
}

// User is somebody whom Caddy has authenticated, and who may look.
type User struct {
	Name string
	// Operator says that the user may also make changes.
	Operator bool
}

// call is one request to the console.
type call struct {
	*http.Request
	w    http.ResponseWriter
	user User
}

// view is one thing that the page can ask for. serve writes the answer, or writes nothing and returns an error.
type view struct {
	method string
	serve  func(*Console, call) error
}

// views has every view by its name. Whatever a person types goes in the body
// of a POST, because a URL is kept in logs, and people paste keys into search boxes.
var views = map[pages.View]view{
	pages.Document: {http.MethodGet, (*Console).sendPage},
	"health":       {http.MethodGet, inJSON((*Console).readHealth)},
	"refusals":     {http.MethodGet, inJSON((*Console).readRefusals)},
	"accounts":     {http.MethodGet, inJSON((*Console).listAccounts)},
	"totals":       {http.MethodGet, inJSON((*Console).readTotals)},
	"statement":    {http.MethodGet, (*Console).sendStatement},
	"search":       {http.MethodPost, inJSON((*Console).search)},
	"receipt":      {http.MethodPost, inJSON((*Console).findReceipt)},

	// These are of the account that the parameter id names.
	"account":  {http.MethodGet, inJSON((*Console).readAccount)},
	"keys":     {http.MethodGet, inJSON((*Console).readKeyUsage)},
	"csv":      {http.MethodGet, (*Console).sendCSV},
	"requests": {http.MethodPost, inJSON((*Console).listRequests)},

	// This is the only one that changes anything.
	"change": {http.MethodPost, inJSON((*Console).change)},
}

// inJSON makes a view of a function that returns its answer.
func inJSON[Answer any](read func(*Console, context.Context, call) (Answer, error)) func(*Console, call) error {
	return func(c *Console, r call) error {
		ctx, cancel := context.WithTimeout(r.Context(), readWithin)
		defer cancel()
		answer, err := read(c, ctx, r)
		if err == nil {
			dialect.WriteJSON(r.w, http.StatusOK, answer)
		}
		return err
	}
}

// decode reads the request's body. Its error repeats nothing of it.
func (r call) decode(into any) error {
	body, err := io.ReadAll(http.MaxBytesReader(r.w, r.Body, summary.MaxQueryBytes))
	if err != nil || !rawjson.IsUnicode(body) || json.Unmarshal(body, into) != nil {
		return refuse(http.StatusBadRequest, "The body must be one JSON object of at most %d bytes of UTF-8, with valid members.", summary.MaxQueryBytes)
	}
	return nil
}

// month reads the parameter that names a period.
func (r call) month() (quota.Month, error) {
	month, err := quota.ParseMonth(r.URL.Query().Get("month"))
	if err != nil {
		return 0, refuse(http.StatusBadRequest, "The %v.", err)
	}
	return month, nil
}

// refusal is an error that is worded for the page, with its HTTP status. Any other error is answered with 503.
type refusal struct {
	status int
	detail string
}

func (r *refusal) Error() string { return r.detail }

func refuse(status int, format string, args ...any) error {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

// Serve answers a user's request.
func (c *Console) Serve(w http.ResponseWriter, r *http.Request, user User) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	err := c.dispatch(call{r, w, user})
	if refused, ok := errors.AsType[*refusal](err); ok {
		http.Error(w, refused.detail, refused.status)
	} else if err != nil {
		http.Error(w, fmt.Sprintf("Accounts cannot be read just now: %v.", err), http.StatusServiceUnavailable)
	}
}

// sameOrigin refuses a POST that another site's page has sent. A browser would add the user's credentials to it.
var sameOrigin = http.NewCrossOriginProtection()

func (c *Console) dispatch(r call) error {
	wanted, exists := views[pages.ViewOf(r.Request)]
	isHead := r.Method == http.MethodHead && wanted.method == http.MethodGet
	switch {
	case !exists:
		return refuse(http.StatusNotFound, "The console has no such view.")
	case r.Method != wanted.method && !isHead:
		r.w.Header().Set("Allow", wanted.method)
		return refuse(http.StatusMethodNotAllowed, "This view takes only %s.", wanted.method)
	case sameOrigin.Check(r.Request) != nil:
		return refuse(http.StatusForbidden, "The request came from another site's page, so nothing was done.")
	}
	return wanted.serve(c, r)
}

func (c *Console) sendPage(r call) error {
	pages.Console{User: r.user.Name}.Serve(r.w)
	return nil
}
