package gate

import (
	"crypto/sha256"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/words"
	"github.com/scanmeter/scanmeter/caddymodule/internal/jobs"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/metrics"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/endpoints"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/route"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/upload"
)

const (
	// maxIdempotencyKey is the longest Idempotency-Key of a job, in bytes.
	maxIdempotencyKey = 255
	// repeatWithin is how long a repeat waits for the first submission to be stored.
	repeatWithin = 30 * time.Second
)

// submit is the way of a request that becomes a job: as far as the hold it is that of meter.
// The hold is taken before the upload is stored, so that a refusal stores nothing
// and no file is ever without its job.
func (g *Gate) submit(r *Request, to route.Route, jobRoute *endpoints.JobRoute) *refusal.Refusal {
	who, refused := g.identify(r)
	if refused != nil {
		return refused
	}
	body := g.newBody(r, who, bodyLimit(min(g.MaxRequest, g.JobBytes()), to))
	defer body.close()

	key, badKey := g.jobKey(r.Header, who)
	answered, refused := g.unlessRepeat(r, who, body, func() (quota.Result, *refusal.Refusal) {
		return g.takeSlot(r, who, &quota.Admit{Key: key})
	})
	if answered || refused != nil {
		return refused
	}
	if badKey != nil {
		return badKey
	}
	files, refused := g.check(r, to, who, body)
	if refused != nil {
		return refused
	}
	callback, content, refused := g.takeCallback(r, body)
	if refused != nil {
		return refused
	}
	who, refused = g.rereadAccount(r, who)
	if refused != nil {
		return refused
	}
	who.plan.Terms = plan.ForJobs(who.plan.Terms)
	submission := &quota.Submission{
		Route: jobRoute.Name, Path: publicPath(r, jobRoute), Callback: callback, MaxKept: g.JobsKept, MaxBytes: g.JobBytes(),
	}
	for _, part := range content {
		submission.Size += int64(len(part))
	}
	held := g.newHold(r, who)
	defer held.release(quota.ReasonUpstreamError) // this does nothing unless something panics
	answered, refused = g.unlessRepeat(r, who, body, func() (quota.Result, *refusal.Refusal) {
		return held.take(&quota.Admit{Key: key, Reserve: to.Price.Reserve, Job: submission})
	})
	if answered || refused != nil {
		return refused
	}
	head := g.storedHead(r, who, jobRoute, body, submission.Size)
	head.Files = files
	if to.Price.Rule != nil {
		head.Rule = new(to.Price.Rule.Spec())
	}
	return g.storeJob(r, held, head, content, submission.Size)
}

// storeJob stores the upload of a submission that has its hold, passes the hold to the job, and answers 202.
func (g *Gate) storeJob(r *Request, held *hold, head jobs.Head, content net.Buffers, size int64) *refusal.Refusal {
	if err := g.JobFiles.SaveUpload(r.Context(), r.Visit.id, head, &content, size); err != nil {
		refused := notStored(r, err)
		held.release(refused.Reason())
		g.JobFiles.DropUpload(r.Visit.id)
		return refused
	}
	accepted := held.passToJob()
	if accepted.Outcome == quota.Gone { // as it is if the account was suspended while the upload was being stored
		g.JobFiles.DropUpload(r.Visit.id)
		if _, refused := g.rereadAccount(r, held.who); refused != nil {
			return refused
		}
	}
	if refused := g.refusalFor(r, held.who, accepted); refused != nil {
		return refused
	}
	job, kept := g.Ledger.Job(r.Visit.id)
	if !kept {
		return g.refusalFor(r, held.who, quota.Result{Outcome: quota.Gone})
	}
	g.sendAccepted(r, &job)
	return nil
}

