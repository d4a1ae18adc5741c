package gate

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/scanmeter/scanmeter/caddymodule/internal/backend"
	"github.com/scanmeter/scanmeter/caddymodule/internal/dialect"
	"github.com/scanmeter/scanmeter/caddymodule/internal/spool"
	"github.com/scanmeter/scanmeter/caddymodule/internal/upload"
)

// requestBody is what has been done to a request's body. As a rule nothing: it streams.
type requestBody struct {
	held    *spool.Buffer
	partial error // why held is only the start
	limited *limitedBody
	limit   int64 // of an endpoint that has its own
}

func (b *requestBody) close() {
	if b.held != nil {
		_ = b.held.Close()
	}
}

func (b *requestBody) overLimit() bool { return b.limited != nil && b.limited.exceeded.Load() }

// limitedBody is like http.MaxBytesReader, but remembers, since a proxy does not pass the cause on.
type limitedBody struct {
	io.ReadCloser
	limit, read int64
	onlyNote    bool
	exceeded    atomic.Bool
}

func (b *limitedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.read += int64(n); b.read > b.limit {
		if b.exceeded.Store(true); !b.onlyNote {
			return 0, &http.MaxBytesError{Limit: b.limit}
		}
	}
	return n, err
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

// limitBody bounds a body that has not declared its length.
func (v *Visit) limitBody() {
	if v.r.ContentLength < 0 && v.body.limited == nil {
		v.body.limited = &limitedBody{ReadCloser: v.r.Body, limit: v.bodyLimit(), onlyNote: v.shadow}
		v.r.Body = v.body.limited
	}
}

// holdBody reads as much of the body as there is room for. Whatever happens, the
// request is left with a body that reads as the client sent it.
func (v *Visit) holdBody() *dialect.Refusal {
	if v.body.held != nil || v.r.ContentLength == 0 {
		return nil
	}
	source, held := v.r.Body, v.gate.node.Uploads.NewBuffer(v.bodyLimit())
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
	case v.r.Context().Err() != nil:
		return clientLeft
	}
	return dialect.Refuse(dialect.InvalidRequest, "The request body broke off or is malformed. Nothing was charged.")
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
