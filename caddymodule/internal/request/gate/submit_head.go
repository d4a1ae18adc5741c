package gate

import (
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/scanmeter/scanmeter/caddymodule/internal/jobs"
)

// An earlier handler may have taken the identity from a place that no gate knows of,
// so what is named as credentials usually are is left out of a job too.
var (
	credentialHeader    = regexp.MustCompile(`(?i)(^|[-_])(authorization|cookie|api[-_]?key|token|secret|password|jwt|assertion)$`)
	credentialParameter = regexp.MustCompile(`(?i)^(access_token|api[-_]?key)=`)
)

// showsKey reports whether a header's value, or part of a URL, holds the request's key.
func (v *Visit) showsKey(text string) bool {
	const distinctive = 8 // a shorter key would be found in anything
	key := string(v.key)
	if len(key) < distinctive {
		return key != "" && (text == key || strings.HasSuffix(text, "="+key))
	}
	unescaped, _ := url.PathUnescape(text)
	return strings.Contains(text, key) || strings.Contains(unescaped, key)
}

// checkWebhookURL says why a customer's URL cannot be stored and called. It accepts "".
func (v *Visit) checkWebhookURL(raw string) error {
	switch {
	case raw == "":
		return nil
	case v.showsKey(raw):
		return errors.New("the URL holds your API key, which is never stored; check the webhook's signature instead")
	}
	return v.gate.settings.Webhooks.Policy.CheckURL(raw)
}

// publicPath is the route's path as the client knows it: with any prefix that an earlier handler took off.
func (v *Visit) publicPath(route JobRoute) string {
	const maxPrefix = 256
	prefix, ok := strings.CutSuffix(v.route.SentPath, v.r.URL.EscapedPath())
	if !ok || len(prefix) > maxPrefix || !strings.HasPrefix(prefix, "/") || !PlainPath(prefix) || v.showsKey(prefix) {
		prefix = ""
	}
	return prefix + route.Path
}

// storedHead is the request as the backend will get it, with a body of the given size and no credential.
func (v *Visit) storedHead(route JobRoute, size int64) jobs.Head {
	v.prepare()
	header := v.r.Header.Clone()
	for _, place := range v.gate.KeyHeaders {
		delete(header, place.Name)
	}
	for name, values := range header {
		// An outside identity's key may well be its account's name.
		ours := slices.Equal(values, []string{string(v.account)})
		if credentialHeader.MatchString(name) || !ours && slices.ContainsFunc(values, v.showsKey) {
			delete(header, name)
		}
	}
	// The result is fetched later, perhaps by a client that takes other encodings.
	// A backend that honoured Idempotency-Key would share one account's keys with the others.
	for _, name := range []string{"Accept-Encoding", "Expect", "Idempotency-Key"} {
		delete(header, name)
	}
	if v.body.held != nil && v.body.held.Len() != size {
		for _, name := range []string{"Content-Md5", "Content-Digest", "Repr-Digest", "Digest"} {
			delete(header, name)
		}
	}
	header.Set("Content-Length", strconv.FormatInt(size, 10))

	target := *v.r.URL
	if v.showsKey(target.EscapedPath()) {
		target.Path, target.RawPath = route.Path, ""
	}
	target.RawQuery = strings.Join(slices.DeleteFunc(strings.Split(target.RawQuery, "&"), func(pair string) bool {
		return credentialParameter.MatchString(pair) || v.showsKey(pair)
	}), "&")
	return jobs.Head{
		Header: header, Host: v.r.Host, URI: target.RequestURI(), RemoteAddr: v.r.RemoteAddr, TLS: v.r.TLS != nil,
		Timeout: v.gate.Timeout,
	}
}
