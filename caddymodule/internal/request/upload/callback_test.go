package upload

import (
	"bytes"
	"net/url"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
)

type callbackCase struct {
	message
	url, rest string
}

func callbackCases() []callbackCase {
	a, b, cb := textPart("a", "1"), filePart("b", "\x00callback_url"), textPart("callback_url", "u")
	same := func(m message) callbackCase { return callbackCase{m, "", m.body} }
	return []callbackCase{
		{message{jsonType, `{"callback_url":"u"}`}, "u", `{}`},
		{message{jsonType, `{ "callback_url" : "u" , "a":1.0 }`}, "u", `{ "a":1.0 }`},
		{message{jsonType, "{\"a\":1,\n \"callback_url\":\"u\",\n \"b\":2}"}, "u", "{\"a\":1,\n \"b\":2}"},
		{message{jsonType, "\ufeff" + `{"a":"\\","callback\u005furl":"h:\/\/\u00e9"}`}, "h://é", "\ufeff" + `{"a":"\\"}`},
		{message{jsonType, `{"callback_url":"u","Callback_URL":"u","a":[],"callback_url":null,"callback_url":"u"}`}, "u", `{"a":[]}`},
		{message{jsonType, `{"callbac\u212a_url":"u"}`}, "u", `{}`},
		{message{jsonType, `{"a":1,"callback_url":""}`}, "", `{"a":1}`},
		{message{formType, `{"a":1,"callback_url":"u"}`}, "u", `{"a":1}`},
		{message{formType, "callback_url=h%3A%2F%2Fx"}, "h://x", ""},
		{message{formType, "callback_url=u&a=%zz"}, "u", "a=%zz"},
		{message{"", "a=1&callback%5Furl=u&b=+&callback_url"}, "u", "a=1&b=+"},
		{parts(cb, a, b), "u", parts(a, b).body},
		{parts(a, cb, b, cb), "u", parts(a, b).body},
		{parts(cb), "u", parts().body},
		same(parts(a, b)),
		same(message{jsonType, `{"a":{"callback_url":"u"},"b":"callback_url"}`}),
		same(message{jsonType, `[{"callback_url":"u"}]`}),
		same(message{jsonType, ""}),
		same(message{"text/plain", "callback_url=u"}),
		same(message{"application/rtf", `{\rtf1 text}`}),
		same(message{formType, "\xff\xd8\xff\x00&a=1"}),
		same(message{"pdf;;", "%PDF-1.7 callback_url"}),
		same(message{"multipart/form-data", "%PDF-1.7"}),
		same(message{jsonType, `{"score":NaN,"name":"Ren\u00e9e\n\\x","fallback":1}`}),
		same(message{jsonType, "{\"a\":1}\n{\"a\":2}\n"}),
		same(parts("Content-Transfer-Encoding: base64\r\n" + b)),
	}
}

func TestTakeCallback(t *testing.T) {
	for _, c := range callbackCases() {
		callback, rest, rejected := TakeCallback(c.header(), []byte(c.body))
		if got := string(bytes.Join(rest, nil)); rejected != nil || callback != c.url || got != c.rest {
			t.Errorf("%q: got %q, %q, %v; want %q, %q", c.body, callback, got, rejected, c.url, c.rest)
		}
		if c.rest == c.body && len(rest) != 1 {
			t.Errorf("%q: an untouched body came in %d pieces", c.body, len(rest))
		}
	}
}

func TestTakeCallbackRefuses(t *testing.T) {
	for m, mention := range map[message]string{
		{jsonType, `{"callback_url":"u","callback_url":"v"}`}:                           "different values",
		{formType, "callback_url=u&callback_url=v"}:                                     "different values",
		{jsonType, `{"callback_url":["u"]}`}:                                            "must be a string",
		{jsonType, `{"callback_url":false}`}:                                            "must be a string",
		{formType, "callback_url[]=u"}:                                                  "must be a string",
		parts(filePart("callback_url", "u")):                                            "must be a string",
		{"text/plain", `{"callback_url":"u","a":NaN}`}:                                  "not valid JSON",
		{jsonType, `{"\u0063allback_url":"u","a":NaN}`}:                                 "not valid JSON",
		{jsonType, `{"\x63allback_url":"u"}`}:                                           "not valid JSON",
		{jsonType, "{\x00\"\x00c\x00a\x00"}:                                             "not valid JSON",
		{formType + ";;", "%PDF-1.7&callback_url=u"}:                                    "could be read as one",
		{multipartType, "%PDF-1.7" + parts(textPart("callback_url", "u")).body}:         "malformed",
		{formType, `{"a":"&callback_url=u&"}`}:                                          "could be read as one",
		{formType, "%PDF-1.7&callback_url=u"}:                                           "could be read as one",
		{formType, "a=1;callback_url=u"}:                                                "semicolon",
		{formType, "callback_url=" + strings.Repeat("u", maxCallbackBytes+1)}:           "too long",
		{jsonType, "{" + strings.Repeat(`"callback_url":null,`, MaxFields+1) + `"":0}`}: "10000 times",
	} {
		_, _, rejected := TakeCallback(m.header(), []byte(m.body))
		expect(t, rejected, refusal.InvalidUpload, mention)
	}
}

func TestAnEncodedCallbackIsRefused(t *testing.T) {
	m := parts("Content-Transfer-Encoding: base64\r\n" + textPart("callback_url", "dQ=="))
	_, _, rejected := TakeCallback(m.header(), []byte(m.body))
	expect(t, rejected, refusal.UnsupportedType, "Content-Transfer-Encoding")
}

func TestCallbackInQuery(t *testing.T) {
	for query, want := range map[string]bool{
		"": false, "debug": false, `{"a"`: false, "a=callback_url": false,
		"callback_url=u": true, "debug&Callback%5Furl=u": true, "a=1;callback_url[]=u": true,
	} {
		if got := CallbackInQuery(&url.URL{RawQuery: query}); got != want {
			t.Errorf("%q: got %t", query, got)
		}
	}
}
