package jobs

import (
	"fmt"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
)

// Stage is a job's status as clients see it.
type Stage string

var stages = [...]Stage{
	quota.JobStoring: "queued", quota.JobQueued: "queued", quota.JobProcessing: "processing",
	quota.JobSucceeded: "succeeded", quota.JobFailed: "failed", quota.JobCancelled: "cancelled",
}

// Status is the body of a job's 202, of its status calls and of its callback.
type Status struct {
	ID       quota.RequestID `json:"id"`
	Stage    Stage           `json:"status"`
	Position *int            `json:"queue_position"`    // null unless it is queued
	Estimate *int64          `json:"estimated_seconds"` // null once it has ended
	Created  time.Time       `json:"created_at"`

	Ended     time.Time    `json:"ended_at,omitzero"`
	Scans     *quota.Scans `json:"scans,omitempty"`
	ResultURL string       `json:"result_url,omitempty"`
	Error     *Failure     `json:"error,omitempty"`
}

// Failure says why a job failed, or that its result cannot be read.
type Failure struct {
	Code    refusal.Code `json:"code"`
	Message string       `json:"message"`
}

// Location is the path of a job's status.
func Location(job *quota.Job) string { return job.Path + "/" + job.ID.String() }

// StatusOf describes a job.
func StatusOf(job *quota.JobView) Status {
	status := Status{ID: job.ID, Stage: stages[job.Status], Created: job.Created.Time()}
	if job.Status == quota.JobQueued {
		status.Position = new(job.Position)
	}
	if !job.Status.Ended() {
		status.Estimate = new(dialect.Seconds(job.Estimate))
		return status
	}
	status.Ended, status.Scans = job.Ended.Time(), new(job.Scans)
	status.ResultURL = Location(&job.Job) + "/result"
	if job.Status == quota.JobFailed {
		why := refusal.Explain(job.Reason)
		status.Error = &Failure{Code: why.Code(), Message: why.Detail}
		if job.Failures >= quota.MaxAttempts {
			status.Error.Message = fmt.Sprintf("All %d attempts failed. %s", quota.MaxAttempts, why.Detail)
		}
	}
	return status
}

// PollIn is how long a client should wait before it asks again, or 0 once the job has ended.
func PollIn(job *quota.JobView) time.Duration {
	switch {
	case job.Status.Ended():
		return 0
	case job.Status == quota.JobQueued && job.Position > 0:
		return 30 * time.Second
	}
	return 5 * time.Second
}
