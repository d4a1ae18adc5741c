package gate

import (
	"errors"
	"net/http"

	"github.com/scanmeter/scanmeter/caddymodule/internal/backend"
	"github.com/scanmeter/scanmeter/caddymodule/internal/metrics"
)

// stream passes on a request that is never charged, and its answer as it comes.
func (v *Visit) stream() error {
	return v.streamTo(&stampingWriter{ResponseWriter: v.w, visit: v})
}

func (v *Visit) streamTo(w *stampingWriter) error {
	v.prepare()
	v.stamp()
	err := v.next(w, v.mark(v.r))
	var failed *backend.StatusError
	if !errors.As(err, &failed) {
		return err
	}
	if refusal := v.failure(backend.ReasonFor(err)); !w.started && v.stands(refusal) {
		v.gate.Caller.LogFailure(backend.ReasonFor(err), err)
		return v.conclude(refusal)
	}
	return failed.Err
}

func isPreflight(r *http.Request) bool {
	return r.Method == http.MethodOptions && len(r.Header["Origin"]) > 0 && len(r.Header["Access-Control-Request-Method"]) > 0
}

// preflight carries no body either way, so that it gets no work done on a backend that ignores the method.
func (v *Visit) preflight() error {
	v.outcome = metrics.Public
	if v.shadow {
		return v.stream()
	}
	v.r.Body, v.r.ContentLength, v.r.TransferEncoding = http.NoBody, 0, nil
	delete(v.r.Header, "Content-Length")
	delete(v.r.Header, "Upgrade")
	return v.streamTo(&stampingWriter{ResponseWriter: v.w, visit: v, bodiless: true})
}

// stampingWriter puts our headers in place of the backend's at the final status.
type stampingWriter struct {
	http.ResponseWriter
	visit    *Visit
	bodiless bool
	started  bool
}

func (w *stampingWriter) WriteHeader(status int) {
	if !w.started && (status >= http.StatusOK || status == http.StatusSwitchingProtocols) {
		w.started = true
		if w.visit.inner == nil { // which has stamped what it knows besides
			w.visit.stamp()
		}
		if w.bodiless {
			delete(w.Header(), "Content-Length")
			delete(w.Header(), "Content-Encoding")
		}
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *stampingWriter) Write(p []byte) (int, error) {
	if !w.started {
		w.WriteHeader(http.StatusOK)
	}
	if w.bodiless {
		return len(p), nil
	}
	return w.ResponseWriter.Write(p)
}

// Unwrap lets handlers flush and hijack.
func (w *stampingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
