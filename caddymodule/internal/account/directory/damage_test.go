package directory

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
)

func (s *memoryStore) change(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

// patrolled starts another node, and returns once its patrol has had time to look.
func (s *memoryStore) patrolled(t *testing.T) (*Directory, *problem.Board) {
	d, board := s.node(t), problem.NewBoard(zap.NewNop())
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(func() {
		cancel()
		synctest.Wait()
	})
	go d.Patrol(ctx, board)
	time.Sleep(5 * time.Second)
	return d, board
}

func wantResolved(t *testing.T, d *Directory, secret Secret, want error) {
	t.Helper()
	if _, err := resolve(d, secret); !errors.Is(err, want) {
		t.Errorf("got %v, want %v", err, want)
	}
}

func wantProblems(t *testing.T, board *problem.Board, want int) {
	t.Helper()
	if open := board.Open(); len(open) != want {
		t.Errorf("the problems are %q; want %d", open, want)
	}
}

func TestAPageWithLessThanWasRecordedIsAnErrorUntilItIsRepaired(t *testing.T) {
	for name, damage := range map[string]func(s *memoryStore, slot Slot, earlier []byte){
		"lost":       func(s *memoryStore, slot Slot, _ []byte) { delete(s.data, slot); delete(s.sequences, slot) },
		"unreadable": func(s *memoryStore, slot Slot, _ []byte) { s.unreadable[slot] = true },
		"not JSON":   func(s *memoryStore, slot Slot, _ []byte) { s.data[slot] = []byte("{") },
		"a null key": func(s *memoryStore, slot Slot, _ []byte) {
			s.data[slot] = fmt.Appendf(nil, `{"version":1,"revision":9,"keys":{"%064d":null}}`, 0)
		},
		"a null account": func(s *memoryStore, slot Slot, _ []byte) {
			s.data[slot] = []byte(`{"version":1,"revision":9,"accounts":{"acme":null}}`)
		},
		"rolled back": func(s *memoryStore, slot Slot, earlier []byte) { s.data[slot] = earlier },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := newStore()
				writer := store.node(t)
				secret, key := accountWithKey(t, writer, "acme", time.Time{})
				earlier := store.data[Slot(key.Page())]
				revoked, err := writer.RevokeKey(t.Context(), key.Hash.ID())
				must(t, err)
				damage(store, Slot(key.Page()), earlier)

				d, board := store.patrolled(t)
				wantProblems(t, board, 1)
				wantResolved(t, d, secret, ErrDamaged)
				if err := d.AddKeys(t.Context(), []*Key{key}, nil); !errors.Is(err, ErrDamaged) {
					t.Errorf("a write to the page: %v", err)
				}

				salvage, err := d.Salvage(t.Context())
				must(t, err)
				salvage.Keys = append(salvage.Keys, revoked)
				store.change(func() { store.announceErr = errors.New("crashed") })
				if d.Repair(t.Context(), salvage) == nil {
					t.Error("the lost announcement was not reported")
				}
				store.change(func() { store.announceErr = nil })
				must(t, d.Repair(t.Context(), salvage))
				wantResolved(t, writer, secret, ErrUnauthorized)
				time.Sleep(10 * time.Second)
				wantProblems(t, board, 0)
			})
		})
	}
}

func TestARepairLeavesAPageThatHasBecomeReadable(t *testing.T) {
	store := newStore()
	d := store.node(t)
	secret, key := accountWithKey(t, d, "acme", time.Time{})
	store.unreadable[Slot(key.Page())] = true
	salvage, err := d.Salvage(t.Context())
	must(t, err)
	clear(store.unreadable)
	must(t, d.Repair(t.Context(), salvage))
	wantResolved(t, d, secret, nil)
}

