package admin

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/rawjson"
)

const (
	maxRequestBytes = 64 << 10
	// stallLimit is how long a client may neither send nor take anything.
	stallLimit = time.Minute
)

// Handler serves the routes.
type Handler struct {
	// Enter returns the service of the running node. The node stays open until leave is called.
	Enter func() (service *Service, leave func(), err error)
}

// failure is the body of an error, in the shape of Caddy's own.
type failure struct {
	Error string `json:"error"`
}

func (h Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x := newExchange(w, r)
	route, err := x.route()
	if err == nil {
		err = h.carryOut(x, route)
	}
	x.finish(err)
}

// carryOut serves a route on the running node. Call [exchange.finish] next.
func (h Handler) carryOut(x *exchange, route endpoint) error {
	// Progress is reported while an upload is still being read. This fails on HTTP/2, which allows that anyway.
	_ = x.control.EnableFullDuplex()
	service, leave, err := h.Enter()
	if err != nil {
		return err
	}
	defer leave()
	x.service = service
	return route.serve(x)
}

// exchange is one request with its answer. Caddy's admin server allows ten seconds for a whole
// request, too few for a backup. So each Read and Write sets its own deadline, of stallLimit.
type exchange struct {
	service  *Service
	request  *http.Request
	w        http.ResponseWriter
	control  *http.ResponseController
	begun    bool   // the HTTP status has been sent, and can no longer report an error
	received []byte // the request's body, if that is JSON
}

func newExchange(w http.ResponseWriter, r *http.Request) *exchange {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	return &exchange{request: r, w: w, control: http.NewResponseController(w)}
}

// route returns what the request calls.
func (x *exchange) route() (endpoint, error) {
	name, below := strings.CutPrefix(x.request.URL.Path, Prefix)
	route, found := endpoints[name]
	switch {
	case !below:
		return route, missing("every route's path starts with %s", Prefix)
	case !found:
		return route, missing("this node has no such route; is it of an older release?")
	case x.request.Method != http.MethodPost:
		x.w.Header().Set("Allow", http.MethodPost)
		return route, refusal{http.StatusMethodNotAllowed, errors.New("every route takes POST")}
	}
	return route, nil
}

// refuse answers with an error, and leaves the request's body unread.
func (x *exchange) refuse(err error) {
	x.w.Header().Set("Content-Type", "application/json")
	body, _ := json.Marshal(failure{err.Error()})
	body = append(body, '\n')
	// With the length, a client that has held its upload back knows that the answer is whole.
	x.w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	x.w.WriteHeader(StatusOf(err))
	_, _ = x.Write(body)
}

// finish ends the answer, with err if there is one and nothing has been sent.
func (x *exchange) finish(err error) {
	_ = x.control.EnableFullDuplex()
	if err != nil && !x.begun {
		x.refuse(err)
	}
	// Read the rest of the body: a client that is cut off while it sends may never see the answer.
	_ = x.flush()
	_, _ = io.Copy(io.Discard, x)
}

func (x *exchange) Read(p []byte) (int, error) {
	_ = x.control.SetReadDeadline(time.Now().Add(stallLimit))
	// Left in force, the deadline would cancel the request's context in the middle of long work.
	defer func() { _ = x.control.SetReadDeadline(time.Time{}) }()
	return x.request.Body.Read(p)
}

func (x *exchange) Write(p []byte) (int, error) {
	x.begun = true
	defer x.limitWriting()()
	return x.w.Write(p)
}

// flush sends what has been written so far.
func (x *exchange) flush() error {
	defer x.limitWriting()()
	return x.control.Flush()
}

// limitWriting sets a deadline until lift is called. On HTTP/2, one that was left in force would end an answer that is only silent.
func (x *exchange) limitWriting() (lift func()) {
	_ = x.control.SetWriteDeadline(time.Now().Add(stallLimit))
	return func() { _ = x.control.SetWriteDeadline(time.Time{}) }
}

func (x *exchange) send(value any) error { return json.NewEncoder(x).Encode(value) }

// receive decodes the request's JSON body. An empty body counts as an empty object.
func receive[Request any](x *exchange) (request Request, err error) {
	x.received, err = io.ReadAll(http.MaxBytesReader(nil, io.NopCloser(x), maxRequestBytes))
	if err != nil {
		return request, invalid("the request could not be read, or is above %d bytes: %w", maxRequestBytes, err)
	}
	if !rawjson.IsUnicode(x.received) {
		return request, invalid(`the request is not valid UTF-8, or has half of a surrogate pair, such as \ud83d`)
	}
	decoder := json.NewDecoder(bytes.NewReader(x.received))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&request); err != nil && !errors.Is(err, io.EOF) {
		return request, invalid("the request is not what this route takes: %.200s", err)
	}
	// Of two values only the first would be carried out, and the answer would not say so.
	if len(bytes.TrimSpace(x.received[decoder.InputOffset():])) > 0 {
		return request, invalid("the request has more after its JSON value")
	}
	return request, nil
}

func (r Route[Request, Answer]) serve(x *exchange) error {
	request, err := receive[Request](x)
	if err != nil {
		return err
	}
	answer, err := r.Run(x.service, x.request.Context(), request)
	if err != nil {
		return err
	}
	return x.send(answer)
}
