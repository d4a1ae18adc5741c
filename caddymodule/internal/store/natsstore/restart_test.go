package natsstore

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore/natstest"
)

// takeOverWatching stops the store's own looks, so that only the test's can mend anything.
func takeOverWatching(s *Store) *watcher {
	s.stop()
	s.running.Wait()
	return &watcher{Store: s, noted: map[string]bool{}}
}

func awaitFailure(t *testing.T, w *watcher) {
	t.Helper()
	natstest.Eventually(t, func() error {
		w.lookAtAll(t.Context())
		return says(w.embedded.failed(), "has been deleted or cut")
	})
}

func TestAStreamThatLostItsSettingsIsWholeStraightAfterTheRestart(t *testing.T) {
	t.Parallel()
	for r := range roles {
		t.Run(roleNames[r], func(t *testing.T) {
			t.Parallel()
			found := withStore(t, t.TempDir(), func(s *Store) {
				w := takeOverWatching(s)
				limits := Limits{Retention: time.Hour, EventBytes: 8 << 20, JobBytes: 4 << 20}
				must(t, s.SetLimits(t.Context(), limits))
				_, err := s.js.Publish(t.Context(), strings.ReplaceAll(s.layout(r).Subjects[0], ">", "1"), []byte("message"))
				must(t, err)
				connection := s.connection()

				must(t, os.Remove(s.embedded.streams[r].settings()[0]))
				awaitFailure(t, w)
				s.embedded.restartIfFailed(w.settings())

				equal(t, "messages", infoOf(t, s, r).State.Msgs, 1)
				equal(t, "the server has been restarted", s.connection() != connection, true)
				after, err := s.Limits(t.Context())
				must(t, err)
				equal(t, "limits", after, limits)
			})
			equal(t, "problems", len(found), 0)
		})
	}
}

func TestTheNodeCannotConnectToARestartedServerUntilItHasEveryStream(t *testing.T) {
	t.Parallel()
	found := withStore(t, t.TempDir(), func(s *Store) {
		w := takeOverWatching(s)
		must(t, os.RemoveAll(string(s.embedded.streams[roleJobs])))
		awaitFailure(t, w)

		s.embedded.restartIfFailed([]jetstream.StreamConfig{{Name: "too_large", MaxBytes: 1 << 61}})
		_, err := s.embedded.InProcessConn()
		must(t, says(err, "the embedded server is stopped"))
		must(t, says(fmt.Errorf("%v", s.config.Problems.Open()), "making stream too_large again"))

		s.embedded.restartIfFailed(w.settings())
		equal(t, "job files", infoOf(t, s, roleJobs).State.Msgs, 0)
	})
	equal(t, "problems", len(found), 0)
}
