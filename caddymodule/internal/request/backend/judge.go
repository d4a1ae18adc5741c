package backend

import (
	"cmp"
	"errors"
	"net/http"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/verdict"
)

// defaultRule charges 1 for a top-level "success": true. The empty Spec always compiles.
var defaultRule, _ = verdict.Compile(verdict.Spec{})

// Judge is what one answer is judged by.
type Judge struct {
	// Caller gives the limits, and is told of faults.
	Caller *Caller
	// Rule is nil for the default rule.
	Rule *verdict.Rule
	// Files are the request's documents, for the rule's files().
	Files verdict.FileCounts
}

func (j *Judge) rule() *verdict.Rule { return cmp.Or(j.Rule, defaultRule) }

// deliversUnreadable reports whether the client gets an answer that the rule cannot read.
// It never gets that to a submission, whose task nobody could fetch.
func (j *Judge) deliversUnreadable() bool {
	return j.Caller.config.FreeUnreadable && j.Rule.Step() != verdict.Submission
}

// Decide completes an answer that Call returned: it sets the Cost of a success, and the Reason of anything else.
func (j *Judge) Decide(a *Answer) {
	if a.Reason == "" { // the answer is whole
		j.applyRule(a)
	}
	j.Caller.watch.countCall(a)
	j.Caller.watch.warnOfUncharged(a, j.deliversUnreadable())
}

func (j *Judge) applyRule(a *Answer) {
	c := j.Caller
	a.Status = cmp.Or(a.Status, http.StatusOK)
	v, err := j.rule().Judge(verdict.Answer{Status: a.Status, Header: a.header, Body: a.Body, Files: j.Files}, c.space, c.config.MaxResponse)
	if err != nil {
		a.Reason, a.Err = quota.ReasonUnavailable, err
		return
	}
	switch v.Outcome {
	case verdict.Success, verdict.Started:
		a.Deliverable, a.Cost, a.TaskID = true, quota.Scans(v.Cost), v.TaskID
	case verdict.Failure:
		a.Deliverable, a.Reason = true, quota.ReasonNotSuccess
	case verdict.NotOK, verdict.Pending:
		a.Deliverable, a.Reason = true, quota.ReasonBackendStatus
	case verdict.Unreadable:
		a.Deliverable, a.Reason, a.Err = j.deliversUnreadable(), quota.ReasonUnreadable, errors.New(v.Cause)
	default:
		a.Reason, a.Err = quota.ReasonUpstreamError, errors.New(v.Cause)
	}
	if v.NoSuccessMember {
		c.watch.warnOfNoSuccessMember()
	}
}
