package gate

import (
	"crypto/sha256"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/dialect"
	"github.com/scanmeter/scanmeter/caddymodule/internal/jobs"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/metrics"
	"github.com/scanmeter/scanmeter/caddymodule/internal/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/upload"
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
	if err := n.Jobs.SaveUpload(v.r.Context(), v.id, v.storedHead(submission.Size), &body); err != nil {
		refusal = clientLeft
		if v.r.Context().Err() == nil {
			refusal = v.unavailable("its store for jobs", err)
		}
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

// admitUnlessRepeat answers a repeat with its job. While that job's own submission
// may still fail, it waits, since the key would then be free again.
func (v *Visit) admitUnlessRepeat(command quota.Admit) (answered bool, _ *dialect.Refusal) {
	giveUp := time.After(repeatWithin)
	for {
		result, refusal := v.admit(new(command))
		if refusal != nil || result.Outcome != quota.Repeat {
			return false, refusal
		}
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
	if hasCallback(v.r.URL.RawQuery) {
		return nil, nil, dialect.Refuse(dialect.InvalidUpload, "callback_url belongs in the body, as a JSON member or a form field, not in the query.")
	}
	if err := v.gate.settings.Webhooks.Policy.CheckURL(callback); callback != "" && err != nil {
		return nil, nil, dialect.Refuse(dialect.InvalidUpload, "callback_url is not accepted: %v.", err)
	}
	submission := &quota.Submission{
		Route: route.Name, Path: v.publicPath(route), Callback: callback,
		MaxKept: v.gate.settings.JobsKept, MaxBytes: v.gate.jobBytes(),
	}
	for _, part := range rest {
		submission.Size += int64(len(part))
	}
	if submission.Size > submission.MaxBytes {
		return nil, nil, dialect.Refuse(dialect.TooLarge, "The request body has %d bytes; the limit for a job is %d. Send a smaller one.", submission.Size, submission.MaxBytes)
	}
	return submission, slices.Clone(rest), nil
}

// hasCallback reports whether a backend could find callback_url in a query, and so deliver uncharged.
func hasCallback(query string) bool {
	form := http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}
	callback, _, rejected := upload.TakeCallback(form, []byte(strings.ReplaceAll(query, ";", "&")))
	return query != "" && (callback != "" || rejected != nil)
}

// publicPath is the route's path as the client knows it: with any prefix that an earlier handler took off.
func (v *Visit) publicPath(route JobRoute) string {
	const maxPrefix = 256
	prefix, ok := strings.CutSuffix(v.route.SentPath, v.r.URL.EscapedPath())
	if !ok || len(prefix) > maxPrefix || !strings.HasPrefix(prefix, "/") || !PlainPath(prefix) {
		prefix = ""
	}
	return prefix + route.Path
}

// storedHead is the request as the backend will get it. No credential is stored, whatever the gate forwards.
func (v *Visit) storedHead(size int64) jobs.Head {
	v.prepare()
	header := v.r.Header.Clone()
	for _, place := range v.gate.KeyHeaders {
		delete(header, place.Name)
	}
	// The result is fetched later, perhaps by a client that takes other encodings.
	for _, name := range []string{"X-Api-Key", "Cookie", "Proxy-Authorization", "Accept-Encoding", "Expect"} {
		delete(header, name)
	}
	header.Set("Content-Length", strconv.FormatInt(size, 10))
	return jobs.Head{Header: header, Host: v.r.Host, URI: v.r.URL.RequestURI(), RemoteAddr: v.r.RemoteAddr, TLS: v.r.TLS != nil}
}
