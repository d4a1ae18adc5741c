package jobs

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/metrics"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
)

const (
	// reachWithin is how long one attempt waits for a backend that takes no connections.
	reachWithin = 10 * time.Second
	// storeWithin is how long it waits for a store or spool that fails or has no room.
	storeWithin = 30 * time.Second
	maxPause    = time.Second
)

// handOver leaves a job to its next attempt, on any node.
var handOver = quota.Finish{Reason: quota.ReasonNodeLost}

// attempt is one run of a job on this node.
type attempt struct {
	*Runner
	job    quota.Job
	number atomic.Int64 // 0 until the claim is won
	saving int64        // under the runner's lock: bytes of a result that the ledger does not count yet
	cancel context.CancelCauseFunc
}

func (a *attempt) run(ctx context.Context) {
	finish := a.try(ctx)
	finish.Job, finish.Attempt = a.job.ID, int(a.number.Load())
	l := a.Store.Ledger
	result, ok := await(ctx, l.Submit(&finish, ledger.Options{}), ledger.AdmitWithin)
	if !ok {
		return
	}
	outcome := metrics.Outcome(finish.Reason)
	switch result.Outcome {
	case quota.Charged:
		outcome = metrics.Charged
		a.Metrics.Charge(ledger.Query(l, func(s *quota.State) quota.PlanName { return s.Plan(a.job.Account) }), finish.Cost)
	case quota.Insufficient:
		outcome = metrics.Outcome(quota.ReasonInsufficient)
	case quota.Gone, quota.Unknown:
		outcome = metrics.Outcome(quota.ReasonNodeLost)
	}
	a.Metrics.JobAttempt(outcome)
	a.Store.drop(context.Background(), uploadName(a.job.ID), resultName(a.job.ID, finish.Attempt))
}

func (a *attempt) log(what string, err error) {
	a.Store.Logger.Error(what, zap.Stringer("job", a.job.ID), zap.Int64("attempt", a.number.Load()), zap.Error(err))
}

