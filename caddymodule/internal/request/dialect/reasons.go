package dialect

import "github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"

// Failures of a job that no status of a live request stands for.
const (
	ExtractionFailed Code = "extraction_failed"
	Cancelled        Code = "cancelled"
)

// Explain words why a hold ended free.
func Explain(reason quota.Reason) *Refusal {
	code, detail := Unavailable, "The service could not take or keep the answer. Try again shortly."
	switch reason {
	case quota.ReasonNotSuccess, quota.ReasonBackendStatus:
		code, detail = ExtractionFailed, "The extraction did not succeed."
	case quota.ReasonUnreadable:
		code, detail = UpstreamUnreadable, "The answer could not be checked, so it was withheld. If you asked for another output format or a very large result, ask for the default."
	case quota.ReasonUpstreamError:
		code, detail = UpstreamError, "The connection to the extraction service failed or broke off. Try again."
	case quota.ReasonTimeout:
		code, detail = UpstreamTimeout, "The extraction service did not answer in time. Try again, or send a smaller document."
	case quota.ReasonTooLarge:
		code, detail = TooLarge, "The request body is too large. Send a smaller one."
	case quota.ReasonSlowUpload:
		code, detail = RequestTimeout, "The request body stopped arriving."
	case quota.ReasonBadUpload:
		code, detail = InvalidRequest, "The request body broke off or is malformed."
	case quota.ReasonInsufficient:
		code, detail = InsufficientScans, "The result costs more scans than are left, so it was withheld. Send a smaller document, or raise your plan."
	case quota.ReasonCancelled:
		code, detail = Cancelled, "The job was cancelled."
	case quota.ReasonNodeLost, quota.ReasonNoRoute:
		detail = "The job could not be run. Submit it again."
	}
	return &Refusal{Code: code, Detail: detail + " Nothing was charged."}
}
