package jobs

import (
	"errors"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
)

// retryOf says why a call that ended with this answer should be made again.
// It is 0 if the answer is a success, or the backend's verdict on the document.
func retryOf(answer *backend.Answer) quota.RetryCause {
	status := answer.Status
	// A proxy fails with 503 if it has no upstream, 502 if the connection breaks, and 504 if its own wait ends.
	if failure, ok := errors.AsType[*backend.StatusError](answer.Err); ok {
		status = failure.Status
	}
	network, ok := errors.AsType[*net.OpError](answer.Err)
	unreached := ok && network.Op == "dial"
	switch {
	case answer.Reason == "":
		return 0
	case unreached, status == http.StatusServiceUnavailable, status == http.StatusTooManyRequests:
		return quota.RetryBusy
	case answer.Reason == quota.ReasonUpstreamError, status == http.StatusBadGateway, status == http.StatusGatewayTimeout:
		return quota.RetryBroken
	}
	return 0
}

// retryAfter is the wait that a Retry-After header asks for, in seconds or as a date.
// It is 0 if the header is absent or malformed, or asks for no wait.
func retryAfter(header http.Header, now time.Time) time.Duration {
	text := header.Get("Retry-After")
	if date, err := http.ParseTime(text); err == nil && date.After(now) {
		return min(date.Sub(now), quota.MaxBusy)
	}
	seconds, _ := strconv.ParseUint(text, 10, 32) // 0 if it is no number, and the largest if it is too large
	return min(time.Duration(seconds)*time.Second, quota.MaxBusy)
}
