package gate

import (
	"crypto/sha256"
	"errors"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/jobs"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/metrics"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/upload"
)

const (
	// MaxIdempotencyKey is the longest Idempotency-Key, in bytes.
	MaxIdempotencyKey = 255
	// accountsPerJobStore makes one account's share of the space for jobs a quarter.
	accountsPerJobStore = 4
	// repeatWithin is how long a repeat waits for the first submission to be stored.
	repeatWithin = 30 * time.Second
)

func (g *Gate) jobBytes() int64 { return g.settings.Limits.JobBytes / accountsPerJobStore }

// idempotencyKey reads the header, quoted as a structured field or bare.
func idempotencyKey(header http.Header) (key quota.IdempotencyKey, _ *dialect.Refusal) {
	values := header["Idempotency-Key"]
	if len(values) == 0 {
		return key, nil
	}
	text := values[0]
	if unquoted, err := strconv.Unquote(text); err == nil && text[0] == '"' {
		text = unquoted
	}
	if len(values) > 1 || text == "" || len(text) > MaxIdempotencyKey {
		return key, dialect.Refuse(dialect.InvalidRequest, "Send one Idempotency-Key, of 1 to %d bytes; this request has %d, the first of %d bytes.", MaxIdempotencyKey, len(values), len(text))
	}
	digest := sha256.Sum256([]byte(text))
	return quota.IdempotencyKey(digest[:]), nil
}

// submit turns a request into a job. It takes the hold before it stores the
// upload, so that a refusal stores nothing and no file is ever without its job.
func (v *Visit) submit(route JobRoute) *dialect.Refusal {
	if refusal := v.identify(); refusal != nil {
		return refusal
	}
	v.plan.Terms, v.route.Free = plan.ForJobs(v.plan.Terms), false
	v.body.limit = min(v.gate.MaxRequest, v.gate.jobBytes())
	key, badKey := idempotencyKey(v.r.Header)
	if answered, refusal := v.admitUnlessRepeat(quota.Admit{Key: key}); answered || refusal != nil {
		return refusal
	}
	if badKey != nil {
		return badKey
	}
	submission, body, refusal := v.readSubmission(route)
	if refusal != nil {
		return refusal
	}
	if answered, refusal := v.admitUnlessRepeat(quota.Admit{Key: key, Reserve: v.gate.Reserve, Job: submission}); answered || refusal != nil {
		return refusal
	}

	n := v.gate.node
	if err := n.Jobs.SaveUpload(v.r.Context(), v.id, v.storedHead(route, submission.Size), &body, submission.Size); err != nil {
		refusal = v.notStored(err)
		v.release(reasonOf(refusal))
		n.Jobs.DropUpload(v.id)
		return refusal
	}
	v.holding = false
	result := n.Ledger.Submit(&quota.Accept{Job: v.id}, ledger.Options{Within: ledger.SettleWithin}).Result()
	if refusal := v.refusal(result.Outcome, result); refusal != nil {
		return refusal
	}
	job, _ := v.findJob(v.id)
	return v.sendAccepted(&job)
}

func (v *Visit) notStored(cause error) *dialect.Refusal {
	if v.r.Context().Err() != nil {
		return clientLeft
	}
	refusal := v.unavailable("its store for jobs", cause)
	if errors.Is(cause, jobs.ErrFull) {
		return dialect.Refuse(dialect.Unavailable, "The service has no room for this job now. Nothing was charged. Try again later.").After(time.Minute)
	}
	return refusal
}

// admitUnlessRepeat answers a repeat with its job. While that job's own submission
// may still fail, it waits, since the key would then be free again.
func (v *Visit) admitUnlessRepeat(command quota.Admit) (answered bool, _ *dialect.Refusal) {
	for {
		result, refusal := v.admit(new(command))
		if refusal != nil || result.Outcome != quota.Repeat {
			return false, refusal
		}
		// Many clients read no answer until they have sent the whole body. Whatever it holds, it is a repeat.
		if v.r.ContentLength <= v.bodyLimit() {
			_ = v.holdBody()
		}
		giveUp := time.After(repeatWithin)
		for job, kept := v.findJob(result.Job); kept; job, kept = v.findJob(result.Job) {
			if job.Status != quota.JobStoring {
				v.noteUsage(result.Usage)
				return true, v.sendAccepted(&job)
			}
			select {
			case <-time.After(10 * time.Millisecond):
			case <-v.r.Context().Done():
				return false, clientLeft
			case <-giveUp:
				return false, dialect.Refuse(dialect.Unavailable, "An earlier submission with this Idempotency-Key is still being stored. Try again shortly.")
			}
		}
	}
}

func (v *Visit) sendAccepted(job *quota.JobView) *dialect.Refusal {
	v.outcome = metrics.Accepted
	v.w.Header().Set("Location", jobs.Location(&job.Job))
	return v.sendStatus(http.StatusAccepted, job)
}

// readSubmission checks the upload, and returns it without its callback_url.
func (v *Visit) readSubmission(route JobRoute) (*quota.Submission, net.Buffers, *dialect.Refusal) {
	if refusal := v.checkRequest(); refusal != nil {
		return nil, nil, refusal
	}
	whole, refusal := v.wholeBody()
	if refusal != nil {
		return nil, nil, refusal
	}
	callback, rest, rejected := upload.TakeCallback(v.r.Header, whole)
	if rejected != nil {
		return nil, nil, uploadRefusal(rejected)
	}
	if upload.CallbackInQuery(v.r.URL) {
		return nil, nil, dialect.Refuse(dialect.InvalidUpload, "callback_url belongs in the body, as a JSON member or a form field, not in the query.")
	}
	if err := v.checkWebhookURL(callback); err != nil {
		return nil, nil, dialect.Refuse(dialect.InvalidUpload, "callback_url is not accepted: %v.", err)
	}
	submission := &quota.Submission{
		Route: route.Name, Path: v.publicPath(route), Callback: callback,
		MaxKept: v.gate.settings.JobsKept, MaxBytes: v.gate.jobBytes(),
	}
	for _, part := range rest {
		submission.Size += int64(len(part))
	}
	return submission, rest, nil
}
