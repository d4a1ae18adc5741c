package logguard

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
)

const (
	// placeholder is what Caddy logs for the credentials that it knows.
	placeholder = "REDACTED"

	// minTokenLength is the shortest secret that is looked for in other headers.
	// A shorter one would hide innocent values.
	minTokenLength = 16

	// maxTokens is the most secrets that are looked for in one set of headers.
	maxTokens = 8
)

// secrets is shared by all configs of the process.
var secrets = secretHeaders{names: []string{"Authorization", "X-API-Key"}}

// secretHeaders is a growing set of header names.
type secretHeaders struct {
	mu    sync.RWMutex
	names []string
	named bool // a config has named a header other than Authorization
}

func (s *secretHeaders) add(names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range names {
		if !strings.EqualFold(name, "Authorization") {
			s.named = true
		}
		if !s.has(name) {
			s.names = append(s.names, name)
		}
	}
}

// beyondAuthorization reports whether clients may send keys in another header than Authorization.
func (s *secretHeaders) beyondAuthorization() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.named
}

// has reports whether name is a secret header in any spelling that a client or
// CGI gives it: X-Api-Key, x_api_key, HTTP_X_API_KEY. The caller holds s.mu.
func (s *secretHeaders) has(name string) bool {
	variable := strings.TrimPrefix(name, "HTTP_")
	return slices.ContainsFunc(s.names, func(secret string) bool {
		return sameName(secret, name) || sameName(secret, variable)
	})
}

func sameName(a, b string) bool {
	return len(a) == len(b) && strings.EqualFold(hyphenate.Replace(a), hyphenate.Replace(b))
}

var hyphenate = strings.NewReplacer("_", "-", ".", "-")

// redact returns header, or a copy of it in which secret headers and the
// headers that repeat their tokens (as header_up may) have lost their values.
func (s *secretHeaders) redact(header http.Header) http.Header {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var safe http.Header
	var tokens []string
	for name, values := range header {
		if !s.has(name) {
			continue
		}
		if safe == nil {
			safe = maps.Clone(header)
		}
		safe[name] = []string{placeholder}
		for _, value := range values {
			token := value[strings.LastIndexByte(value, ' ')+1:] // without a scheme such as Bearer
			if len(token) >= minTokenLength && len(tokens) < maxTokens {
				tokens = append(tokens, token)
			}
		}
	}
	if safe == nil {
		return header
	}
	for _, token := range tokens {
		for name, values := range safe {
			if slices.ContainsFunc(values, func(value string) bool { return strings.Contains(value, token) }) {
				safe[name] = []string{placeholder}
			}
		}
	}
	return safe
}