// jobKey returns a digest of the request's Idempotency-Key, or the zero key if it has none.
func (g *Gate) jobKey(header http.Header, who caller) (key quota.IdempotencyKey, _ *refusal.Refusal) {
	values := header[idempotencyHeader]
	if len(values) == 0 {
		return key, nil
	}
	text, _ := unquote(values[0])
	if len(values) > 1 || text == "" || len(text) > maxIdempotencyKey {
		return key, refusal.New(refusal.InvalidRequest, "Send one Idempotency-Key, of 1 to %d bytes; this request has %d, the first of %s.",
			maxIdempotencyKey, len(values), words.Count(len(text), "byte"))
	}
	keyIn := func(whose scope) quota.IdempotencyKey {
		withinAccount := whose[len(who.accountScope()):] // the ledger keeps accounts apart itself
		digest := sha256.Sum256([]byte(text + string(withinAccount)))
		return quota.IdempotencyKey(digest[:])
	}
	return keyIn(who.scopeFor(func(s scope) quota.KeyID { return g.Ledger.FamilyOfJobKey(who.Account, keyIn(s)) })), nil
}

// unlessRepeat calls admit, which sends the ledger a command with the submission's idempotency
// key. If an earlier job has the same key, it answers the request with that job.
func (g *Gate) unlessRepeat(r *Request, who caller, body *body, admit func() (quota.Result, *refusal.Refusal)) (answered bool, _ *refusal.Refusal) {
	for {
		result, refused := admit()
		if refused != nil || result.Outcome != quota.Repeat {
			return false, refused
		}
		// Many clients read no answer until they have sent the whole body. Whatever it holds, it is a repeat.
		if r.ContentLength <= body.limit {
			_ = body.read()
		}
		earlier, refused := g.awaitStored(r, result.Job)
		if refused != nil {
			return false, refused
		}
		if earlier != nil {
			r.Visit.facts.Scans = who.scans(result.Usage)
			g.sendAccepted(r, earlier)
			return true, nil
		}
		// The earlier submission failed, so its key is free again.
	}
}

// awaitStored waits while a job's upload is being stored. It returns nil if the job is then gone.
func (g *Gate) awaitStored(r *Request, id quota.RequestID) (*quota.JobView, *refusal.Refusal) {
	job, err := backoff.Retry(r.Context(), func() (*quota.JobView, error) {
		job, kept := g.Ledger.Job(id)
		if kept && job.Status == quota.JobStoring {
			return nil, errors.New("the job is being stored")
		}
		if !kept {
			return nil, nil
		}
		return &job, nil
	}, backoff.WithBackOff(backoff.NewConstantBackOff(10*time.Millisecond)), backoff.WithMaxElapsedTime(repeatWithin))
	switch {
	case err == nil:
		return job, nil
	case r.Context().Err() != nil:
		return nil, clientLeft
	}
	return nil, refusal.New(refusal.Unavailable, "An earlier submission with this Idempotency-Key is still being stored. Try again shortly.")
}

// takeCallback returns a submission's callback_url, and its body without that field.
func (g *Gate) takeCallback(r *Request, body *body) (callback string, rest net.Buffers, _ *refusal.Refusal) {
	whole, refused := body.whole()
	if refused != nil {
		return "", nil, refused
	}
	callback, rest, rejected := upload.TakeCallback(r.Header, whole)
	if rejected != nil {
		return "", nil, rejected
	}
	if upload.CallbackInQuery(r.URL) {
		return "", nil, refusal.New(refusal.InvalidUpload, "callback_url belongs in the body, as a JSON member or a form field, not in the query.")
	}
	if err := g.Endpoints.CheckWebhookURL(callback, r.Visit.key); err != nil {
		return "", nil, refusal.New(refusal.InvalidUpload, "callback_url is not accepted: %v.", err)
	}
	return callback, rest, nil
}

// notStored is the refusal for an upload that the store did not take.
func notStored(r *Request, cause error) *refusal.Refusal {
	if r.Context().Err() != nil {
		return clientLeft
	}
	refused := refusal.Outage("its store for jobs", cause)
	if errors.Is(cause, jobs.ErrFull) {
		refused.Detail, refused.RetryIn = "The service has no room for this job now. Nothing was charged. Try again later.", time.Minute
	}
	return refused
}

func (g *Gate) sendAccepted(r *Request, job *quota.JobView) {
	r.Visit.report.Outcome = metrics.Accepted
	endpoints.SendAccepted(g.ownWriter(r), job)
}
