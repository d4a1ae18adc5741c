package admin

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"iter"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/pace"
)

// List is an operation that changes nothing, and answers with a JSON array. That may be long, so neither side holds it whole.
type List[Request, Row any] struct {
	name string
	// run does all that can fail before it returns, because an array has no place for an error.
	run func(*Service, context.Context, Request) (iter.Seq[Row], error)
}

func (l List[Request, Row]) serve(x *exchange) error {
	request, err := receive[Request](x)
	if err != nil {
		return err
	}
	rows, err := l.run(x.service, x.request.Context(), request)
	if err != nil {
		return err
	}
	// A bufio.Writer keeps its first error, and returns it from every later call.
	out, separator := bufio.NewWriterSize(x, 64<<10), ""
	_ = out.WriteByte('[')
	var pacer pace.Pacer
	for row := range rows {
		pacer.Step()
		encoded, err := json.Marshal(&row)
		if err != nil {
			return err
		}
		_, _ = out.WriteString(separator)
		if _, err := out.Write(encoded); err != nil {
			return err
		}
		separator = ","
	}
	_, _ = out.WriteString("]\n")
	return out.Flush()
}

// Call sends the request to a node, and calls visit with each row. The rows are all there only if the error is nil.
func (l List[Request, Row]) Call(ctx context.Context, c Client, request Request, visit func(Row) error) error {
	// A long list may take any time, for as long as rows keep coming.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(answerWithin, func() { cancel(context.DeadlineExceeded) })
	defer silence.Stop()
	response, err := c.postJSON(ctx, l.name, request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	decoder := json.NewDecoder(response.Body)
	if err := expect(decoder, '['); err != nil {
		return brokeOff(ctx, err)
	}
	for decoder.More() {
		var row Row
		if err := decoder.Decode(&row); err != nil {
			return brokeOff(ctx, err)
		}
		silence.Reset(answerWithin)
		if err := visit(row); err != nil {
			return err
		}
	}
	if err := expect(decoder, ']'); err != nil {
		return brokeOff(ctx, err)
	}
	return nil
}

// expect reads the start or the end of an array.
func expect(decoder *json.Decoder, bracket json.Delim) error {
	token, err := decoder.Token()
	if err == nil && token != bracket {
		return errors.New("it is not a list")
	}
	return err
}
