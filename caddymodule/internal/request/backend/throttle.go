package backend

import (
	"sync/atomic"
	"time"
)

// Throttle bounds the rate of a log line. Its zero value is ready.
type Throttle struct{ next atomic.Int64 }

// Allow reports whether a line may be logged now, and then allows none for a while.
func (t *Throttle) Allow(every time.Duration) bool {
	now, next := time.Now().UnixNano(), t.next.Load()
	return (now >= next || next-now > int64(every)) && t.next.CompareAndSwap(next, now+int64(every))
}
