package gate

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/account/standing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
)

// KeyHeader is a place where clients put their key.
type KeyHeader struct {
	Name string // in canonical form
	// Scheme is the word that must precede the key, in any letter case. With none,
	// the key is the whole value, or what follows its first word.
	Scheme string
}

// Bearer is where every gate looks first.
var Bearer = KeyHeader{Name: "Authorization", Scheme: "Bearer"}

// BrowserKeyHeader picks the place where a web page is to send its key. It prefers one besides
// Authorization, which leaves that to any basic_auth in front. Scripts may not set Cookie, Proxy-… or Sec-….
func BrowserKeyHeader(places []KeyHeader) KeyHeader {
	for _, place := range places {
		firstWord, _, _ := strings.Cut(place.Name, "-")
		if !slices.Contains([]string{Bearer.Name, "Cookie", "Proxy", "Sec"}, firstWord) {
			return place
		}
	}
	return Bearer
}

// key returns the key in one value of the header.
func (k KeyHeader) key(value string) (directory.Secret, bool) {
	first, rest, twoWords := strings.Cut(value, " ")
	if k.Scheme == "" && !twoWords {
		return directory.Secret(value), true
	}
	return directory.Secret(strings.TrimLeft(rest, " ")), k.Scheme == "" || strings.EqualFold(first, k.Scheme)
}

// keyOf returns the first key in a request's headers, or "".
func (g *Gate) keyOf(header http.Header) directory.Secret {
	for _, place := range g.KeyHeaders {
		for _, value := range header[place.Name] {
			if key, ok := place.key(value); ok && key != "" {
				return key
			}
		}
	}
	return ""
}

// caller is whose request it is. The zero caller is nobody.
type caller struct {
	account quota.AccountID
	key     quota.KeyID
	plan    plan.Plan
	// namedPlan is the plan that applies unless the account's record has one.
	namedPlan quota.PlanName
	// admitBy is when the client stops waiting for the key source and the ledger together.
	admitBy time.Time
}

func (c caller) standing(usage quota.Usage) standing.Standing {
	return standing.Of(c.account, c.plan.Terms, usage)
}

// admitBy is when a request that begins to wait for admission now has waited long enough.
func (r *Request) admitBy() time.Time {
	by := time.Now().Add(r.patience(ledger.OutageWait))
	if !r.Deadline.IsZero() {
		by = earlier(by, r.Deadline) // after which the client could not be told
	}
	return by
}

var (
	unauthorized = refusal.New(refusal.Unauthorized, `The API key is missing, unknown, revoked or expired. Send a valid one as "Authorization: Bearer KEY".`)
	unidentified = refusal.New(refusal.Unauthorized, "The request does not identify an account. Send it with valid credentials.")
	suspended    = refusal.New(refusal.Suspended, "The account is suspended. Contact the service's operator.")
)

// identify checks the key, and finds the account and its plan. It refuses a suspended account.
func (g *Gate) identify(r *Request) (caller, *refusal.Refusal) {
	r.Visit.report = Report{}
	who := caller{account: nobody, admitBy: r.admitBy()}
	identity, err := lookUp(g, r, who, func(deadline time.Time) (directory.Identity, error) {
		return g.Resolver.Resolve(directory.Credential{Key: r.Visit.key, Asserted: r.Asserted}, deadline)
	})
	switch {
	case errors.Is(err, directory.ErrUnauthorized) && g.Asserted:
		return caller{}, unidentified
	case errors.Is(err, directory.ErrUnauthorized):
		return caller{}, unauthorized
	case err != nil:
		return caller{}, lookUpFailed(r, err)
	}
	if _, elsewhere := g.Resolver.(directory.Verifier); elsewhere && r.shadow {
		who.admitBy = r.admitBy() // the time that another service took must not keep the request from being counted
	}

	r.Visit.report.Account = identity.Account
	who.account, who.key, who.namedPlan = identity.Account, quota.KeyID(identity.Key), cmp.Or(identity.Plan, g.DefaultPlan)
	return g.readAccount(r, who)
}

// rereadAccount finds the caller's plan again after an upload, during
// which the account may have changed plan or been suspended.
func (g *Gate) rereadAccount(r *Request, who caller) (caller, *refusal.Refusal) {
	who.admitBy = r.admitBy()
	return g.readAccount(r, who)
}

// readAccount gives the caller its plan, from the account's record. It refuses a suspended account.
func (g *Gate) readAccount(r *Request, who caller) (caller, *refusal.Refusal) {
	record, err := lookUp(g, r, who, func(deadline time.Time) (*directory.Account, error) {
		return g.Accounts.Account(who.account, deadline)
	})
	if err != nil {
		return who, lookUpFailed(r, err)
	}
	who.plan, err = directory.PlanOf(g.Plans, record, who.namedPlan)
	if err == nil {
		r.Visit.report.Plan = who.plan.Terms.Plan
	}
	if record != nil && record.Suspended {
		if refused := g.enforce(r, suspended); refused != nil {
			return who, refused
		}
	}
	if err != nil {
		refused := refusal.New(refusal.Unavailable, "The account's plan is not set up. Nothing was charged. Contact the service's operator.")
		refused.Fault = fmt.Errorf("an account cannot be served: %w", err)
		return who, refused
	}
	return who, nil
}
