package jobs

import (
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
	"github.com/scanmeter/scanmeter/caddymodule/internal/webhook"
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

// retryAfter is the wait that a backend asks for, up to the longest that a job may be kept waiting.
func retryAfter(header http.Header, now time.Time) time.Duration {
	return min(webhook.RetryAfter(header, now), quota.MaxBusy)
}
