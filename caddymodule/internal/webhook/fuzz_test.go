package webhook

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"
)

func FuzzAnAcceptedSecretIsStableAndSigns(f *testing.F) {
	for _, seed := range []string{"", "whsec_", strings.Repeat("A", 32), " whsec_" + strings.Repeat("A", 31) + "=\n", strings.Repeat("c2Vj\r\n", 11)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		secret, err := ParseSecret(text)
		if err != nil {
			return
		}
		again, err := ParseSecret(string(secret))
		if err != nil || again != secret || len(secret) < len("whsec_")+32 {
			t.Errorf("%q is read as %q, and that as %q: %v", text, secret, again, err)
		}
		if _, err := sign(Message{ID: "id"}, time.Unix(1, 0), []Secret{secret}); err != nil {
			t.Errorf("%q does not sign: %v", secret, err)
		}
	})
}

// The request is only built. Nothing is dialled.
func FuzzAnAcceptedURLMakesARequestThatNamesNoLocalAddress(f *testing.F) {
	for _, seed := range []string{"https://a.example/x?y=z", "http://u:p@a.example:8080", "http://127.0.0.1", "http://[::ffff:127.0.0.1]/", "http://[::1%25lo]", "http://0x7f.1", "http://a.example:/"} {
		f.Add(seed)
	}
	sender, secrets := NewTrustedSender(), []Secret{NewSecret()}
	f.Fuzz(func(t *testing.T, raw string) {
		if (Policy{}).CheckURL(raw) != nil {
			return
		}
		r, err := sender.request(t.Context(), raw, secrets, Message{ID: "id"})
		if err != nil {
			t.Fatalf("%q is accepted, and cannot be sent to: %v", raw, err)
		}
		addr, err := netip.ParseAddr(r.URL.Hostname())
		if err == nil && (!addr.IsGlobalUnicast() || addr.IsPrivate()) {
			t.Errorf("%q is accepted, and names %s", raw, addr)
		}
	})
}

func FuzzRetryAfterIsNeverNegativeAndIsWhatANumberOrADateSays(f *testing.F) {
	for _, seed := range []string{"", "120", "-1", "1.5", "4294967296", "Fri, 01 Jan 2027 00:02:00 GMT", "Fri, 31 Dec 9999 23:59:59 GMT"} {
		f.Add(seed, uint16(120))
	}
	now := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	read := func(text string) time.Duration { return RetryAfter(http.Header{"Retry-After": {text}}, now) }
	f.Fuzz(func(t *testing.T, text string, seconds uint16) {
		if wait := read(text); wait < 0 || wait > 0 && !strings.ContainsAny(text, "0123456789") {
			t.Errorf("%q asks for %v", text, wait)
		}
		want := time.Duration(seconds) * time.Second
		if asNumber, asDate := read(fmt.Sprint(seconds)), read(now.Add(want).Format(http.TimeFormat)); asNumber != want || asDate != want {
			t.Errorf("%v is read as %v, and from a date as %v", want, asNumber, asDate)
		}
	})
}
