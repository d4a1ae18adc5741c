package gate

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"
)

var errInterrupted = errors.New("the body took too long")

// receiver has what it takes to copy a request's body in a limited time. Nearly every request needs one, so they are pooled.
type receiver struct {
	chunk [32 << 10]byte

	timer       *time.Timer // calls interrupt
	connection  http.ResponseWriter
	interrupted chan struct{}
}

var receivers = sync.Pool{New: func() any {
	c := &receiver{interrupted: make(chan struct{})}
	c.timer = time.AfterFunc(time.Hour, c.interrupt)
	c.timer.Stop()
	return c
}}

// receive copies a request's body to w, which takes all of a write or none. If it fails, it also returns
// the bytes that were read and not written. It fails with errInterrupted after limit, unless that is 0.
func receive(w io.Writer, r *Request, limit time.Duration) (unwritten []byte, err error) {
	c := receivers.Get().(*receiver)
	defer receivers.Put(c)
	if limit > 0 {
		c.connection = r.Writer
		c.timer.Reset(limit)
		defer func() {
			if inTime := c.timer.Stop(); !inTime {
				<-c.interrupted // the connection must not be used once its request has ended
				err = errInterrupted
			}
			c.connection = nil
		}()
	}
	for err == nil {
		var n int
		n, err = r.Body.Read(c.chunk[:])
		if _, err := w.Write(c.chunk[:n]); err != nil {
			return bytes.Clone(c.chunk[:n]), err
		}
	}
	if err == io.EOF {
		return nil, nil
	}
	return nil, err
}

// interrupt makes any read of the body fail, which cancelling a context does not. The connection is then good for one last answer.
func (c *receiver) interrupt() {
	_ = http.NewResponseController(c.connection).SetReadDeadline(time.Now()) // without support, the server's own limits apply
	c.interrupted <- struct{}{}
}
