package rig

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"time"

	"github.com/tidwall/gjson"
)

// Request is a client's. The zero Request is POST /extract.
type Request struct {
	Method  string
	Path    string
	Key     string // sent as a bearer token
	Header  http.Header
	Body    []byte
	Stream  io.Reader // a body of unknown length, in place of Body
	Context context.Context
}

// Response is an answer, read whole and not decompressed.
type Response struct {
	Status  int
	Header  http.Header
	Trailer http.Header
	Body    []byte
}

// JSON looks a GJSON path up in the body.
func (r *Response) JSON(path string) gjson.Result { return gjson.GetBytes(r.Body, path) }

// Code is the error's code in either dialect, or "".
func (r *Response) Code() string { return r.JSON("error.code").String() }

// NewClient keeps enough connections for parallel tests, follows no redirect and asks for no compression.
func NewClient(t T) *http.Client {
	client := &http.Client{
		Timeout:       2 * time.Minute,
		Transport:     &http.Transport{MaxIdleConnsPerHost: 128, DisableCompression: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	t.Cleanup(client.CloseIdleConnections)
	return client
}

// begin makes a request, and returns its answer with the body unread.
func begin(client *http.Client, base string, r Request) (*http.Response, error) {
	body := r.Stream
	if body == nil {
		body = bytes.NewReader(r.Body)
	}
	request, err := http.NewRequestWithContext(cmp.Or(r.Context, context.Background()), cmp.Or(r.Method, http.MethodPost), base+cmp.Or(r.Path, "/extract"), body)
	if err != nil {
		return nil, err
	}
	if r.Header != nil {
		request.Header = r.Header.Clone()
	}
	if r.Key != "" {
		request.Header.Set("Authorization", "Bearer "+r.Key)
	}
	return client.Do(request)
}

// Send makes a request below a base URL.
func Send(client *http.Client, base string, r Request) (*Response, error) {
	answer, err := begin(client, base, r)
	if err != nil {
		return nil, err
	}
	defer answer.Body.Close()
	content, err := io.ReadAll(answer.Body)
	return &Response{Status: answer.StatusCode, Header: answer.Header, Trailer: answer.Trailer, Body: content}, err
}

// Send makes a request that may fail.
func (n *Node) Send(r Request) (*Response, error) { return Send(n.client, n.URL, r) }

// Do makes a request. If it gets no whole answer it fails the test and returns
// status 0, so any goroutine may call it.
func (n *Node) Do(r Request) *Response {
	n.t.Helper()
	answer, err := n.Send(r)
	if err != nil {
		n.t.Errorf("%s %s: %v", r.Method, r.Path, err)
		return &Response{}
	}
	return answer
}

// Abandon makes a request, and closes its connection once the answer's header has come.
func (n *Node) Abandon(r Request) http.Header {
	n.t.Helper()
	answer, err := begin(n.client, n.URL, r)
	Must(n.t, err)
	Must(n.t, answer.Body.Close())
	return answer.Header
}

// Post is Do for a POST without a body.
func (n *Node) Post(key, path string) *Response {
	n.t.Helper()
	return n.Do(Request{Key: key, Path: path})
}

// Get is Do for a GET.
func (n *Node) Get(key, path string) *Response {
	n.t.Helper()
	return n.Do(Request{Method: http.MethodGet, Key: key, Path: path})
}

// Used asks /v1/quota, which takes a window slot, for the scans charged.
func (n *Node) Used(key string) int64 {
	n.t.Helper()
	answer := n.Get(key, "/v1/quota")
	if answer.Status != http.StatusOK {
		n.t.Errorf("GET /v1/quota: %d %s", answer.Status, answer.Body)
	}
	return answer.JSON("data.used").Int()
}
