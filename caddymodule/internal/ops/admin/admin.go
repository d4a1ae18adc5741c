// Package admin is what an operator can ask of a running node: each route with
// its request and its answer, the handler that serves them, and their client.
//
// Every route is a POST, and names travel in its body. Account ids are users'
// text, and Caddy logs the URL of each admin request.
package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/node"
)

// Prefix starts the path of every route.
const Prefix = "/scanmeter/"

// Route is an operation that takes one JSON value and answers with one.
type Route[Request, Answer any] struct {
	name string
	// Run carries the operation out on a node of this process.
	Run func(context.Context, *node.Node, Request) (Answer, error)
	// check says how to learn whether a change was made. It is "" for a route that makes none.
	check string
}

const (
	checkAccount     = `"account show" tells, and a repeat does no harm`
	checkKeys        = `"key list" tells`
	checkMaintenance = `"status" shows whether maintenance is on`
	checkRefund      = `"receipt" tells, and a repeat cannot refund twice`
	checkGrant       = `look at "granted" in "account show" before you repeat it, or it may be granted twice`
)

// None is the request of a route that takes nothing.
type None struct{}

// The routes that answer at once.
var (
	CreateAccount = Route[AccountChange, Account]{"account/create", createAccount, checkAccount}
	SetAccount    = Route[AccountChange, Account]{"account/set", setAccount, checkAccount}
	ShowAccount   = Route[AccountName, Account]{"account/show", showAccount, ""}
	ListAccounts  = Route[None, []Account]{"account/list", listAccounts, ""}
	CreateKey     = Route[NewKey, Key]{"key/create", createKey, checkKeys}
	ListKeys      = Route[AccountName, []Key]{"key/list", listKeys, ""}
	RevokeKey     = Route[KeyName, Key]{"key/revoke", revokeKey, checkKeys}
	Maintain      = Route[Maintenance, Maintenance]{"maintenance", maintain, checkMaintenance}
	Status        = Route[None, node.Status]{"status", status, ""}
	FindReceipt   = Route[ReceiptQuery, Receipt]{"receipt", findReceipt, ""}
	Refund        = Route[RefundOrder, Receipt]{"refund", refund, checkRefund}
	Grant         = Route[GrantOrder, Account]{"grant", grant, checkGrant}
)

// refusal is an error of the operator's. Any other is the node's, and answered with 503.
type refusal struct {
	status int
	error
}

func (r refusal) Unwrap() error { return r.error }

func invalid(format string, args ...any) error {
	return refusal{http.StatusBadRequest, fmt.Errorf(format, args...)}
}

func missing(format string, args ...any) error {
	return refusal{http.StatusNotFound, fmt.Errorf(format, args...)}
}

func conflict(format string, args ...any) error {
	return refusal{http.StatusConflict, fmt.Errorf(format, args...)}
}

func statusOf(err error) int {
	if r, ok := errors.AsType[refusal](err); ok {
		return r.status
	}
	return http.StatusServiceUnavailable
}

// barrier brings the node up to all that any node has done. It waits out an election.
func barrier(n *node.Node) error {
	within := ledger.SettleWithin
	if n.Ledger.Ready() != nil {
		within = ledger.AdmitWithin
	}
	if _, err := n.Ledger.Do(&quota.Announce{}, within); err != nil {
		return fmt.Errorf("nothing was done: %w", err)
	}
	return nil
}

// catchUp is barrier for all but a restore, whose half-filled store must be neither read nor changed.
func catchUp(n *node.Node) error {
	if err := barrier(n); err != nil {
		return err
	}
	if ledger.Query(n.Ledger, (*quota.State).Restoring) {
		return conflict("a restore has begun and not finished; if it was interrupted, run it again")
	}
	return nil
}

// order sends a command that cannot be taken back. check says how to learn an outcome that came too late.
func order(n *node.Node, command quota.Command, check string) (quota.Outcome, error) {
	result, err := n.Ledger.Do(command, ledger.SettleWithin)
	if err != nil {
		return quota.Unknown, fmt.Errorf("the outcome is unknown, and it may yet take effect (%w); %s", err, check)
	}
	return result.Outcome, nil
}

// Maintenance is the switch that makes every node refuse requests.
type Maintenance struct {
	On *bool `json:"on"`
}

func maintain(_ context.Context, n *node.Node, m Maintenance) (Maintenance, error) {
	if m.On == nil {
		return m, invalid(`"on" must be true or false`)
	}
	if err := barrier(n); err != nil {
		return m, err
	}
	_, err := order(n, &quota.SetMaintenance{On: *m.On}, checkMaintenance)
	return m, err
}

func status(ctx context.Context, n *node.Node, _ None) (node.Status, error) {
	return n.Status(ctx), nil
}
