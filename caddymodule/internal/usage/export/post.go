package export

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/webhook"
)

// maxAnswerBytes is how much of an answer's header, and of its body, is read.
const maxAnswerBytes = 64 << 10

// NewTransport returns the transport for an [Exporter]. It uses the proxy that HTTPS_PROXY or HTTP_PROXY names.
func NewTransport() *http.Transport {
	return &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		DialContext:            (&net.Dialer{Timeout: tryWithin}).DialContext,
		TLSHandshakeTimeout:    tryWithin,
		MaxIdleConnsPerHost:    maxInFlight,
		IdleConnTimeout:        30 * time.Second,
		MaxResponseHeaderBytes: maxAnswerBytes,
	}
}

// outcome is how a try went.
type outcome struct {
	quota.ItemReport
	// retryAfter is how long the receiver has asked to be left alone.
	retryAfter time.Duration
}

// answer is what came of a request. Its outcome goes by the status alone, and the destination may know better.
type answer struct {
	outcome
	status int // 0 if there was no answer
	header http.Header
	body   []byte
}

// parseURL checks a receiver's URL. Its errors do not repeat the URL, which may hold a secret.
func parseURL(text string) (*url.URL, error) {
	if err := webhook.CheckTrustedURL(text); err != nil {
		return nil, err
	}
	return url.Parse(text)
}

// post makes one request, and follows no redirect. Of the URL, a failure names only the host.
func (x *Exporter) post(ctx context.Context, to *url.URL, header http.Header, body []byte) (a answer) {
	// Until there is a connection, nothing can have arrived.
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	// It has no GetBody, so net/http never repeats it. The answer to a repeat would not tell what became of the first.
	request := &http.Request{Method: http.MethodPost, URL: to, Header: header, Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body))}
	if header.Get("User-Agent") == "" {
		header.Set("User-Agent", "Scanmeter")
	}
	if to.User != nil && header.Get("Authorization") == "" {
		password, _ := to.User.Password()
		request.SetBasicAuth(to.User.Username(), password)
	}
	response, err := x.Transport.RoundTrip(request.WithContext(ctx))
	if err == nil {
		a.body, err = io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
		_ = response.Body.Close()
	}
	if err != nil {
		a.Fate, a.Failure = quota.NotArrived, fmt.Sprintf("%s cannot be reached: %v", to.Host, webhook.SafeCause(ctx, err))
		if connected.Load() {
			a.Fate, a.Failure = quota.MayHaveArrived, fmt.Sprintf("the answer of %s was lost: %v", to.Host, webhook.SafeCause(ctx, err))
		}
		return a
	}
	a.status, a.header, a.Answered = response.StatusCode, response.Header, true
	a.Fate, a.retryAfter = fateOf(a.status), webhook.RetryAfter(a.header, time.Now())
	if a.Fate != quota.Arrived {
		a.Failure = fmt.Sprintf("%s answered %d %s", to.Host, a.status, http.StatusText(a.status))
	}
	return a
}

// fateOf says what a status tells of a request. After a server's error, or a gateway's, the request may have taken effect.
func fateOf(status int) quota.Fate {
	switch {
	case status/100 == 2:
		return quota.Arrived
	case status/100 == 3, status/100 == 4 && status != http.StatusConflict:
		return quota.NotArrived
	}
	return quota.MayHaveArrived
}
