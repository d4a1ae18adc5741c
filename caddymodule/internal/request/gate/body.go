package gate

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"os"
	"sync/atomic"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/upload"
)

// requestBody is what has been done to a request's body. As a rule nothing: it streams.
type requestBody struct {
	held    *spool.Buffer
	partial error // why held is only the start
	watched watchedBody
	limit   int64 // of an endpoint that has its own
}

func (b *requestBody) close() {
	if b.held != nil {
		_ = b.held.Close()
	}
}

func (b *requestBody) overLimit() bool { return b.watched.exceeded.Load() }

// watchedBody bounds a body, and remembers why a read failed, since a proxy does not pass the cause on.
type watchedBody struct {
	io.ReadCloser
	limit, read int64
	onlyNote    bool

	exceeded, stalled, broken atomic.Bool
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.read += int64(n); b.read > b.limit {
		if b.exceeded.Store(true); !b.onlyNote {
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
	case b.onlyNote:
	case b.exceeded.Load():
		return quota.ReasonTooLarge
	case b.stalled.Load():
		return quota.ReasonSlowUpload
	case b.broken.Load():
		return quota.ReasonBadUpload
	}
	return ""
}

func (v *Visit) bodyLimit() int64 {
	limit := cmp.Or(v.body.limit, v.gate.MaxRequest)
	for _, rules := range v.route.Uploads {
		if most := rules.BodyLimit(); most > 0 {
			limit = min(limit, most)
		}
	}
	return limit
}

func (v *Visit) bodyTooLarge() *dialect.Refusal {
	return dialect.Refuse(dialect.TooLarge, "The request body has more than %d bytes, which is the limit. Nothing was charged. Send a smaller one.", v.bodyLimit())
}

// watchBody comes before the body is passed on.
func (v *Visit) watchBody() {
	if b := &v.body.watched; v.r.ContentLength != 0 && b.ReadCloser == nil {
		b.ReadCloser, b.limit, b.onlyNote = v.r.Body, v.bodyLimit(), v.shadow
		v.r.Body = b
	}
}

// holdBody reads as much of the body as there is room for. Whatever happens, the
// request is left with a body that reads as the client sent it.
func (v *Visit) holdBody() *dialect.Refusal {
	if v.body.held != nil || v.r.ContentLength == 0 {
		return nil
	}
	source, held := v.r.Body, v.gate.node.Uploads.NewBufferFor(spool.Owner(v.account), v.bodyLimit())
	v.body.held = held
	var unwritten []byte
	var err error
	interrupted := v.w
	if v.shadow {
		interrupted = nil
	}
	alarm := backend.Interrupt(interrupted, v.gate.Timeout, func() {})
	for chunk := make([]byte, 32<<10); err == nil && v.body.partial == nil; {
		var n int
		n, err = source.Read(chunk)
		if _, v.body.partial = held.Write(chunk[:n]); v.body.partial != nil {
			unwritten = chunk[:n]
		}
	}
	timedOut := alarm.Stop()
	rest := io.Reader(source)
	if err == io.EOF {
		rest = http.NoBody
	}
	v.r.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(held.Reader(), bytes.NewReader(unwritten), rest), source}

	switch {
	case timedOut:
		return dialect.Refuse(dialect.RequestTimeout, "The request body did not arrive within %v. Nothing was charged.", v.gate.Timeout)
	case errors.Is(v.body.partial, spool.ErrTooLarge) || errors.As(err, new(*http.MaxBytesError)):
		return v.bodyTooLarge()
	case err == nil || err == io.EOF:
		return nil
	case errors.Is(err, os.ErrDeadlineExceeded):
		return dialect.Explain(quota.ReasonSlowUpload)
	case v.r.Context().Err() != nil:
		return clientLeft
	}
	return dialect.Explain(quota.ReasonBadUpload)
}

// wholeBody returns the body, which is valid until the visit ends.
func (v *Visit) wholeBody() ([]byte, *dialect.Refusal) {
	if refusal := v.holdBody(); refusal != nil || v.body.held == nil {
		return nil, refusal
	}
	body, err := v.body.held.Bytes()
	if err = errors.Join(v.body.partial, err); err != nil {
		return nil, v.unavailable("room for the upload", err)
	}
	return body, nil
}

var uploadCodes = map[upload.Problem]dialect.Code{
	upload.TooLarge: dialect.TooLarge, upload.Unsupported: dialect.UnsupportedType, upload.Invalid: dialect.InvalidUpload,
}

func uploadRefusal(refusal *upload.Refusal) *dialect.Refusal {
	return &dialect.Refusal{Code: uploadCodes[refusal.Problem], Detail: refusal.Detail}
}
