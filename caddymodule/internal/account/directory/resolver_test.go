package directory

import (
	"errors"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func TestAShortStoredKeyIdentifiesNobody(t *testing.T) {
	v := verifier(t, new(authService))
	must(t, v.Directory.AddKeys(t.Context(), []*Key{
		{Hash: Secret("1234567").Hash(), Account: "acme"},
		{Hash: Secret("12345678").Hash(), Account: "acme"},
		{Hash: Secret("good-1").Hash(), Account: "acme"},
		{Hash: Secret("good-2").Hash(), Account: "acme", Revoked: time.Now()},
	}, nil))
	// The verify URL accepts keys that start with "good", however short.
	for key, want := range map[Secret][2]quota.AccountID{
		"1234567":  {"", ""},
		"12345678": {"acme", "acme"},
		"good":     {"", "of-good"},
		"good-1":   {"", "of-good-1"},
		"good-2":   {"", ""},
	} {
		for i, resolver := range []Resolver{v.Directory, v} {
			got, err := resolve(resolver, key)
			if got.Account != want[i] || errors.Is(err, ErrUnauthorized) != (want[i] == "") {
				t.Errorf("%T, key %s: got %q, %v; want %q", resolver, key, got.Account, err, want[i])
			}
			if err == nil && got.Key != key.Hash().ID() {
				t.Errorf("%T, key %s: the identity names the key %q", resolver, key, got.Key)
			}
		}
	}
}

func TestRepeatingAChangeAnnouncesItAgain(t *testing.T) {
	store := newStore()
	here, there := store.node(t), store.node(t)
	secret, key := accountWithKey(t, here, "acme", time.Time{})
	_, err := resolve(there, secret)
	must(t, err)

	store.announceErr = errors.New("crashed")
	if _, err := here.RevokeKey(t.Context(), key.Hash.ID()); err == nil {
		t.Fatal("the lost announcement was not reported")
	}
	store.announceErr = nil
	_, err = here.RevokeKey(t.Context(), key.Hash.ID())
	must(t, err)
	if _, err := resolve(there, secret); !errors.Is(err, ErrUnauthorized) {
		t.Errorf("the other node answers %v", err)
	}
}
