package webhook

import (
	"net/http"
	"strconv"
	"time"
)

// RetryAfter is the wait that an answer's Retry-After header asks for, in seconds or as a date.
// It is 0 if the header is absent or malformed, or asks for no wait. It may be years, so the caller bounds it.
func RetryAfter(header http.Header, now time.Time) time.Duration {
	text := header.Get("Retry-After")
	if date, err := http.ParseTime(text); err == nil && date.After(now) {
		return date.Sub(now)
	}
	seconds, _ := strconv.ParseUint(text, 10, 32) // 0 if it is no number, and the largest if it is too large
	return time.Duration(seconds) * time.Second
}
