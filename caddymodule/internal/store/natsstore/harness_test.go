package natsstore

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore/natstest"
)

func TestMain(m *testing.M) {
	// Many of these tests wait for a ledger's next look at its log.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	natstest.Main(m)
}

// onBoth runs a test on an embedded store and on three replicas.
func onBoth(t *testing.T, test func(*testing.T, *Store)) {
	t.Parallel()
	for name, config := range map[string]Config{
		"embedded":       {DataDir: t.TempDir()},
		"three replicas": {URLs: natstest.URLs(), Namespace: natstest.Namespace()},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, openPrepared(t, config))
		})
	}
}

// open returns a store that is closed when the test ends.
func open(t *testing.T, config Config) *Store {
	t.Helper()
	s, err := Open(config, zap.NewNop())
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

func openPrepared(t *testing.T, config Config) *Store {
	t.Helper()
	s := open(t, config)
	awaitPrepared(t, s)
	return s
}

func awaitPrepared(t *testing.T, s *Store) {
	t.Helper()
	natstest.Eventually(t, func() error { return preparation(t, s) })
}

func preparation(t *testing.T, s *Store) error {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := s.ready(ctx)
	return err
}

func (s *Store) stream(r role) jetstream.Stream { return s.streams.Load().of[r] }

func infoOf(t *testing.T, s *Store, r role) *jetstream.StreamInfo {
	t.Helper()
	info, err := s.info(t.Context(), r)
	must(t, err)
	return info
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func wantError(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// says returns nil if an error holds a text.
func says(err error, text string) error {
	if err == nil || !strings.Contains(err.Error(), text) {
		return errors.Join(fmt.Errorf("want an error that says %q", text), err)
	}
	return nil
}
