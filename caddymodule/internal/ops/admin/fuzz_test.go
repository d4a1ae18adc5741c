package admin

import (
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"
)

func FuzzAnAcceptedTokenOpensTheAPIAndNoOtherTextDoes(f *testing.F) {
	for _, length := range []int{31, 32, 512, 513} {
		f.Add(strings.Repeat("t", length), "t")
	}
	f.Add("\uFEFF "+strings.Repeat("t", 32)+"\r\n", strings.Repeat("T", 32))
	f.Add("\xff\xfe"+strings.Repeat("t\x00", 32), "")
	f.Fuzz(func(t *testing.T, text, other string) {
		token, err := ParseToken(text)
		if err != nil {
			return
		}
		if again, _ := ParseToken(token); again != token || len(token) < 32 || len(token) > 512 {
			t.Errorf("%q is read as %q, and that as %q", text, token, again)
		}
		for _, sent := range []string{token, other} {
			_, err := authenticate([]Token{{Digest: DigestToken(token)}}, &http.Request{Header: http.Header{"Authorization": {"Bearer " + sent}}})
			if (err == nil) != (strings.TrimSpace(sent) == token) {
				t.Errorf("%q for the token %q: %v", sent, token, err)
			}
		}
	})
}

func FuzzImportOptionsSurviveTheirQuery(f *testing.F) {
	for _, seed := range []string{"", "month=2027-01&min_key_length=8", "min_key_length=7", "month=1&month=2", "a;b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, query string) {
		options, err := parseImportOptions(query)
		if err != nil {
			return
		}
		if again, err := parseImportOptions(options.query()); err != nil || !reflect.DeepEqual(again, options) || options.MinKeyLength < 8 {
			t.Errorf("%q is written as %q: %v", query, options.query(), err)
		}
	})
}

// The client is only made. Nothing is dialled.
func FuzzATokenGoesUnencryptedOnlyToLoopback(f *testing.F) {
	for _, seed := range []string{"https://a.example/api/", "http://LOCALHOST:80", "http://[::1]", "http://192.0.2.1", "http://127.0.0.1.a.example", "http://localhost@a.example", "https://[::1%25lo]/"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, address string) {
		client, err := NewAPIClient(address, "token", false)
		if err != nil {
			return
		}
		u, err := url.Parse(client.site.base + Prefix + "status")
		if err != nil {
			return // no request can be made
		}
		host, _, _ := strings.Cut(u.Hostname(), "%") // without an IPv6 zone
		local := strings.EqualFold(u.Hostname(), "localhost") || net.ParseIP(host).IsLoopback()
		if u.Scheme != "https" && !local || !strings.HasSuffix(u.Path, Prefix+"status") {
			t.Errorf("%q leads to %s", address, u)
		}
	})
}

func receiveText[Request any](body string) (Request, error) {
	return receive[Request](newExchange(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))))
}

func FuzzAnAcceptedGrantIsOneJSONValueWithALifetimeThatFits(f *testing.F) {
	const grant = `{"account":"acme","scans":1,"reason":"r"`
	for _, seed := range []string{"", grant + "}", grant + "}{}", grant + `,"expires":"never"}`, grant + `,"expires_in_seconds":9223372037}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		order, err := receiveText[GrantOrder](body)
		if err != nil || order.check() != nil {
			return
		}
		if !json.Valid([]byte(strings.TrimSpace(body))) || order.ExpiresIn != nil && int64(order.lifetime()/time.Second) != *order.ExpiresIn {
			t.Errorf("%q is accepted as %+v", body, order)
		}
	})
}

func FuzzAnAcceptedExpiryOfAKeyCanBeStored(f *testing.F) {
	for _, seed := range []string{"2999-01-01T00:00:00+02:00", "9999-12-31T23:59:59Z", "9999-12-31T23:59:59-05:00", "2001-01-01T00:00:00Z"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var expires time.Time
		if expires.UnmarshalText([]byte(text)) != nil || checkKeyExpiry(expires) != nil {
			return
		}
		if _, err := json.Marshal(expires.UTC()); err != nil {
			t.Errorf("%s is accepted: %v", text, err)
		}
	})
}