// persist calls try until it is content, ctx ends or the time is over. Time in
// which the ledger is out of reach does not count: giving up could not be recorded.
func (a *attempt) persist(ctx context.Context, within time.Duration, try func() (again bool)) {
	giveUp := time.Now().Add(within)
	for pause := maxPause / 4; try(); pause = min(2*pause, maxPause) {
		if a.Store.Ledger.Ready() != nil {
			giveUp = time.Now().Add(within)
		} else if !time.Now().Before(giveUp) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (a *attempt) try(ctx context.Context) (finish quota.Finish) {
	// No HTTP server stands between a handler's panic and the end of the process.
	defer func() {
		if cause := recover(); cause != nil {
			a.Store.Logger.Error("a handler panicked on a job", zap.Stringer("job", a.job.ID), zap.Any("cause", cause), zap.Stack("stack"))
			finish = quota.Finish{Reason: quota.ReasonUpstreamError}
		}
	}()
	begun := time.Now()
	sent, err := a.fetch(ctx)
	if err != nil {
		if ctx.Err() == nil {
			a.log("a job's upload cannot be read", err)
		}
		if errors.Is(err, ErrNoFile) {
			return quota.Finish{Reason: quota.ReasonUnavailable}
		}
		return handOver
	}
	defer sent.body.Close()

	timed, cancel := context.WithDeadline(ctx, begun.Add(sent.Timeout))
	defer cancel()
	answer := a.call(timed, sent)
	if answer == nil {
		return handOver
	}
	defer answer.Close()
	switch number := a.number.Load(); {
	case answer.Reason != "" && ctx.Err() != nil, a.stopping.Load() && wentAway(answer):
		return handOver
	case neverReached(answer) && number < quota.MaxAttempts && time.Duration(number+1)*reachWithin <= sent.Timeout:
		return handOver
	case answer.Reason == quota.ReasonClientLeft: // a job's only client is its deadline
		a.log("a job has timed out", fmt.Errorf("no whole answer within %v", sent.Timeout))
		return quota.Finish{Reason: quota.ReasonTimeout}
	case answer.Reason == quota.ReasonUnreadable:
		a.Metrics.Unreadable()
	}
	return a.keep(ctx, answer)
}

// submission is a job's request, fetched from the store.
type submission struct {
	Head
	target url.URL
	body   *spool.Buffer
}

func (a *attempt) fetch(ctx context.Context) (sent *submission, err error) {
	a.persist(ctx, storeWithin, func() bool {
		sent, err = a.fetchOnce(ctx)
		return err != nil && !errors.Is(err, ErrNoFile) && !a.stopping.Load()
	})
	return sent, err
}

func (a *attempt) fetchOnce(ctx context.Context) (*submission, error) {
	file, err := open(ctx, a.Store.Files, uploadName(a.job.ID))
	if err != nil {
		return nil, err
	}
	target, err := url.ParseRequestURI(file.URI)
	if err != nil {
		return nil, ErrNoFile
	}
	body := a.Spool.NewBuffer(file.Size)
	if _, err := io.Copy(body, file.Body); err != nil {
		return nil, errors.Join(err, body.Close())
	}
	return &submission{Head: file.Head, target: *target, body: body}, nil
}

func (s *submission) request(ctx context.Context) *http.Request {
	r := &http.Request{
		Method: http.MethodPost, URL: new(s.target), Host: s.Host, RemoteAddr: s.RemoteAddr,
		Header: s.Header.Clone(), Body: io.NopCloser(s.body.Reader()), ContentLength: s.body.Len(),
	}
	if s.TLS {
		r.TLS = &tls.ConnectionState{}
	}
	return r.WithContext(ctx)
}

// call tries until the backend is reached, each time by the present configuration.
// It returns nil if this node is to start no more calls on the job's route.
func (a *attempt) call(ctx context.Context, sent *submission) (answer *backend.Answer) {
	a.persist(ctx, reachWithin, func() bool {
		repeat := answer != nil
		if repeat {
			answer.Close()
			answer = nil
		}
		send := a.Backends()[a.job.Route]
		if send == nil || a.stopping.Load() {
			return false
		}
		if answer = send(a.job.Account, &sent.Head, sent.request(ctx)); !neverReached(answer) {
			return false
		}
		if repeat { // one failure may be that of one upstream among several
			a.avoid(a.job.Route)
		}
		return true
	})
	return answer
}

// neverReached reports a failure that the backend cannot have seen.
func neverReached(answer *backend.Answer) bool {
	var failure *backend.StatusError
	var network *net.OpError
	return answer.Reason != quota.ReasonClientLeft &&
		(errors.As(answer.Err, &failure) && failure.Status == http.StatusServiceUnavailable || errors.As(answer.Err, &network) && network.Op == "dial")
}

// wentAway reports what a backend that stops together with its node would answer.
func wentAway(answer *backend.Answer) bool {
	return answer.Reason == quota.ReasonUpstreamError || answer.Reason == quota.ReasonUnavailable ||
		answer.Status == http.StatusBadGateway || answer.Status == http.StatusServiceUnavailable
}

// noteSaving returns what the job's account holds once this result, and others on their way, are stored.
func (a *attempt) noteSaving(size int64) int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.saving = size
	bytes := ledger.Query(a.Store.Ledger, func(s *quota.State) int64 { return s.KeptBytes(a.job.Account) })
	for _, other := range a.attempts {
		if other.job.Account == a.job.Account {
			bytes += other.saving
		}
	}
	return bytes
}

// keep stores an answer that the client may have. If it cannot, the job fails:
// running the backend again would only make the same answer.
func (a *attempt) keep(ctx context.Context, answer *backend.Answer) quota.Finish {
	finish := quota.Finish{Reason: answer.Reason, Cost: answer.Cost, HasResult: answer.Deliverable}
	if !answer.Deliverable {
		return finish
	}
	head := Head{Status: answer.Status, Header: answer.Header()}
	delete(head.Header, "Set-Cookie")
	name := resultName(a.job.ID, int(a.number.Load()))
	accountsBytes := a.noteSaving(answer.Body.Len())
	var err error
	a.persist(ctx, storeWithin, func() bool {
		finish.ResultSize, err = a.Store.saveResult(ctx, name, head, answer.Body, accountsBytes, err != nil)
		return err != nil && !errors.Is(err, errOversized)
	})
	switch {
	case err == nil:
		return finish
	case ctx.Err() != nil:
		return handOver
	}
	a.noteSaving(0)
	a.log("a job's result cannot be stored", err)
	if answer.Reason == "" {
		return quota.Finish{Reason: quota.ReasonUnavailable}
	}
	return quota.Finish{Reason: answer.Reason}
}
