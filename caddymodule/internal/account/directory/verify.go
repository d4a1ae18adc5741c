package directory

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/dgraph-io/ristretto/v2"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/rawjson"
)

const (
	// acceptedTTL and refusedTTL are how long a verify URL's answer about a key is trusted.
	acceptedTTL = 30 * time.Second
	refusedTTL  = 5 * time.Second
	// maxVerdicts is how many such answers a node caches.
	maxVerdicts = 200_000
	// maxVerifyCalls is how many calls to verify URLs a node has in flight.
	maxVerifyCalls = 64
	// maxVerifyAnswer is how many bytes of an answer are read.
	maxVerifyAnswer = 64 << 10

	// maxRechecks further calls are reserved for keys that were accepted within
	// knownTTL, so that a flood of wrong keys does not lock customers out.
	maxRechecks = 32
	knownTTL    = 24 * time.Hour
)

// verification is what all verify URLs of a node share.
type verification struct {
	client   *http.Client
	calls    chan struct{} // has an element for each call in flight
	rechecks chan struct{} // likewise, for the reserved calls
	verdicts *ristretto.Cache[string, verdict]

	closing sync.RWMutex
	closed  bool
}

// verdict is a verify URL's answer about one key. For a refusal, identity is empty.
type verdict struct {
	name     string // what it is cached under, since the cache itself compares only hashes
	identity Identity
	until    time.Time
}

func (v *verification) openVerification() (err error) {
	v.calls, v.rechecks = make(chan struct{}, maxVerifyCalls), make(chan struct{}, maxRechecks)
	v.client = &http.Client{
		Transport: &http.Transport{MaxIdleConnsPerHost: maxVerifyCalls, IdleConnTimeout: time.Minute, ForceAttemptHTTP2: true},
		// Redirects are not followed, because they may lead to a login page that answers 200.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	v.verdicts, err = ristretto.NewCache(&ristretto.Config[string, verdict]{
		NumCounters: 2 * maxVerdicts, MaxCost: maxVerdicts, BufferItems: 64, IgnoreInternalCost: true,
	})
	return err
}

// unlessClosed runs fill, which uses a cache, unless the caches are closed. A
// shared look-up can still be running after all of its callers have left.
func (v *verification) unlessClosed(fill func()) {
	v.closing.RLock()
	defer v.closing.RUnlock()
	if !v.closed {
		fill()
	}
}

func (v *verification) closeVerification() {
	v.closing.Lock()
	defer v.closing.Unlock()
	v.closed = true
	v.verdicts.Close()
	v.client.CloseIdleConnections()
}

// Verifier resolves keys that were issued elsewhere. The directory's own keys
// come first, so one that was revoked here stays revoked.
type Verifier struct {
	Directory *Directory
	URL       string
}

// Resolve asks the URL, unless it has answered for this key a moment ago.
func (v Verifier) Resolve(credential Credential, deadline time.Time) (Identity, error) {
	d := v.Directory
	if identity, err := d.Resolve(credential, deadline); !errors.Is(err, errNotOurKey) {
		return identity, err
	}
	hash := credential.Key.Hash()
	name := v.URL + string(hash[:])
	found, trusted := d.lastVerdict(name)
	if trusted {
		d.hits.Add(1)
	} else {
		d.misses.Add(1)
		var err error
		found, err = share(d, name, deadline, func(ctx context.Context) (verdict, error) {
			return v.refresh(ctx, name, credential.Key)
		})
		if err != nil {
			return Identity{}, err
		}
	}
	if found.identity.Account == "" {
		return Identity{}, ErrUnauthorized
	}
	return found.identity, nil
}

// lastVerdict returns the verdict that is cached under a name, if any, and whether it still holds.
func (v *verification) lastVerdict(name string) (found verdict, trusted bool) {
	found, _ = v.verdicts.Get(name)
	if found.name != name {
		return verdict{}, false
	}
	return found, time.Now().Before(found.until)
}

// refresh asks the URL about a key and caches the answer under name. A key that was accepted before may use a reserved call.
func (v Verifier) refresh(ctx context.Context, name string, key Secret) (verdict, error) {
	d := v.Directory
	var last verdict
	var trusted bool
	d.unlessClosed(func() { last, trusted = d.lastVerdict(name) })
	if trusted { // another call has ended since the caller looked
		return last, nil
	}
	var reserved chan struct{} // while it is nil, select never chooses it
	if last.identity.Account != "" {
		reserved = d.rechecks
	}
	select {
	case reserved <- struct{}{}:
		defer func() { <-reserved }()
	case d.calls <- struct{}{}:
		defer func() { <-d.calls }()
	case <-ctx.Done():
		return verdict{}, fmt.Errorf("verify: %d calls are in flight already", maxVerifyCalls)
	}
	identity, err := v.ask(ctx, key)
	if err != nil {
		return verdict{}, fmt.Errorf("verify: %w", err)
	}
	found, ttl := verdict{name: name, identity: identity, until: time.Now().Add(acceptedTTL)}, knownTTL
	if identity.Account == "" {
		found.until, ttl = time.Now().Add(refusedTTL), refusedTTL
	}
	d.unlessClosed(func() {
		d.verdicts.SetWithTTL(name, found, 1, ttl)
		d.verdicts.Wait()
	})
	return found, nil
}

// ask calls the URL, and returns an empty identity if it refuses the key. Errors
// hold neither the URL nor the answer's text, since either may hold a secret.
func (v Verifier) ask(ctx context.Context, key Secret) (Identity, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, v.URL, nil)
	if err != nil {
		return Identity{}, err
	}
	request.Header.Set("Authorization", "Bearer "+string(key))
	answer, err := v.Directory.client.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return Identity{}, failure.Err
	}
	if err != nil {
		return Identity{}, err
	}
	defer answer.Body.Close()
	body, err := io.ReadAll(io.LimitReader(answer.Body, maxVerifyAnswer))
	switch {
	case answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden:
		return Identity{}, nil
	case answer.StatusCode != http.StatusOK:
		return Identity{}, fmt.Errorf("it answered %d, which is none of 200, 401 and 403", answer.StatusCode)
	case err != nil:
		return Identity{}, err
	}
	var identity Identity
	err = json.Unmarshal(body, &identity)
	if err != nil || CheckAccountID(identity.Account) != nil {
		return Identity{}, errors.New(`it answered 200, but not {"account": "…", "plan": "…"} with a valid account id as a string`)
	}
	// Only the id must be exact. A member that we do not use, such as a name, may be in any encoding.
	if strings.ContainsRune(string(identity.Account), utf8.RuneError) && !rawjson.IsUnicode(body) {
		return Identity{}, errors.New("it answered 200 with an account id that is not valid UTF-8")
	}
	identity.Key, identity.Outside = key.Hash().ID(), true
	return identity, nil
}
