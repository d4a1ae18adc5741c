package directory

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// authService answers verify calls without a socket, so that a test's clock can run ahead.
type authService struct {
	answer              func(w http.ResponseWriter, key string)
	delay               time.Duration
	calls, running, top atomic.Int64
}

func (a *authService) RoundTrip(r *http.Request) (*http.Response, error) {
	a.calls.Add(1)
	defer a.running.Add(-1)
	for now := a.running.Add(1); ; {
		if top := a.top.Load(); now <= top || a.top.CompareAndSwap(top, now) {
			break
		}
	}
	select {
	case <-time.After(a.delay):
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
	w := httptest.NewRecorder()
	a.answer(w, strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	return w.Result(), nil
}

func verifier(t *testing.T, service *authService) Verifier {
	if service.answer == nil {
		service.answer = func(w http.ResponseWriter, key string) {
			if !strings.HasPrefix(key, "good") {
				w.WriteHeader(http.StatusUnauthorized)
			}
			fmt.Fprintf(w, `{"account": "of-%s", "plan": "pro"}`, key)
		}
	}
	d := newStore().node(t)
	d.client.Transport = service
	return Verifier{Directory: d, URL: "http://auth.test/check"}
}

func TestVerdictsAreCachedForTheirOwnLifetimes(t *testing.T) {
	for key, lifetime := range map[Secret]time.Duration{"good": 30 * time.Second, "bad": 5 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			service := new(authService)
			v := verifier(t, service)
			for _, step := range []struct {
				wait  time.Duration
				calls int64
			}{{0, 1}, {lifetime - time.Millisecond, 1}, {2 * time.Millisecond, 2}, {time.Second, 2}} {
				time.Sleep(step.wait)
				identity, err := resolve(v, key)
				if key == "good" && identity != (Identity{Account: "of-good", Plan: "pro", Key: key.Hash().ID(), Outside: true}) || key == "bad" && !errors.Is(err, ErrUnauthorized) {
					t.Errorf("%s: %v, %v", key, identity, err)
				}
				if calls := service.calls.Load(); calls != step.calls {
					t.Errorf("%s, %v later: %d calls, want %d", key, step.wait, calls, step.calls)
				}
			}
		})
	}
}

func TestVerdictOfOneURLIsNotThatOfAnother(t *testing.T) {
	service := new(authService)
	v := verifier(t, service)
	_, _ = resolve(v, "good")
	v.URL += "/other"
	_, _ = resolve(v, "good")
	if calls := service.calls.Load(); calls != 2 {
		t.Errorf("%d calls, want 2", calls)
	}
}

func TestOneCallIsInFlightPerKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		service := &authService{delay: time.Second}
		v := verifier(t, service)
		var running sync.WaitGroup
		for i := range 200 {
			running.Go(func() {
				key := fmt.Sprint("good", i%2)
				if identity, err := resolve(v, Secret(key)); err != nil || string(identity.Account) != "of-"+key {
					t.Errorf("%s: %v, %v", key, identity, err)
				}
			})
		}
		running.Wait()
		if calls := service.calls.Load(); calls != 2 {
			t.Errorf("%d calls for 2 keys", calls)
		}
	})
}

func TestCallsAreBoundedInNumberAndTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		service := &authService{delay: time.Hour}
		v, begun := verifier(t, service), time.Now()
		var running sync.WaitGroup
		for i := range 1000 {
			running.Go(func() {
				if _, err := resolve(v, Secret(fmt.Sprint("good", i))); err == nil || errors.Is(err, ErrUnauthorized) {
					t.Errorf("with a silent service: %v", err)
				}
			})
		}
		running.Wait()
		if took, top := time.Since(begun), service.top.Load(); took > LookupWithin || top != maxVerifyCalls {
			t.Errorf("took %v with %d calls at once", took, top)
		}
	})
}

