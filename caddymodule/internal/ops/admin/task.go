package admin

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/pace"
)

// reportEvery is the least time between two reports of one stage.
const reportEvery = 250 * time.Millisecond

// Step says how far a stage of a long operation has come. Total is 0 where it is not known.
type Step struct {
	Stage string `json:"stage"`
	Done  int    `json:"done"`
	Total int    `json:"total,omitempty"`
}

// Task is a long operation that takes one JSON value. It reports progress, and may send rows, before its result.
type Task[Request, Row, Result any] struct {
	name string
	run  func(*Service, context.Context, Request, *reporter[Row]) (Result, error)
}

func (t Task[Request, Row, Result]) serve(x *exchange) error {
	request, err := receive[Request](x)
	if err != nil {
		return err
	}
	return framed(func(ctx context.Context, x *exchange, report *reporter[Row]) (Result, error) {
		return t.run(x.service, ctx, request, report)
	})(x)
}

// Call sends the request to a node, and returns the result. The rows are all there only if the error is nil.
// row may be nil.
func (t Task[Request, Row, Result]) Call(ctx context.Context, c Client, request Request, progress func(Step), row func(Row) error) (result Result, err error) {
	response, err := c.postJSON(ctx, t.name, request)
	if err != nil {
		return result, err
	}
	return follow[Row, Result](ctx, response, progress, row)
}

// frame is one line of a long operation's answer. The last has a result or an error.
type frame[Row, Result any] struct {
	Progress *Step   `json:"progress,omitempty"`
	Row      *Row    `json:"row,omitempty"`
	Result   *Result `json:"result,omitempty"`
	Error    string  `json:"error,omitempty"`
}

// reporter sends a long operation's progress and rows to its client. Each call also lets
// the operation give way to requests. It is safe for concurrent use.
type reporter[Row any] struct {
	x *exchange

	mu       sync.Mutex
	stage    string
	reported time.Time
	pacer    pace.Pacer
}

// during returns the function that a stage calls with its progress.
func (r *reporter[Row]) during(stage string) func(done, total int) {
	return func(done, total int) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.pacer.Step()
		if stage == r.stage && time.Since(r.reported) < reportEvery {
			return
		}
		r.stage, r.reported = stage, time.Now()
		// These fail only if the client has left. That cancels the context, which ends the work.
		_ = r.x.send(frame[Row, None]{Progress: &Step{Stage: stage, Done: done, Total: total}})
		_ = r.x.flush()
	}
}

func (r *reporter[Row]) row(row Row) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pacer.Step()
	return r.x.send(frame[Row, None]{Row: &row})
}

// framed makes the handler of a long operation. Its answer is lines of JSON, each a frame.
func framed[Row, Result any](run func(context.Context, *exchange, *reporter[Row]) (Result, error)) func(*exchange) error {
	return func(x *exchange) error {
		x.w.Header().Set("Content-Type", "application/x-ndjson")
		result, err := run(x.request.Context(), x, &reporter[Row]{x: x})
		switch {
		case err == nil:
			return x.send(frame[Row, Result]{Result: &result})
		case x.begun:
			_ = x.send(frame[Row, Result]{Error: err.Error()}) // it fails only if the client has left
		}
		return err
	}
}

// follow is the client's side of a long operation. It passes on progress and rows, and returns the result.
func follow[Row, Result any](ctx context.Context, response *http.Response, progress func(Step), row func(Row) error) (result Result, err error) {
	defer response.Body.Close()
	decoder := json.NewDecoder(response.Body)
	for {
		var f frame[Row, Result]
		err := decoder.Decode(&f)
		switch {
		case errors.Is(err, io.EOF):
			return result, brokeOff(ctx, io.ErrUnexpectedEOF)
		case err != nil:
			return result, brokeOff(ctx, err)
		case f.Error != "":
			return result, errors.New(f.Error)
		case f.Result != nil:
			return *f.Result, nil
		case f.Progress != nil:
			progress(*f.Progress)
		case f.Row != nil && row != nil:
			if err := row(*f.Row); err != nil {
				return result, err
			}
		}
	}
}
