package gate

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
)

// shadowWithin is how long shadow mode lets the ledger delay a request.
const shadowWithin = time.Second

// minDistinctKey is the shortest key that no other header's value ends with by chance.
const minDistinctKey = 16

// KeyHeader is a place where clients put their key.
type KeyHeader struct {
	Name string // in canonical form
	// Scheme, in any case, must precede the key. With none, the key is the
	// value, or what follows its first word.
	Scheme string
}

// Bearer is where every gate looks first.
var Bearer = KeyHeader{Name: "Authorization", Scheme: "Bearer"}

func (k KeyHeader) key(value string) (directory.Secret, bool) {
	first, rest, twoWords := strings.Cut(value, " ")
	if k.Scheme == "" && !twoWords {
		return directory.Secret(value), true
	}
	return directory.Secret(strings.TrimLeft(rest, " ")), k.Scheme == "" || strings.EqualFold(first, k.Scheme)
}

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

// removeKeys deletes every value that could be the client's key.
func (g *Gate) removeKeys(header http.Header) {
	if g.Asserted {
		delete(header, Bearer.Name) // whatever its scheme, it is what the identity came from
	}
	for _, place := range g.KeyHeaders {
		if slices.ContainsFunc(header[place.Name], func(value string) bool { _, ok := place.key(value); return ok }) {
			delete(header, place.Name)
		}
	}
}

// patience is how long one step may wait for the ledger.
func (v *Visit) patience() time.Duration {
	if v.shadow {
		return shadowWithin
	}
	return ledger.AdmitWithin
}

var unauthorized = &dialect.Refusal{
	Code:   dialect.Unauthorized,
	Detail: "The API key is missing, unknown, revoked or expired. Send a valid one as \"Authorization: Bearer KEY\".",
}

var unidentified = &dialect.Refusal{
	Code:   dialect.Unauthorized,
	Detail: "The request does not identify an account. Send it with valid credentials.",
}

// identify runs the checks of key and suspension, and finds the account's plan.
func (v *Visit) identify() *dialect.Refusal {
	g := v.gate
	patience := v.patience()
	if v.shadow && g.node.Ledger.Ready() != nil {
		patience = 0 // nothing can be counted, so only the caches are worth asking
	}
	v.deadline = time.Now().Add(patience)
	identity, err := g.resolver.Resolve(directory.Credential{Key: v.key, Asserted: v.route.Asserted}, v.deadline)
	switch refused := errors.Is(err, directory.ErrUnauthorized); {
	case refused && g.Asserted:
		return unidentified
	case refused:
		return unauthorized
	case err != nil:
		return v.unavailable("its key source", err)
	}
	if g.VerifyURL != "" { // another service's time is not the ledger's
		v.deadline = time.Now().Add(patience)
	}
	v.account = identity.Account
	record, err := g.node.Directory.Account(v.account, v.deadline)
	if err != nil {
		return v.unavailable("its key source", err)
	}
	if identity.Plan == "" {
		identity.Plan = g.DefaultPlan
	}
	v.plan, err = directory.PlanOf(g.settings.Plans, record, identity.Plan)
	if record != nil && record.Suspended {
		if refusal := dialect.Refuse(dialect.Suspended, "The account is suspended. Contact the service's operator."); v.stands(refusal) {
			return refusal
		}
	}
	if err != nil {
		if g.lostPlan.Allow(time.Second) {
			g.Logger.Error("an account cannot be served", zap.String("account", string(v.account)), zap.Error(err))
		}
		return dialect.Refuse(dialect.Unavailable, "The account's plan is not set up. Nothing was charged. Contact the service's operator.")
	}
	return nil
}

// prepare makes the request's headers what the backend is to see.
func (v *Visit) prepare() {
	v.r.Trailer = nil // some servers merge trailers into the headers, where they could forge ours
	header := v.r.Header
	hide := !v.gate.ForwardKey && !v.gate.Shadow
	if hide {
		v.gate.removeKeys(header)
	}
	for name, values := range header {
		// Some servers read an underscore as a hyphen.
		forged := len(name) == len(dialect.AccountHeader) && strings.EqualFold(strings.ReplaceAll(name, "_", "-"), dialect.AccountHeader)
		// Some clients send their key in every header that a service might read.
		repeated := hide && len(v.key) >= minDistinctKey && len(values) > 0 && strings.HasSuffix(values[0], string(v.key))
		if forged || repeated {
			delete(header, name)
		}
	}
	// A header that Connection names is dropped by the proxy.
	removeTokens(header, "Connection", dialect.AccountHeader, dialect.RequestIDHeader)
	values := []string{v.standing.RequestID, string(v.account)}
	header[dialect.RequestIDHeader] = values[:1:1]
	if v.account != "" {
		header[dialect.AccountHeader] = values[1:]
	}
}

// removeTokens takes words out of a comma-separated header.
func removeTokens(header http.Header, name string, unwanted ...string) {
	if len(header[name]) == 0 {
		return
	}
	var kept []string
	for _, value := range header[name] {
		for token := range strings.SplitSeq(value, ",") {
			token = strings.TrimSpace(token)
			if !slices.ContainsFunc(unwanted, func(word string) bool { return strings.EqualFold(word, token) }) {
				kept = append(kept, token)
			}
		}
	}
	if header[name] = []string{strings.Join(kept, ", ")}; len(kept) == 0 {
		delete(header, name)
	}
}
