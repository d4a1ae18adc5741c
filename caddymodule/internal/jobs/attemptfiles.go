package jobs

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
)

// This file has an attempt's two uses of the store: fetching the job's request, and keeping its result.

const (
	// storeWithin is how long an attempt waits for a store or spool that fails or has no room.
	storeWithin = 30 * time.Second
	// maxPause is the longest pause between two tries of either.
	maxPause = time.Second
)

// retry repeats an operation on the store until it succeeds or fails for good, ctx ends, or it has
// failed for storeWithin. That time starts again while the ledger is out of reach, since giving
// up could not be recorded then.
func retry[T any](ctx context.Context, l *ledger.Ledger, operation backoff.Operation[T]) (T, error) {
	giveUp := time.Now().Add(storeWithin)
	timed := func() (T, error) {
		value, err := operation()
		switch {
		case err == nil:
		case l.Ready() != nil:
			giveUp = time.Now().Add(storeWithin)
		case !time.Now().Before(giveUp):
			err = backoff.Permanent(err)
		}
		return value, err
	}
	pauses := &backoff.ExponentialBackOff{InitialInterval: maxPause / 4, Multiplier: 2, MaxInterval: maxPause}
	return backoff.Retry(ctx, timed, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(0))
}

// submission is a job's request, fetched from the store.
type submission struct {
	Head
	target url.URL
	body   *spool.Buffer
}

// fetch is prepare, repeated while its failure may pass.
func (a *attempt) fetch(ctx context.Context) (*submission, error) {
	return retry(ctx, a.Store.Ledger, func() (*submission, error) {
		sent, err := a.prepare(ctx)
		if errors.Is(err, ErrNoFile) {
			a.Store.patrol.Doubt(uploadName(a.job.ID))
		}
		if errors.Is(err, ErrLost) || errors.Is(err, errSuspended) || err != nil && a.isStopping() {
			err = backoff.Permanent(err)
		}
		return sent, err
	})
}

// prepare checks that the job may still run, and fetches its request.
func (a *attempt) prepare(ctx context.Context) (*submission, error) {
	if err := a.updateAccount(ctx); err != nil {
		return nil, err
	}
	file, err := open(ctx, a.Store.Files, uploadName(a.job.ID))
	if err != nil {
		return nil, err
	}
	target, err := url.ParseRequestURI(file.URI)
	if err != nil {
		return nil, ErrLost
	}
	body := a.Spool.NewBuffer(file.Size)
	if _, err := io.Copy(body, file.Body); err != nil {
		return nil, errors.Join(err, body.Close())
	}
	return &submission{Head: file.Head, target: *target, body: body}, nil
}

// request rebuilds the client's request.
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

// noteSaving records that the attempt is storing a result of the given size. It returns the
// bytes that the job's account will keep once this and the node's other results are stored.
// That errs low if another attempt ends just now, which is better than failing a job that has room.
func (a *attempt) noteSaving(size int64) int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.saving = size
	bytes := a.Store.Ledger.KeptBytes(a.job.Account)
	for _, other := range a.attempts {
		// The ledger counts the result of an attempt that has ended, which may still be deleting its upload.
		if other.job.Account == a.job.Account && other.saving > 0 && other.isCurrent() {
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
	repeat := false
	size, err := retry(ctx, a.Store.Ledger, func() (int64, error) {
		size, err := a.Store.saveResult(ctx, name, head, answer.Body, accountsBytes, repeat)
		repeat = true
		if errors.Is(err, errOversized) {
			err = backoff.Permanent(err)
		}
		return size, err
	})
	switch {
	case err == nil:
		finish.ResultSize = size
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
