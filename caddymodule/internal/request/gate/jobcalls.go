package gate

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/jobs"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
)

// jobEndpoint matches loosely, so that no spelling of a job's path reaches the backend unqueued.
func (v *Visit) jobEndpoint() answerer {
	if len(v.gate.Jobs) == 0 {
		return nil
	}
	path, method := LoosePath(v.r.URL.Path), v.r.Method
	for _, route := range v.gate.Jobs {
		if len(path) < len(route.Path) || !strings.EqualFold(path[:len(route.Path)], route.Path) {
			continue
		}
		rest := path[len(route.Path):]
		if rest == "" && method == http.MethodPost {
			return func() *dialect.Refusal { return v.submit(route) }
		}
		rest, below := strings.CutPrefix(rest, "/")
		id, action, _ := strings.Cut(rest, "/")
		switch read := method == http.MethodGet || method == http.MethodHead; {
		case !below:
		case read && action == "":
			return v.onJob(quota.Polls, route, id, func(job *quota.JobView) *dialect.Refusal { return v.sendStatus(http.StatusOK, job) })
		case read && action == "result":
			return v.onJob(quota.Polls, route, id, v.sendResult)
		case method == http.MethodDelete && action == "":
			return v.onJob(quota.Requests, route, id, v.cancel)
		}
	}
	return nil
}

var noSuchJob = &dialect.Refusal{Code: dialect.NotFound, Detail: "The account has no such job. A job is kept for 24 hours after it ends."}

func (v *Visit) findJob(id quota.RequestID) (job quota.JobView, kept bool) {
	v.gate.node.Ledger.View(func(s *quota.State, _ time.Duration) { job, kept = s.Job(id) })
	return job, kept && job.Account == v.account
}

func (v *Visit) onJob(lane quota.Lane, route JobRoute, text string, answer func(*quota.JobView) *dialect.Refusal) answerer {
	return v.keyed(lane, func(quota.Result) *dialect.Refusal {
		id, _ := uuid.Parse(text)
		job, kept := v.findJob(id)
		if !kept || job.Route != route.Name || job.Status == quota.JobStoring {
			return noSuchJob
		}
		return answer(&job)
	})
}

func (v *Visit) sendStatus(status int, job *quota.JobView) *dialect.Refusal {
	if wait := jobs.PollIn(job); wait > 0 {
		dialect.SetRetryAfter(v.w.Header(), wait)
	}
	return send(v, status, jobs.StatusOf(job))
}

func (v *Visit) cancel(job *quota.JobView) *dialect.Refusal {
	result, err := v.gate.node.Ledger.Do(&quota.Cancel{Account: v.account, Job: job.ID}, ledger.AdmitWithin)
	now, kept := v.findJob(job.ID)
	switch {
	case err != nil:
		return v.unavailable("its ledger", err)
	case !kept:
		return noSuchJob
	case result.Outcome == quota.Conflict:
		return dialect.Refuse(dialect.Conflict, "The job is %s. Only a queued job can be cancelled.", jobs.StatusOf(&now).Stage)
	}
	v.gate.node.Jobs.DropUpload(job.ID)
	return v.sendStatus(http.StatusOK, &now)
}

func (v *Visit) sendResult(job *quota.JobView) *dialect.Refusal {
	switch stage := jobs.StatusOf(job).Stage; {
	case !job.Status.Ended():
		return dialect.Refuse(dialect.Conflict, "The job is %s, and has no result yet.", stage).After(jobs.PollIn(job))
	case !job.HasResult:
		return dialect.Refuse(dialect.NotFound, "The job has no result. %s", dialect.Explain(job.Reason).Detail)
	}
	file, err := v.gate.node.Jobs.OpenResult(v.r.Context(), &job.Job)
	if errors.Is(err, jobs.ErrNoFile) {
		return dialect.Refuse(dialect.NotFound, "The job's result is no longer stored.")
	} else if err != nil {
		return v.unavailable("its store for jobs", err)
	}
	header := v.w.Header()
	maps.Copy(header, file.Header)
	delete(header, "Trailer")
	header.Set("Content-Length", strconv.FormatInt(file.Size, 10))
	v.stamp()
	v.w.WriteHeader(file.Status)
	if v.r.Method == http.MethodHead {
		return nil
	}
	if _, err := io.Copy(v.w, file.Body); err != nil {
		panic(http.ErrAbortHandler)
	}
	return nil
}