// A page has no recorded revision if the first release wrote it, or if its writer died before announcing it.
func TestAPageThatWasNeverAnnouncedIsNotTakenForAbsent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, secret := newStore(), NewSecret()
		hash := secret.Hash()
		slot := Slot(keyPage(hash))
		store.data[slot], store.sequences[slot] = fmt.Appendf(nil, `{"version":1,"keys":{"%x":{"account":"acme"}}}`, hash[:]), 41

		store.unreadable[slot] = true
		wantResolved(t, store.node(t), secret, ErrDamaged)
		d, board := store.patrolled(t)
		wantResolved(t, d, secret, ErrDamaged)
		wantProblems(t, board, 1)

		store.change(func() { clear(store.unreadable) })
		wantResolved(t, d, secret, nil)
		time.Sleep(surveyEvery)
		wantProblems(t, board, 0)

		store.change(func() { store.sequences[slot] = 40 })
		wantResolved(t, d, secret, ErrDamaged)
	})
}

func TestAnUnannouncedPageThatIsLostAfterTheSurveyIsNotLeftOutOfAListingOrABackup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, record := newStore(), &Account{ID: "acme"}
		d, slot := store.node(t), Slot(record.Page())
		_, err := d.survey(t.Context())
		must(t, err)
		store.data[slot], store.sequences[slot], store.unreadable[slot] = []byte(`{"version":1,"accounts":{"acme":{"id":"acme"}}}`), 1, true

		if _, err := d.Roster(t.Context()); !errors.Is(err, ErrDamaged) {
			t.Errorf("the roster: got %v", err)
		}
		salvage, err := d.Salvage(t.Context())
		must(t, err)
		if !salvage.IsDamaged(record.Page()) {
			t.Errorf("the damaged pages are %v", salvage.Damaged)
		}
		salvage.Accounts = append(salvage.Accounts, record)
		must(t, d.Repair(t.Context(), salvage))
		if found, err := d.Account("acme", Soon()); found == nil {
			t.Errorf("after the repair there is no record: %v", err)
		}
	})
}

func TestASurveyThatEndsDuringAListingHidesNoLostPage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		d, slot := store.node(t), Slot((&Account{ID: "acme"}).Page())
		store.data[slot], store.sequences[slot], store.unreadable[slot] = []byte(`{"version":1,"accounts":{"acme":{"id":"acme"}}}`), 1, true
		endSurvey := func(context.Context) error { // one that began before the page was written
			d.surveyed.Store(true)
			return nil
		}
		store.afterRead.Store(&endSurvey)
		if _, err := d.Roster(t.Context()); !errors.Is(err, ErrDamaged) {
			t.Errorf("the roster: got %v", err)
		}
	})
}

func TestOneWrongAnswerRaisesNoAlarm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		d, board := store.patrolled(t)
		secret, key := accountWithKey(t, d, "acme", time.Time{})
		store.change(func() { store.unreadable[Slot(key.Page())] = true })
		time.AfterFunc(900*time.Millisecond, func() { store.change(func() { clear(store.unreadable) }) })
		wantResolved(t, d, secret, nil)
		for range 5 {
			wantProblems(t, board, 0)
			time.Sleep(time.Second)
		}
	})
}

func TestLookUpsWaitOnlyForTheStartOfTheStoresSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		secret, _ := accountWithKey(t, store.node(t), "acme", time.Time{})
		d, board := store.patrolled(t)
		silent := func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		}
		for range 2 { // no client asks between the two silences
			store.afterRead.Store(&silent)
			wantResolved(t, d, secret, ErrUnreachable)
			time.Sleep(ledger.OutageWait)
			began := time.Now()
			wantResolved(t, d, secret, errSilent)
			if waited := time.Since(began); waited > silentWithin {
				t.Errorf("a look-up waited for %v", waited)
			}
			time.Sleep(LookupWithin)
			store.afterRead.Store(nil)
			time.Sleep(5 * time.Second)
		}
		wantResolved(t, d, secret, nil)
		wantProblems(t, board, 0)
	})
}
