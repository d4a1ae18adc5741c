package gate

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/jobs"
)

// formSecret is the secret of a request to url whose body has the boundary in place of each "@".
func formSecret(url, boundary, body string) jobs.Secret {
	r := httptest.NewRequest(http.MethodPost, url, nil)
	r.Header.Set("Content-Type", "multipart/form-data; boundary="+boundary)
	return requestSecret(&Request{Request: r, SentPath: r.URL.EscapedPath()}, "acme", "key", []byte(strings.ReplaceAll(body, "@", boundary)))
}

func TestOnlyTheBoundaryAndThePortAreLeftOutOfASecret(t *testing.T) {
	const url, body = "http://ocr.example/extract", "--@\r\n\r\none --x\r\n--@\r\n\r\ntwo\r\n--@--\r\n"
	first := formSecret(url, "first", body)
	for name, test := range map[string]struct {
		url, boundary, body string
		same                bool
	}{
		"a boundary that a file holds": {url, "x", body, true},
		"an unquoted = in a boundary":  {url, "----=_Part_7", body, true},
		"another port":                 {"http://OCR.example:8443/extract", "first", body, true},
		"another host":                 {"http://pdf.example/extract", "first", body, false},
		"a byte in the other part":     {url, "first", "--@\r\n\r\none --\r\n--@x\r\n\r\ntwo\r\n--@--\r\n", false},
		"no first boundary":            {url, "first", strings.TrimPrefix(body, "--@"), false},
		"bytes after the end":          {url, "first", body + "more", false},
	} {
		if same := formSecret(test.url, test.boundary, test.body) == first; same != test.same {
			t.Errorf("with %s, the secret is the same: %t", name, same)
		}
	}
}

// A stored key lasts through an upgrade only if these stay as they are.
func TestTheDigestsOfARequestNeverChange(t *testing.T) {
	got := fmt.Sprintf("%x %x", keyDigest("acme", "key"), formSecret("http://ocr.example/extract?a=b", "first", "--@\r\n\r\none\r\n--@--").Fingerprint())
	if want := "34a0591a759a4c2512aa7624b483c686 f2c424f2931c30526ee6e7e7b7b10683"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
