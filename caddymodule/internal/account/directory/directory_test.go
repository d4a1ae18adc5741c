package directory

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func TestKeyWorksOnEveryNodeUntilRevoked(t *testing.T) {
	store := newStore()
	here, there := store.node(t), store.node(t)
	secret, key := accountWithKey(t, here, "Jürgen M.", time.Time{})
	if identity, err := resolve(there, secret); err != nil || identity.Account != "Jürgen M." {
		t.Fatalf("got %v, %v", identity, err)
	}
	for _, data := range store.data {
		if bytes.Contains(data, []byte(secret[len(keyPrefix):])) {
			t.Error("the store holds the key itself")
		}
	}

	_, err := here.RevokeKey(t.Context(), key.Hash.ID())
	must(t, err)
	must(t, here.AddKeys(t.Context(), []*Key{{Hash: key.Hash, Account: key.Account}}, nil))
	if _, err := resolve(there, secret); !errors.Is(err, ErrUnauthorized) {
		t.Errorf("a key that was revoked and added again: %v", err)
	}
	if err := here.AddKeys(t.Context(), []*Key{{Hash: key.Hash, Account: "other"}}, nil); err == nil {
		t.Error("a key was given to a second account")
	}
}

func TestKeyExpiresWhileCached(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newStore().node(t)
		secret, _ := accountWithKey(t, d, "a", time.Now().Add(10*time.Second))
		time.Sleep(10*time.Second - 1)
		_, err := resolve(d, secret)
		must(t, err)
		time.Sleep(time.Nanosecond)
		if _, err := resolve(d, secret); !errors.Is(err, ErrUnauthorized) {
			t.Errorf("at its expiry: %v", err)
		}
	})
}

func TestReadFromBeforeAChangeIsNotServedAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		here, there := store.node(t), store.node(t)
		secret, key := accountWithKey(t, here, "a", time.Time{})

		resume := make(chan struct{})
		store.afterRead.Store(new(func(context.Context) error { <-resume; return nil }))
		go func() { _, _ = resolve(there, secret) }()
		synctest.Wait()
		store.afterRead.Store(nil)
		_, err := here.RevokeKey(t.Context(), key.Hash.ID())
		must(t, err)

		if _, err := resolve(there, secret); !errors.Is(err, ErrUnauthorized) {
			t.Errorf("while the old read is in flight: %v", err)
		}
		close(resume)
		synctest.Wait()
		if _, err := resolve(there, secret); !errors.Is(err, ErrUnauthorized) {
			t.Errorf("after the old read has filled the cache: %v", err)
		}
	})
}

func TestChangeThatWasNeverAnnouncedIsSeenWithinTheTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		there, here := store.node(t), store.node(t)
		secret, key := accountWithKey(t, here, "a", time.Time{})
		_, err := resolve(there, secret)
		must(t, err)
		store.nodes = nil
		_, err = here.RevokeKey(t.Context(), key.Hash.ID())
		must(t, err)
		time.Sleep(pageTTL + 1)
		if _, err := resolve(there, secret); !errors.Is(err, ErrUnauthorized) {
			t.Errorf("got %v", err)
		}
	})
}

func TestConcurrentChangesOnSeveralNodesAllLast(t *testing.T) {
	store := newStore()
	nodes := []*Directory{store.node(t), store.node(t), store.node(t)}
	accountWithKey(t, nodes[0], "a", time.Time{})
	var running sync.WaitGroup
	for i := range 60 {
		running.Go(func() {
			if _, _, err := nodes[i%3].CreateKey(t.Context(), "a", NewKey{}); err != nil {
				t.Error(err)
			}
		})
	}
	running.Wait()
	for _, d := range nodes {
		record, err := d.Account("a", Soon())
		must(t, err)
		keys, err := d.Keys(record)
		if err != nil || len(keys) != 61 {
			t.Errorf("%d keys, %v; want 61", len(keys), err)
		}
	}
}

func TestFloodOfUnknownKeysReadsEachPageOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // so that no cached page expires, however slow the machine is
		store := newStore()
		d := store.node(t)
		for _, malformed := range []Secret{"", "two words", "schlüssel", Secret(strings.Repeat("k", MaxKey+1))} {
			if _, err := resolve(d, malformed); !errors.Is(err, ErrUnauthorized) || store.reads.Load() != 0 {
				t.Fatalf("%.20q: %v after %d reads", malformed, err, store.reads.Load())
			}
		}
		for i := range 100_000 {
			if _, err := resolve(d, Secret(fmt.Sprint("guess-", i))); !errors.Is(err, ErrUnauthorized) {
				t.Fatal(err)
			}
		}
		if reads, writes := store.reads.Load(), store.writes.Load(); reads > pagesPerKind || writes != 0 {
			t.Errorf("%d reads and %d writes; want at most %d and none", reads, writes, pagesPerKind)
		}
	})
}

func TestLookUpsShareOneReadAndItsFailureIsNotCached(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		d := store.node(t)
		secret, _ := accountWithKey(t, d, "a", time.Time{})
		store.reads.Store(0)
		store.afterRead.Store(new(func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }))
		begun := time.Now()
		var running sync.WaitGroup
		for range 100 {
			running.Go(func() {
				if _, err := resolve(d, secret); err == nil || errors.Is(err, ErrUnauthorized) {
					t.Errorf("with a silent store: %v", err)
				}
			})
		}
		running.Wait()
		if took, reads := time.Since(begun), store.reads.Load(); took > LookupWithin || reads != 3 {
			t.Errorf("gave up after %v and %d reads; want three attempts within %v", took, reads, LookupWithin)
		}
		store.afterRead.Store(nil)
		_, err := resolve(d, secret)
		must(t, err)
	})
}

func TestPageOfANewerFormatIsAFailureNotARefusal(t *testing.T) {
	store := newStore()
	secret := NewSecret()
	must(t, store.Put(t.Context(), Slot(keyPage(secret.Hash())), []byte(`{"version": 2}`), 0))
	if _, err := resolve(store.node(t), secret); !errors.Is(err, quota.ErrNewer) {
		t.Errorf("got %v", err)
	}
}

func TestAccountHasABoundedNumberOfKeys(t *testing.T) {
	d := newStore().node(t)
	_, err := d.ChangeAccount(t.Context(), "a", func(record *Account, _ bool) error {
		for range MaxKeys - 1 {
			record.ListKey(NewSecret().Hash())
		}
		return nil
	})
	must(t, err)
	accountWithKey(t, d, "a", time.Time{})
	if _, _, err := d.CreateKey(t.Context(), "a", NewKey{}); err == nil || !strings.Contains(err.Error(), "the limit is 1000") {
		t.Errorf("one key too many: %v", err)
	}
	if _, _, err := d.CreateKey(t.Context(), "nobody", NewKey{}); !errors.Is(err, ErrNotFound) {
		t.Errorf("a key for no account: %v", err)
	}
}

func TestAccountIDs(t *testing.T) {
	longest := quota.AccountID(strings.Repeat("a", MaxAccountID))
	for id, valid := range map[quota.AccountID]bool{
		"a@example.com": true, "0193e4c2-7a55-7c1e-9f60-3c0f5e1d2a44": true, "Müller & Söhne e.K.": true, "a.>.*": true, longest: true,
		"": false, " a": false, "a ": false, "a\nb": false, "a\x00": false, "\xff": false, longest + "a": false,
	} {
		if err := CheckAccountID(id); (err == nil) != valid {
			t.Errorf("%.20q: %v", id, err)
		}
	}
}
