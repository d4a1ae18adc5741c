package natsstore

import (
	"os"
	"testing"
	"time"
)

// The node takes a stream that is not found for a lost one, so it must never meet a server that lacks one.
func TestARestartMakesAStreamAgainBeforeTheNodeCanConnect(t *testing.T) {
	t.Parallel()
	for r := range roles {
		t.Run(roleNames[r], func(t *testing.T) {
			t.Parallel()
			found := withStore(t, t.TempDir(), func(s *Store) {
				s.stop() // this test does the looking, so no later look can mend anything
				s.running.Wait()
				limits := Limits{Retention: time.Hour, EventBytes: 8 << 20, JobBytes: 4 << 20}
				must(t, s.SetLimits(t.Context(), limits))
				addUsage(t, s, 3, 10)
				must(t, s.Log().Append(t.Context(), []byte("entry")))
				before, connection := infoOf(t, s, r), s.connection()

				must(t, os.Remove(s.embedded.streams[r].settings()[0]))
				w := &watcher{Store: s, noted: map[string]bool{}}
				w.lookAtAll(t.Context())
				s.embedded.restartIfFailed(w.settings())

				equal(t, "messages", infoOf(t, s, r).State.Msgs, before.State.Msgs)
				equal(t, "the server has been restarted", s.connection() != connection, true)
				after, err := s.Limits(t.Context())
				must(t, err)
				equal(t, "limits", after, limits)
			})
			equal(t, "problems", len(found), 0)
		})
	}
}
