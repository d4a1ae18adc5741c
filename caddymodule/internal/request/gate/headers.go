package gate

import (
	"crypto/sha256"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
)

const idempotencyHeader = "Idempotency-Key"

// prepare makes the request's headers what the backend is to see: no key, and our own ids.
func (g *Gate) prepare(r *Request, who caller) {
	r.Trailer = nil // some servers merge trailers into the headers, where they could forge ours
	hideKey := !g.ForwardKey && !g.Shadow
	if hideKey {
		g.removeKeyHeaders(r.Header)
	}
	for name, values := range r.Header {
		switch {
		case sameHeader(name, dialect.AccountHeader):
			delete(r.Header, name)
		case hideKey && repeatsKey(values, string(r.Visit.key)):
			delete(r.Header, name)
		case !g.Shadow && (sameHeader(name, idempotencyHeader) || sameHeader(name, "X-"+idempotencyHeader)):
			for i, value := range values {
				values[i] = scopeIdempotencyKey(g.backendScope(who), value)
			}
		}
	}
	// A proxy drops the headers that Connection names.
	removeTokens(r.Header, "Connection", dialect.AccountHeader, dialect.RequestIDHeader)
	values := []string{r.Visit.facts.RequestID, string(who.Account)}
	r.Header[dialect.RequestIDHeader] = values[:1:1]
	if who.Account != "" {
		r.Header[dialect.AccountHeader] = values[1:]
	}
}

// sameHeader reports whether a backend could take a header for ours. Some read an underscore as a hyphen.
func sameHeader(name, ours string) bool {
	return len(name) == len(ours) && strings.EqualFold(strings.ReplaceAll(name, "_", "-"), ours)
}

// repeatsKey reports whether a header ends with the client's key. Some clients
// send theirs in every header that a service might read.
func repeatsKey(values []string, key string) bool {
	const distinct = 16 // another value could end with a shorter key by chance
	return len(key) >= distinct && len(values) > 0 && strings.HasSuffix(values[0], key)
}

// removeKeyHeaders deletes every header in which this gate would find a key.
func (g *Gate) removeKeyHeaders(header http.Header) {
	if g.Asserted {
		delete(header, Bearer.Name) // whatever its scheme, it is what the identity came from
	}
	for _, place := range g.KeyHeaders {
		holdsKey := slices.ContainsFunc(header[place.Name], func(value string) bool {
			_, ok := place.key(value)
			return ok
		})
		if holdsKey {
			delete(header, place.Name)
		}
	}
}

// unquote returns the text of a header's value that is written in quotes, and any other value as it is.
func unquote(value string) (text string, quoted bool) {
	text, err := strconv.Unquote(value)
	if err != nil || value[0] != '"' || !utf8.ValidString(value) { // Unquote gives all bytes that are not UTF-8 the same character
		return value, false
	}
	return text, true
}

// scopeIdempotencyKey returns a value that stands for the same scope and key every time, and
// for no other. The backend sees all accounts as one client, and with the clients' own values it
// would answer one account with another's result. The value has the form of a
// version 4 UUID, which some backends insist on.
func scopeIdempotencyKey(whose scope, value string) string {
	text, quoted := unquote(value)
	if text == "" { // which is no key, and must not become the same key for every request
		return value
	}
	scoped := uuid.NewHash(sha256.New(), uuid.Nil, []byte(string(whose)+"\x00"+text), 4).String()
	if quoted {
		return strconv.Quote(scoped)
	}
	return scoped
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
	delete(header, name)
	if len(kept) > 0 {
		header[name] = []string{strings.Join(kept, ", ")}
	}
}
