package backend

import (
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
)

// recorder holds an answer back. It has no Unwrap, so that nothing can flush,
// hijack or write around it.
type recorder struct {
	// Status is 0 if the backend sent none.
	Status int
	Body   *spool.Buffer
	// Spilled means that the answer did not fit, and has gone to the client as it came.
	Spilled bool

	client         Client
	freeUnreadable bool
	header         http.Header // the client's own, so that a success needs no copy
	earlier        []field     // what that held before
	limit          int64
	bodiless       bool
	overflow       error
}

type field struct {
	name   string
	values []string
}

func (r *recorder) open(body *spool.Buffer, limit int64, bodiless bool) {
	r.Body, r.limit, r.bodiless = body, limit, bodiless
	if r.client == nil {
		r.header = http.Header{}
		return
	}
	r.header = r.client.Writer().Header()
	r.earlier = make([]field, 0, len(r.header))
	for name, values := range r.header {
		r.earlier = append(r.earlier, field{name, values})
	}
}

// Header is the answer's.
func (r *recorder) Header() http.Header { return r.header }

func (r *recorder) WriteHeader(status int) {
	if r.Status != 0 {
		return
	}
	if status < http.StatusOK && status != http.StatusSwitchingProtocols {
		if r.client != nil {
			r.client.Writer().WriteHeader(status)
		}
		return
	}
	r.Status = status
	if declared := r.header["Content-Length"]; len(declared) == 1 && !r.bodiless {
		if length, _ := strconv.ParseInt(declared[0], 10, 64); length > r.limit {
			r.spill(spool.ErrTooLarge)
		}
	}
}

func (r *recorder) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	if r.bodiless { // the client will not get it, so it must not be charged
		return len(p), nil
	}
	if r.overflow == nil {
		n, err := r.Body.Write(p)
		if err == nil {
			return n, nil
		}
		r.spill(err)
	}
	if !r.Spilled {
		return 0, r.overflow
	}
	return r.client.Writer().Write(p)
}

// Flush does nothing while the answer is held back.
func (r *recorder) Flush() {
	if r.Spilled {
		_ = http.NewResponseController(r.client.Writer()).Flush() // the next write reports a lost client
	}
}

func (r *recorder) overflowReason() quota.Reason {
	switch {
	case r.Status/100 != 2:
		return quota.ReasonBackendStatus
	case errors.Is(r.overflow, spool.ErrTooLarge):
		return quota.ReasonUnreadable
	}
	return quota.ReasonUnavailable
}

func (r *recorder) spill(cause error) {
	r.overflow = cause
	reason := r.overflowReason()
	free := reason == quota.ReasonBackendStatus || reason == quota.ReasonUnreadable && r.freeUnreadable
	if r.Spilled = r.client != nil && r.client.Spill(r.Status, reason, !free); r.Spilled {
		_, _ = r.Body.WriteTo(r.client.Writer()) // likewise
	}
}

// Discard takes the backend's headers out of the client's, for an answer of our own.
func (r *recorder) Discard() {
	clear(r.header)
	for _, f := range r.earlier {
		r.header[f.name] = f.values
	}
}

// Deliver sends the answer to the client, trailers included.
func (r *recorder) Deliver() error {
	var trailers []field
	for _, announced := range r.header["Trailer"] {
		for name := range strings.SplitSeq(announced, ",") {
			name = http.CanonicalHeaderKey(strings.TrimSpace(name))
			trailers = append(trailers, field{name, r.header[name]})
			delete(r.header, name)
		}
	}
	w := r.client.Writer()
	w.WriteHeader(r.Status)
	if _, err := r.Body.WriteTo(w); err != nil || len(trailers) == 0 {
		return err
	}
	err := http.NewResponseController(w).Flush()
	for _, f := range trailers {
		r.header[f.name] = f.values
	}
	return err
}

// Close frees the body.
func (r *recorder) Close() { _ = r.Body.Close() }
