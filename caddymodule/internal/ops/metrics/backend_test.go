package metrics

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestABackendIsFailingWhileItsLatestCallsAllFail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New(nil)
		healthy, sick := m.Backend(0), m.Backend(1)
		expect := func(when, want string) {
			t.Helper()
			if got := m.BackendFailure(); got != want {
				t.Errorf("%s: got %q, want %q", when, got, want)
			}
		}
		for range failingAfter - 1 {
			sick.NoAnswer()
		}
		expect("one call short", "")
		sick.ServerError(500)
		healthy.Answered()
		expect("beside a healthy backend", "the backend has failed its last 5 calls, the latest with status 500")
		time.Sleep(failingFor)
		expect("long after the last call", "")
		sick.NoAnswer()
		expect("after one more", "the backend has failed its last 6 calls, the latest with no answer")
		m.Backend(1).Answered()
		expect("after a good call", "")
	})
}
