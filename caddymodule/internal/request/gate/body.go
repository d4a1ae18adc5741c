package gate

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/words"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
)

// body is a request's body. It streams to the backend, unless a check or a wait needs it read first.
type body struct {
	r       *Request
	limit   int64
	timeout time.Duration
	space   *spool.Space
	owner   spool.Owner

	held    *spool.Buffer // what readAhead has read, or nil
	partial error         // why held is only the body's start
	watched watchedBody
}

func (g *Gate) newBody(r *Request, who caller, limit int64) *body {
	return &body{r: r, limit: limit, timeout: g.Timeout, space: g.Uploads, owner: spool.Owner(who.account)}
}

func (b *body) close() {
	if b.held != nil {
		_ = b.held.Close()
	}
}

// overLimit reports whether the body passed its limit on the way to the backend. A nil body has no limit.
func (b *body) overLimit() bool { return b != nil && b.watched.exceeded.Load() }

func (b *body) tooLarge() *refusal.Refusal {
	return refusal.New(refusal.TooLarge, "The request body has more than %s, which is the limit. Nothing was charged. Send a smaller one.", words.Count(b.limit, "byte"))
}

// watch puts the limit on a body that is about to be passed on.
func (b *body) watch() {
	if b.r.ContentLength != 0 {
		b.watched.ReadCloser, b.watched.limit, b.watched.shadow = b.r.Body, b.limit, b.r.shadow
		b.r.Body = &b.watched
	}
}

// readAhead reads as much of the body as there is room for. Whatever happens, the
// request is left with a body that reads as the client sent it.
func (b *body) readAhead() *refusal.Refusal {
	r := b.r
	if b.held != nil || r.ContentLength == 0 {
		return nil
	}
	source := r.Body
	b.held = b.space.NewBufferFor(b.owner, b.limit)
	connection := r.Writer
	if r.shadow {
		connection = nil // a slow upload is noted, but not cut off
	}
	alarm := backend.Interrupt(connection, b.timeout, func() {})
	unheld, err := b.fill(source)
	timedOut := alarm.Stop()
	rest := io.Reader(source)
	if errors.Is(err, io.EOF) {
		rest = http.NoBody
	}
	r.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(b.held.Reader(), bytes.NewReader(unheld), rest), source}

	switch {
	case timedOut:
		return refusal.New(refusal.SlowUpload, "The request body did not arrive within %v. Nothing was charged.", b.timeout)
	case errors.Is(b.partial, spool.ErrTooLarge) || errors.As(err, new(*http.MaxBytesError)):
		return b.tooLarge()
	case err == nil || errors.Is(err, io.EOF):
		return nil
	case errors.Is(err, os.ErrDeadlineExceeded):
		return refusal.Explain(quota.ReasonSlowUpload)
	case r.Context().Err() != nil:
		return clientLeft
	}
	return refusal.Explain(quota.ReasonBadUpload)
}

// fill copies source into held until either fails. It returns the bytes that were
// read and did not fit, and the error of the last read.
func (b *body) fill(source io.Reader) (unheld []byte, err error) {
	chunk := make([]byte, 32<<10)
	for err == nil {
		var n int
		n, err = source.Read(chunk)
		_, b.partial = b.held.Write(chunk[:n])
		if b.partial != nil {
			return chunk[:n], err
		}
	}
	return nil, err
}

// whole reads the body and returns it. The bytes are valid until close.
func (b *body) whole() ([]byte, *refusal.Refusal) {
	if refused := b.readAhead(); refused != nil || b.held == nil {
		return nil, refused
	}
	content, err := b.held.Bytes()
	if err := errors.Join(b.partial, err); err != nil {
		return nil, refusal.Outage("room for the upload", err)
	}
	return content, nil
}

// watchedBody bounds a body on its way to the backend. It remembers why a read
// failed, because a proxy does not pass the cause on.
type watchedBody struct {
	io.ReadCloser
	limit, read int64
	shadow      bool // the limit is only noted

	exceeded, stalled, broken atomic.Bool
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.read += int64(n)
	if b.read > b.limit {
		b.exceeded.Store(true)
		if !b.shadow {
			return 0, &http.MaxBytesError{Limit: b.limit}
		}
	}
	switch {
	case err == nil || err == io.EOF || errors.Is(err, http.ErrBodyReadAfterClose):
	case errors.Is(err, os.ErrDeadlineExceeded):
		b.stalled.Store(true)
	case errors.As(err, new(*http.MaxBytesError)): // an earlier handler's limit, which the proxy does report
	default:
		b.broken.Store(true)
	}
	return n, err
}

// failure is why the body could not be read to its end, or "".
func (b *watchedBody) failure() quota.Reason {
	switch {
	case b.shadow:
	case b.exceeded.Load():
		return quota.ReasonTooLarge
	case b.stalled.Load():
		return quota.ReasonSlowUpload
	case b.broken.Load():
		return quota.ReasonBadUpload
	}
	return ""
}