func TestOtherAnswersAreNeitherAPassNorCached(t *testing.T) {
	const key = "a-key-that-must-stay-secret"
	for name, answer := range map[string]struct {
		status int
		body   string
	}{
		"server error":   {500, key},
		"not found":      {404, ""},
		"redirect":       {302, ""},
		"no content":     {204, ""},
		"login page":     {200, "<html>" + key},
		"no account":     {200, `{"plan": "pro"}`},
		"number":         {200, `{"account": 7}`},
		"bad account id": {200, `{"account": "\n` + key + `"}`},
		"Latin-1":        {200, "{\"account\": \"M\xfcller\"}"},
		"half of a pair": {200, `{"account": "M\udcfcller"}`},
		"endless":        {200, strings.Repeat(" ", maxVerifyAnswer) + `{"account": "a"}`},
	} {
		service := &authService{answer: func(w http.ResponseWriter, _ string) {
			w.Header().Set("Location", "/login")
			w.WriteHeader(answer.status)
			fmt.Fprint(w, answer.body)
		}}
		v := verifier(t, service)
		for range 2 {
			if _, err := resolve(v, key); err == nil || errors.Is(err, ErrUnauthorized) || strings.Contains(err.Error(), key) {
				t.Errorf("%s: %v", name, err)
			}
		}
		if calls := service.calls.Load(); calls != 2 {
			t.Errorf("%s: %d calls for 2 requests", name, calls)
		}
	}
}

func TestOnlyTheAccountInAnAnswerMustBeUnicode(t *testing.T) {
	for body, want := range map[string]string{
		"{\"account\": \"Müller\", \"city\": \"K\xf6ln\"}": "Müller",
		`{"account": "M\ufffdller"}`:                       "M\ufffdller",
	} {
		v := verifier(t, &authService{answer: func(w http.ResponseWriter, _ string) { fmt.Fprint(w, body) }})
		if who, err := resolve(v, "a-key"); err != nil || string(who.Account) != want {
			t.Errorf("%q: got %+v, %v", body, who, err)
		}
	}
}

func TestOwnKeysAreNeverSentToTheService(t *testing.T) {
	service := new(authService)
	v := verifier(t, service)
	secret, key := accountWithKey(t, v.Directory, "ours", time.Time{})
	if identity, err := resolve(v, secret); err != nil || identity.Account != "ours" {
		t.Errorf("got %v, %v", identity, err)
	}
	_, err := v.Directory.RevokeKey(t.Context(), key.Hash.ID())
	must(t, err)
	if _, err := resolve(v, secret); !errors.Is(err, ErrUnauthorized) || service.calls.Load() != 0 {
		t.Errorf("revoked: %v after %d calls", err, service.calls.Load())
	}
}

func TestAFloodOfWrongKeysDoesNotLockOutAKnownOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := verifier(t, &authService{answer: func(w http.ResponseWriter, key string) {
			time.Sleep(time.Second)
			if strings.HasSuffix(key, "good") {
				fmt.Fprint(w, `{"account": "acme"}`)
			} else {
				w.WriteHeader(http.StatusUnauthorized)
			}
		}})
		_, err := resolve(v, "good")
		must(t, err)
		time.Sleep(2 * acceptedTTL)
		var flood sync.WaitGroup
		for i := range 10 * maxVerifyCalls {
			flood.Go(func() { _, _ = resolve(v, Secret(fmt.Sprint("wrong-", i))) })
		}
		synctest.Wait()
		_, err = resolve(v, "good")
		flood.Wait()
		time.Sleep(LookupWithin) // for the calls that their callers gave up on
		must(t, err)
	})
}

func TestACallerThatJustMissedASharedCallDoesNotAskAgain(t *testing.T) {
	service := new(authService)
	v := verifier(t, service)
	for range 2 {
		found, err := v.refresh(t.Context(), "name", "good")
		if err != nil || found.identity.Account != "of-good" || service.calls.Load() != 1 {
			t.Errorf("got %+v, %v; calls: %d", found, err, service.calls.Load())
		}
	}
}
