package backend

import (
	"net/http"
	"sync"
	"time"
)

// Alarm ends a request that takes too long.
type Alarm struct {
	timer *time.Timer
	rung  sync.WaitGroup
}

// Interrupt sets an alarm. When it rings it calls cancel, and makes any read of
// the request's body fail, which cancelling a context does not. The connection is
// then good for one last answer. With a nil w, reads are left alone.
func Interrupt(w http.ResponseWriter, after time.Duration, cancel func()) *Alarm {
	a := new(Alarm)
	a.rung.Add(1)
	a.timer = time.AfterFunc(after, func() {
		defer a.rung.Done()
		cancel()
		if w != nil {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now()) // without support, the server's own limits apply
		}
	})
	return a
}

// Stop turns the alarm off, and reports whether it had rung.
func (a *Alarm) Stop() (rung bool) {
	if a.timer.Stop() {
		return false
	}
	a.rung.Wait()
	return true
}
