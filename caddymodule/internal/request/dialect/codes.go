// Package dialect is how the gate's answers look on the wire: its headers, and
// its error bodies in each dialect.
package dialect

import "net/http"

// Code names a refusal or failure, as the idparse dialect spells it.
type Code string

// The codes.
const (
	Unauthorized       Code = "unauthorized"
	Suspended          Code = "account_suspended"
	Maintenance        Code = "maintenance"
	RateLimited        Code = "rate_limited"
	FeatureNotInPlan   Code = "feature_not_in_plan"
	TooLarge           Code = "payload_too_large"
	UnsupportedType    Code = "unsupported_media_type"
	InvalidUpload      Code = "invalid_upload"
	QuotaExhausted     Code = "quota_exhausted"
	QueueFull          Code = "queue_full"
	InsufficientScans  Code = "insufficient_scans"
	Unavailable        Code = "service_unavailable"
	UpstreamError      Code = "upstream_error"
	UpstreamUnreadable Code = "upstream_unreadable"
	UpstreamTimeout    Code = "upstream_timeout"
	NotFound           Code = "not_found"
	InvalidRequest     Code = "invalid_request"
	RequestTimeout     Code = "request_timeout"
	Conflict           Code = "conflict"
)

type meaning struct {
	status int
	title  string
}

var meanings = map[Code]meaning{
	Unauthorized:       {http.StatusUnauthorized, "Unauthorized"},
	Suspended:          {http.StatusForbidden, "Account Suspended"},
	Maintenance:        {http.StatusServiceUnavailable, "Maintenance"},
	RateLimited:        {http.StatusTooManyRequests, "Rate Limit Exceeded"},
	FeatureNotInPlan:   {http.StatusPaymentRequired, "Feature Not In Plan"},
	TooLarge:           {http.StatusRequestEntityTooLarge, "Payload Too Large"},
	UnsupportedType:    {http.StatusUnsupportedMediaType, "Unsupported Media Type"},
	InvalidUpload:      {http.StatusUnprocessableEntity, "Invalid Upload"},
	QuotaExhausted:     {http.StatusTooManyRequests, "Monthly Quota Exhausted"},
	QueueFull:          {http.StatusServiceUnavailable, "Queue Full"},
	InsufficientScans:  {http.StatusPaymentRequired, "Insufficient Scans"},
	Unavailable:        {http.StatusServiceUnavailable, "Service Unavailable"},
	UpstreamError:      {http.StatusBadGateway, "Upstream Error"},
	UpstreamUnreadable: {http.StatusBadGateway, "Upstream Answer Unreadable"},
	UpstreamTimeout:    {http.StatusGatewayTimeout, "Upstream Timeout"},
	NotFound:           {http.StatusNotFound, "Not Found"},
	InvalidRequest:     {http.StatusBadRequest, "Invalid Request"},
	RequestTimeout:     {http.StatusRequestTimeout, "Request Timeout"},
	Conflict:           {http.StatusConflict, "Conflict"},
}

// Status is the HTTP status that goes with the code.
func (c Code) Status() int { return meanings[c].status }
