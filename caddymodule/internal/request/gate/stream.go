package gate

import (
	"errors"
	"net/http"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/metrics"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
)

// stream passes on a request that is never charged, and its answer as it comes.
func (v *Visit) stream() error {
	return v.streamTo(&stampingWriter{ResponseWriter: v.w, visit: v})
}

func (v *Visit) streamTo(w *stampingWriter) error {
	v.prepare()
	err := v.next(w, v.marked())
	if w.started {
		return handlersOwn(err)
	}
	if err != nil && v.inner == nil { // which has had its say
		reason := backend.ReasonFor(err)
		if v.r.Context().Err() != nil {
			reason = quota.ReasonClientLeft
		}
		if refusal := v.failure(reason); v.stands(refusal) {
			if refusal != clientLeft && refusal.Code != dialect.TooLarge {
				v.gate.Caller.LogFailure(reason, err)
			}
			return v.conclude(refusal)
		}
	}
	w.stamp() // for the answer that Caddy will make
	return handlersOwn(err)
}

// handlersOwn returns an error of next as the handler gave it.
func handlersOwn(err error) error {
	if err == nil {
		return nil
	}
	if failed, ok := errors.AsType[*backend.StatusError](err); ok {
		return failed.Err
	}
	return err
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

func (w *stampingWriter) stamp() {
	if w.visit.inner == nil { // which has stamped what it knows besides
		w.visit.stamp()
	}
}

func (w *stampingWriter) WriteHeader(status int) {
	if !w.started && (status >= http.StatusOK || status == http.StatusSwitchingProtocols) {
		w.started = true
		w.stamp()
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

// FlushError keeps a flush from sending the header without ours.
func (w *stampingWriter) FlushError() error {
	if !w.started {
		w.WriteHeader(http.StatusOK)
	}
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// Unwrap lets handlers hijack the connection and set its deadlines.
func (w *stampingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
