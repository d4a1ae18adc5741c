package upload

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"image"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/url"
	"reflect"
	"strings"
	"testing"
)

func FuzzCheck(f *testing.F) {
	for _, c := range checkCases(f) {
		if len(c.body) < 4096 {
			f.Add(c.contentType, c.body)
		}
	}
	for _, carry := range carriers {
		for _, content := range [][]byte{jpegOf(f, 2, 2), webpOf(f, 2, 2), tiffOf(binary.BigEndian, false, 1, image.Pt(2, 2))} {
			m := carry(content)
			f.Add(m.contentType, m.body)
		}
	}
	f.Fuzz(func(t *testing.T, contentType, body string) {
		if r := check(editRules, message{contentType, body}); r != nil && (r.Cause == accepted || r.Detail == "" || len(r.Detail) > 512) {
			t.Fatalf("unusable refusal %+v", r)
		}
	})
}

// FuzzBase64 holds the reader that decodes in place against the content itself.
func FuzzBase64(f *testing.F) {
	f.Add([]byte("a"), uint16(0))
	f.Add(padded(nil, 7000), uint16(3072))
	f.Add(padded(nil, 6145), uint16(6144))
	f.Fuzz(func(t *testing.T, content []byte, offset uint16) {
		encoded := b64(content)
		for _, source := range []text{
			{[]byte(strings.TrimRight(encoded, "=")), noEscapes},
			{[]byte(strings.ReplaceAll(wrapped(encoded, `\n`), "/", `\/`)), jsonEscapes},
			{[]byte(url.QueryEscape(wrapped(encoded, "\r\n"))), formEscapes},
		} {
			decoded, ok := newBase64File(source)
			if !ok || decoded.Size() != int64(len(content)) {
				t.Fatalf("got %+v, %v for %d bytes", decoded, ok, len(content))
			}
			got, err := io.ReadAll(decoded.From(int64(offset)))
			if err != nil || !bytes.Equal(got, content[min(int(offset), len(content)):]) {
				t.Fatalf("from %d: got %x, %v", offset, got, err)
			}
		}
	})
}

// FuzzTakeCallback lets the standard library's parsers play the backend: they
// must find every other field unchanged, and no callback_url.
func FuzzTakeCallback(f *testing.F) {
	for _, c := range callbackCases() {
		f.Add(c.contentType, c.body)
	}
	f.Fuzz(func(t *testing.T, contentType, body string) {
		_, pieces, rejected := TakeCallback(message{contentType, body}.header(), []byte(body))
		want, readable := backendFields(contentType, body)
		if rejected != nil || !readable {
			return
		}
		if contentType == formType && !opensForm([]byte(body)) {
			if want.Get(callbackField) != "" {
				t.Fatalf("%q hides the field", body)
			}
			return
		}
		maps.DeleteFunc(want, func(name string, _ []string) bool {
			if contentType == jsonType {
				return strings.EqualFold(name, callbackField)
			}
			_, ok := newFieldName(callbackField).inForm(name)
			return ok
		})
		rest := string(bytes.Join(pieces, nil))
		if got, readable := backendFields(contentType, rest); !readable || !reflect.DeepEqual(got, want) {
			t.Fatalf("%q became %q", body, rest)
		}
	})
}

func backendFields(contentType, body string) (fields url.Values, readable bool) {
	fields = url.Values{}
	switch contentType {
	case jsonType:
		var members map[string]json.RawMessage
		err := json.Unmarshal([]byte(body), &members)
		for name, value := range members {
			fields.Add(name, string(value))
		}
		return fields, err == nil
	case formType:
		fields, err := url.ParseQuery(body)
		return fields, err == nil
	case multipartType:
		for r := multipart.NewReader(strings.NewReader(body), "frontier"); ; {
			part, err := r.NextRawPart()
			if err != nil {
				return fields, errors.Is(err, io.EOF)
			}
			value, err := io.ReadAll(part)
			if err != nil {
				return nil, false
			}
			_, params, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
			fields.Add(params["name"], string(value))
		}
	}
	return nil, false
}
