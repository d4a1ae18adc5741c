package jobs

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/backend"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/metrics"
	"github.com/scanmeter/scanmeter/caddymodule/internal/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/spool"
)

// patience is how long an attempt waits out a backend that refuses connections,
// as one does that is still starting, or a store or spool that cannot serve it.
const patience = 30 * time.Second

// attempt is one run of a job on this node.
type attempt struct {
	*Runner
	job     quota.Job
	backend Backend
	number  atomic.Int64 // 0 until the claim is won
	cancel  context.CancelCauseFunc
}

func (a *attempt) run(ctx context.Context) {
	finish := a.try(ctx)
	finish.Job, finish.Attempt = a.job.ID, int(a.number.Load())
	if finish.Reason != "" && ctx.Err() != nil {
		finish.Reason, finish.HasResult = quota.ReasonNodeLost, false
	}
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

// persist calls try until it is content, ctx ends or patience runs out.
func persist(ctx context.Context, try func() (again bool)) {
	giveUp := time.Now().Add(patience)
	for pause := 250 * time.Millisecond; try() && time.Now().Before(giveUp); pause = min(2*pause, 2*time.Second) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (a *attempt) try(ctx context.Context) quota.Finish {
	var head Head
	var body *spool.Buffer
	var err error
	persist(ctx, func() bool {
		head, body, err = a.fetch(ctx)
		return err != nil && !errors.Is(err, ErrNoFile)
	})
	if err != nil {
		return a.storageFailure(ctx, "a job's upload cannot be read", err)
	}
	defer body.Close()
	target, err := url.ParseRequestURI(head.URI)
	if err != nil {
		return a.storageFailure(ctx, "a job's upload cannot be read", ErrNoFile)
	}

	var answer *backend.Answer
	persist(ctx, func() bool {
		if answer != nil {
			answer.Close()
		}
		answer = a.backend(request(ctx, &head, *target, body))
		return neverReached(answer)
	})
	defer answer.Close()
	if answer.Reason == quota.ReasonUnreadable {
		a.Metrics.Unreadable()
	}
	finish := quota.Finish{Reason: answer.Reason, Cost: answer.Cost, HasResult: answer.Deliverable}
	if !answer.Deliverable {
		return finish
	}
	name, result := resultName(a.job.ID, int(a.number.Load())), Head{Status: answer.Status, Header: answer.Header()}
	if finish.ResultSize, err = put(ctx, a.Store.Files, name, result, answer.Body.Reader()); err != nil {
		return a.storageFailure(ctx, "a job's result cannot be stored", err)
	}
	return finish
}

// storageFailure leaves the job to a later attempt, unless its upload is lost.
func (a *attempt) storageFailure(ctx context.Context, what string, err error) quota.Finish {
	if ctx.Err() == nil {
		a.Store.Logger.Error(what, zap.Stringer("job", a.job.ID), zap.Error(err))
	}
	if errors.Is(err, ErrNoFile) {
		return quota.Finish{Reason: quota.ReasonUnavailable}
	}
	return quota.Finish{Reason: quota.ReasonNodeLost}
}

func (a *attempt) fetch(ctx context.Context) (Head, *spool.Buffer, error) {
	file, err := open(ctx, a.Store.Files, uploadName(a.job.ID))
	if err != nil {
		return Head{}, nil, err
	}
	body := a.Spool.NewBuffer(file.Size)
	if _, err := io.Copy(body, file.Body); err != nil {
		return Head{}, nil, errors.Join(err, body.Close())
	}
	return file.Head, body, nil
}

func request(ctx context.Context, head *Head, target url.URL, body *spool.Buffer) *http.Request {
	r := &http.Request{
		Method: http.MethodPost, URL: &target, Host: head.Host, RemoteAddr: head.RemoteAddr,
		Header: head.Header.Clone(), Body: io.NopCloser(body.Reader()), ContentLength: body.Len(),
	}
	if head.TLS {
		r.TLS = &tls.ConnectionState{}
	}
	return r.WithContext(ctx)
}

// neverReached reports a failure that the backend cannot have seen.
func neverReached(answer *backend.Answer) bool {
	var failure *backend.StatusError
	var network *net.OpError
	return errors.As(answer.Err, &failure) && failure.Status == http.StatusServiceUnavailable ||
		errors.As(answer.Err, &network) && network.Op == "dial"
}
