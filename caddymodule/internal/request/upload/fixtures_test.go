package upload

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"image"
	"image/jpeg"
	"image/png"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
)

const (
	jsonType      = "application/json"
	formType      = "application/x-www-form-urlencoded"
	multipartType = "multipart/form-data; boundary=frontier"
)

var b64 = base64.StdEncoding.EncodeToString

type message struct{ contentType, body string }

func (m message) header() http.Header {
	if m.contentType == "" {
		return http.Header{}
	}
	return http.Header{"Content-Type": {m.contentType}}
}

func posted(header http.Header, query string) *http.Request {
	return &http.Request{Header: header, URL: &url.URL{RawQuery: query}}
}

func textPart(name, value string) string {
	return "Content-Disposition: form-data; name=\"" + name + "\"\r\n\r\n" + value
}

func filePart(name, content string) string {
	return textPart(name+`"; filename="scan.bin`, content)
}

func parts(each ...string) message {
	var b strings.Builder
	for _, p := range each {
		b.WriteString("--frontier\r\n" + p + "\r\n")
	}
	return message{multipartType, b.String() + "--frontier--\r\n"}
}

func wrapped(s, lineBreak string) string {
	var b strings.Builder
	for ; len(s) > 76; s = s[76:] {
		b.WriteString(s[:76])
		b.WriteString(lineBreak)
	}
	return b.String() + s
}

// carriers are the ways in which a client can send one file.
var carriers = map[string]func(content []byte) message{
	"raw":               func(c []byte) message { return message{"application/octet-stream", string(c)} },
	"raw, typed a form": func(c []byte) message { return message{formType, string(c)} },
	"multipart":         func(c []byte) message { return parts(textPart("lang", "en"), filePart("image", string(c))) },
	"multipart, base64": func(c []byte) message { return parts(textPart("image_base64", wrapped(b64(c), "\r\n"))) },
	"JSON":              func(c []byte) message { return message{jsonType, `{"image_base64":"` + b64(c) + `"}`} },
	"JSON, URL-safe, unpadded, typed as text": func(c []byte) message {
		return message{"text/plain", `{"image_base64":"` + base64.RawURLEncoding.EncodeToString(c) + `"}`}
	},
	"JSON, nested escaped data URL": func(c []byte) message {
		escaped := strings.NewReplacer("/", `\/`, "+", `\u002B`).Replace("data:image/png;base64," + wrapped(b64(c), `\r\n`))
		return message{jsonType, `{"image_id":"7","pages":[{"scan":"` + escaped + `"}]}`}
	},
	"form": func(c []byte) message { return message{formType, "lang=en&image_base64=" + url.QueryEscape(b64(c))} },
}

func pngOf(t testing.TB, w, h int) []byte {
	var b bytes.Buffer
	if err := png.Encode(&b, image.NewGray(image.Rect(0, 0, w, h))); err != nil {
		t.Fatal(err)
	}
	return b.Bytes()
}

func jpegOf(t testing.TB, w, h int) []byte {
	var b bytes.Buffer
	if err := jpeg.Encode(&b, image.NewGray(image.Rect(0, 0, w, h)), nil); err != nil {
		t.Fatal(err)
	}
	return b.Bytes()
}

// webpOf is the header of a lossless WebP.
func webpOf(_ testing.TB, w, h int) []byte {
	b := []byte("RIFF\x12\x00\x00\x00WEBPVP8L\x06\x00\x00\x00\x2f")
	return append(binary.LittleEndian.AppendUint32(b, uint32(w-1|(h-1)<<14)), 0)
}

// tiffOf lays out a directory for each page, each after a gap where its pixels would be.
func tiffOf(order binary.AppendByteOrder, big bool, gap int, pages ...image.Point) []byte {
	b := []byte("MM")
	if order == binary.LittleEndian {
		b = []byte("II")
	}
	offsetBytes := 4
	offset := func(n int) { b = order.AppendUint32(b, uint32(n)) }
	count := func(n int) { b = order.AppendUint16(b, uint16(n)) }
	if big {
		offsetBytes = 8
		offset = func(n int) { b = order.AppendUint64(b, uint64(n)) }
		count = offset
		b = append(order.AppendUint16(order.AppendUint16(b, '+'), 8), 0, 0)
	} else {
		b = order.AppendUint16(b, '*')
	}
	for _, page := range pages {
		offset(len(b) + offsetBytes + gap)
		b = append(b, padded(nil, gap)...)
		count(2)
		for i, side := range []int{page.X, page.Y} {
			b = order.AppendUint16(order.AppendUint16(b, uint16(256+i)), 3)
			offset(1)
			b = append(order.AppendUint16(b, uint16(side)), make([]byte, offsetBytes-2)...)
		}
	}
	offset(0)
	return b
}

// padded fills content up to size with bytes whose base64 has every digit.
func padded(content []byte, size int) []byte {
	out := make([]byte, size)
	for i := copy(out, content); i < size; i++ {
		out[i] = byte(i * 7)
	}
	return out
}

// accepted stands for no refusal. It is a cause that this package never gives.
const accepted refusal.Cause = 0

func expect(t *testing.T, got *refusal.Refusal, want refusal.Cause, mentions ...string) {
	t.Helper()
	if got == nil {
		got = &refusal.Refusal{}
	}
	if got.Cause != want {
		t.Fatalf("got problem %d (%s), want %d", got.Cause, got.Detail, want)
	}
	for _, m := range mentions {
		if !strings.Contains(got.Detail, m) {
			t.Errorf("detail %q does not mention %q", got.Detail, m)
		}
	}
}

var editRules = Rules{
	MaxSize:  20_000_000,
	Types:    []Type{JPEG, PNG, WebP, TIFF},
	MaxSide:  8000,
	OneOf:    []string{"image_url", "image_base64", "image", "image_id"},
	MaxItems: map[string]int{"replacements": 20},
}

func check(r Rules, m message) *refusal.Refusal {
	return r.Check(posted(m.header(), ""), []byte(m.body))
}
