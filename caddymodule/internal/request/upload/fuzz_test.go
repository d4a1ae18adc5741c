package upload

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"image"
	"io"
	"maps"
	"math"
	"mime"
	"mime/multipart"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/image/tiff"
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

// FuzzText holds the reader that unescapes in place against the standard library.
func FuzzText(f *testing.F) {
	for _, seed := range []string{"a+b%20c%2", `%e9%00`, `a\n\/\u0041\\`, `\u00e9`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		form := text{[]byte(raw), formEscapes}
		if want, err := url.QueryUnescape(raw); err == nil && (form.String() != want || !form.equals(want)) {
			t.Errorf("in a form, %q is read as %q", raw, form)
		}
		var want string
		if json.Unmarshal([]byte(`"`+raw+`"`), &want) != nil || utf8.RuneCountInString(want) != len(want) {
			return // only ASCII is read in place
		}
		if got := (text{[]byte(raw), jsonEscapes}).head(make([]byte, len(raw))); string(got) != want {
			t.Errorf("in JSON, %q is read as %q", raw, got)
		}
	})
}

func FuzzAPlainNameStaysInItsDirectory(f *testing.F) {
	for _, seed := range []string{`filename="a.pdf"`, `filename="../a"`, `filename*=UTF-8''%2e%2e`, `filename*0=.; filename*1=.`, `filename="=?utf-8?B?Li4=?="`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, parameters string) {
		disposition := `form-data; name="file"; ` + parameters
		if check(Rules{PlainNames: true}, parts("Content-Disposition: "+disposition+"\r\n\r\nscan")) != nil || strings.ContainsAny(parameters, "\r\n") {
			return
		}
		_, read, _ := mime.ParseMediaType(disposition)
		if name := read["filename"]; strings.ContainsAny(name, `/\`) || name == "." || name == ".." {
			t.Errorf("%s is accepted, and names %q", parameters, name)
		}
	})
}

func FuzzATIFFIsMeasuredAsADecoderMeasuresIt(f *testing.F) {
	var encoded bytes.Buffer
	if err := tiff.Encode(&encoded, image.NewGray(image.Rect(0, 0, 3, 2)), nil); err != nil {
		f.Fatal(err)
	}
	f.Add(encoded.Bytes())
	f.Fuzz(func(t *testing.T, content []byte) {
		pages := 0
		largest, err := largestTIFFPage(plainFile(content), &pages)
		if err != nil || pages == 0 {
			return
		}
		first, err := tiff.DecodeConfig(bytes.NewReader(content))
		if err == nil && min(max(first.Width, first.Height), math.MaxInt32) > max(largest.Width, largest.Height) {
			t.Errorf("measured %+v, and a decoder finds %+v", largest, first)
		}
	})
}
