package upload

import (
	"encoding/binary"
	"fmt"
	"image"
	"math"
	"net/url"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
)

func TestSizeAtItsEdgeWithoutACopy(t *testing.T) {
	past := padded(pngOf(t, 4, 4), 20_000_001)
	for name, carry := range carriers {
		t.Run(name, func(t *testing.T) {
			m := carry(past[:20_000_000])
			body := []byte(m.body)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			expect(t, editRules.Check(posted(m.header(), ""), body), accepted)
			_, _, rejected := TakeCallback(m.header(), body)
			runtime.ReadMemStats(&after)
			expect(t, rejected, accepted)
			if n := after.TotalAlloc - before.TotalAlloc; n > 1<<20 {
				t.Errorf("allocated %d bytes", n)
			}
			expect(t, check(editRules, carry(past)), refusal.TooLarge, "20000001", "20000000")
		})
	}
}

func TestSideAtItsEdge(t *testing.T) {
	formats := map[string]func(testing.TB, int, int) []byte{
		"png": pngOf, "jpeg": jpegOf, "webp": webpOf,
		"tiff, second page": func(_ testing.TB, w, h int) []byte {
			return tiffOf(binary.LittleEndian, false, 10_001, image.Pt(9, 9), image.Pt(w, h), image.Pt(9, 9))
		},
		"bigtiff": func(_ testing.TB, w, h int) []byte { return tiffOf(binary.BigEndian, true, 3056, image.Pt(w, h)) },
	}
	for format, encode := range formats {
		for name, carry := range carriers {
			t.Run(format+"/"+name, func(t *testing.T) {
				expect(t, check(editRules, carry(encode(t, 8000, 2))), accepted)
				expect(t, check(editRules, carry(encode(t, 2, 8000))), accepted)
				expect(t, check(editRules, carry(encode(t, 8001, 2))), refusal.InvalidUpload, "8001 x 2", "8000")
				expect(t, check(editRules, carry(encode(t, 2, 8001))), refusal.InvalidUpload, "2 x 8001", "8000")
				expect(t, check(editRules, carry(encode(t, 2, 2)[:18])), refusal.InvalidUpload, "no readable size")
			})
		}
	}
}

func TestTIFFDirectoriesAreBounded(t *testing.T) {
	pages := slices.Repeat([]image.Point{{1, 1}}, MaxPages+1)
	raw := carriers["raw"]
	expect(t, check(editRules, raw(tiffOf(binary.BigEndian, false, 0, pages[1:]...))), accepted)
	expect(t, check(editRules, raw(tiffOf(binary.BigEndian, false, 0, pages...))), refusal.InvalidUpload, "10000 TIFF pages")

	loop := tiffOf(binary.BigEndian, false, 0, pages[0])
	loop[len(loop)-1] = 8
	expect(t, check(editRules, raw(loop)), refusal.InvalidUpload, "no readable size")
}

func TestTypeIsToldByContent(t *testing.T) {
	pdf := []byte("%PDF-1.7\n1 0 obj\n<<>>\nendobj\n")
	for name, carry := range carriers {
		t.Run(name, func(t *testing.T) {
			expect(t, check(editRules, carry(pdf)), refusal.UnsupportedType, "type pdf", "jpeg, png, webp, tiff")
			expect(t, check(editRules, carry(padded([]byte("GIF89a"), 64))), refusal.UnsupportedType, "type gif")
			expect(t, check(editRules, carry([]byte(`<svg width="1"></svg>`))), refusal.UnsupportedType, "unknown type")
			expect(t, check(Rules{Types: []Type{PDF}, MaxSide: 1}, carry(pdf)), accepted)
		})
	}
}

func TestItemsAtTheirEdge(t *testing.T) {
	array := func(n int) string { return "[" + strings.Repeat(`{"a":[1,"],"]},`, n-1) + `"x"]` }
	pairs := func(format string) func(int) message {
		return func(n int) message {
			body := "image_id=7"
			for i := range n {
				body += strings.ReplaceAll(format, "#", fmt.Sprint(i))
			}
			return message{formType, body}
		}
	}
	member := func(members string) message { return message{jsonType, `{"image_id":7,` + members + `}`} }
	id := textPart("image_id", "7")
	for name, build := range map[string]func(int) message{
		"JSON":              func(n int) message { return member(`"replacements":` + array(n)) },
		"JSON, other case":  func(n int) message { return member(`"\u0052eplacements":` + array(n)) },
		"JSON, twice":       func(n int) message { return member(`"replacements":` + array(n-1) + `,"replacements":[1]`) },
		"JSON, as a string": func(n int) message { return member(fmt.Sprintf(`"replacements":%q`, array(n))) },
		"multipart, array":  func(n int) message { return parts(id, textPart("replacements", " "+array(n))) },
		"multipart, blob":   func(n int) message { return parts(id, filePart("replacements", array(n))) },
		"multipart, repeated": func(n int) message {
			return parts(append(slices.Repeat([]string{textPart("replacements", "x")}, n), id)...)
		},
		"form, array": func(n int) message { return message{formType, "image_id=7&replacements=" + url.QueryEscape(array(n))} },
		"form":        pairs("&replacements=x"),
		"form, []":    pairs("&replacements%5B%5D=x"),
		"form, [0]":   pairs("&replacements[#][from]=x&replacements[#][to]=y"),
		"form, [][k]": pairs("&replacements[][from]=x&replacements[][to]=y"),
	} {
		t.Run(name, func(t *testing.T) {
			expect(t, check(editRules, build(20)), accepted)
			expect(t, check(editRules, build(21)), refusal.InvalidUpload, `"replacements" has 21 items`, "20")
		})
	}
}

type checkCase struct {
	name string
	message
	want    refusal.Cause
	mention string
}

func checkCases(t testing.TB) []checkCase {
	small, wide := string(pngOf(t, 2, 2)), string(pngOf(t, 8001, 1))
	wide64 := b64([]byte(wide))
	js := func(body string) message { return message{jsonType, body} }
	extra := func(value string) message { return js(`{"image_id":"7","x":"` + value + `"}`) }
	nested := func(depth int) message {
		return js(`{"image_id":1,"x":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + "}")
	}
	id := textPart("image_id", "7")
	one := parts(id).body
	manyParts := func(n int) message { return parts(append(slices.Repeat([]string{textPart("a", "")}, n-1), id)...) }
	return []checkCase{
		{"a URL is left alone", js(`{"image_url":"https://a.example/` + strings.Repeat("a", 2000) + `"}`), accepted, ""},
		{"null and empty are absent", js(`{"image_url":null,"image":"","image_id":"7"}`), accepted, ""},
		{"byte order mark", js("\ufeff" + `{"image_id":"7"}`), accepted, ""},
		{"unused file input", parts(id, textPart(`image"; filename="`, "")), accepted, ""},
		{"no source", js(`{"options":{"image":"x"}}`), refusal.InvalidUpload, "none of image_url, image_base64, image, image_id"},
		{"no body", js(""), refusal.InvalidUpload, "none of"},
		{"two sources", parts(id, filePart("image", small)), refusal.InvalidUpload, "image and image_id"},
		{"two sources, escaped", js(`{"image_id":1,"IMAGE_\u0055RL":"x"}`), refusal.InvalidUpload, "image_url and image_id"},
		{"one source twice", message{formType, "image_id=1&image%5Fid=2"}, refusal.InvalidUpload, "2 times"},

		{"prose", extra(strings.Repeat("data: a few words ", 200)), accepted, ""},
		{"a list of words", extra(strings.Repeat(`word\n`, 900)), accepted, ""},
		{"a token", extra(strings.Repeat("a", longBase64-1)), accepted, ""},
		{"long base64", extra(strings.Repeat("a", longBase64)), refusal.UnsupportedType, `"x"`},
		{"base64 in any member", extra(wide64), refusal.InvalidUpload, "8001"},
		{"base64 after white space", extra(strings.Repeat(" ", 5000) + wide64), refusal.InvalidUpload, "8001"},
		{"base64 after a stray character", extra("!" + wide64), refusal.InvalidUpload, "not valid base64"},
		{"base64 after padding", extra(b64([]byte(small[:40])) + "AAAA"), refusal.InvalidUpload, "not valid base64"},
		{"data URL without its scheme", extra("image/png;base64," + wide64), refusal.InvalidUpload, "8001"},
		{"data URL without base64", extra("data:image/svg+xml,%3Csvg%3E"), refusal.InvalidUpload, "without ;base64"},
		{"a source that is not base64", js(`{"image_base64":"no!"}`), refusal.InvalidUpload, "not valid base64"},
		{"a source that only opens as JSON", parts(textPart("image_base64", "{aGVsbG8=")), refusal.InvalidUpload, "not valid base64"},
		{"a source that is no image", js(`{"image_base64":"aGVsbG8="}`), refusal.UnsupportedType, "image_base64"},
		{"a path names the file", js(`{"a":[1,{"b":"` + wide64 + `"}]}`), refusal.InvalidUpload, `"a[1].b"`},
		{"an odd name is not repeated", js(`{"<b>":"` + wide64 + `"}`), refusal.InvalidUpload, "A field is"},
		{"a file in JSON text", parts(id, textPart("options", `{"mask":"`+wide64+`"}`)), refusal.InvalidUpload, `"options.mask"`},
		{"a file without a file name", parts(textPart("image", wide)), refusal.InvalidUpload, "8001"},
		{"a second file", parts(filePart("image", small), filePart("mask", wide)), refusal.InvalidUpload, `"mask"`},
		{"an empty file", parts(filePart("image", "")), refusal.UnsupportedType, "empty"},
		{"plus signs left unescaped", message{formType, "image=" + b64(padded([]byte(small), 900))}, accepted, ""},
		{"a list that only lax parsers read", parts(id, textPart("replacements", "[NaN]")), refusal.InvalidUpload, "not valid JSON"},

		{"JSON typed as a form", message{formType, `{"image_url":"https://a.example/?a=1&b=2"}`}, accepted, ""},
		{"JSON typed as an image", message{"image/png", `{"image":"` + wide64 + `"}`}, refusal.InvalidUpload, "8001"},
		{"an image typed as JSON", js(wide), refusal.InvalidUpload, "8001"},
		{"both JSON and form", message{formType, `{"image_id":"&image_url=x&"}`}, refusal.InvalidUpload, "could be read as one"},
		{"both image and form", message{"", small + "&mask=" + url.QueryEscape(wide64)}, refusal.InvalidUpload, "could be read as one"},
		{"both JSON and multipart", message{multipartType, "{\"a\":1}\r\n" + one}, refusal.InvalidUpload, "is JSON"},
		{"a field after a semicolon", message{formType, "image_id=1;image_url=x"}, refusal.InvalidUpload, "semicolon"},
		{"JSON with a tail", message{"text/plain", `{"image_id":1} x`}, refusal.InvalidUpload, "not valid JSON"},
		{"JSON in UTF-16", message{"text/plain", "{\x00\"\x00"}, refusal.InvalidUpload, "UTF-8"},
		{"JSON in UTF-7", message{jsonType + "; charset=utf-7", `{"image_id":1}`}, refusal.UnsupportedType, "charset"},
		{"a broken Content-Type", message{"application/json, text/plain", "{}"}, refusal.UnsupportedType, "malformed"},
		{"nesting at its edge", nested(MaxDepth), accepted, ""},
		{"nesting past it", nested(MaxDepth + 1), refusal.InvalidUpload, "128 levels"},
		{"nesting far past it", js(strings.Repeat("[", 1<<24)), refusal.InvalidUpload, "128 levels"},
		{"fields at their edge", message{formType, "image_id=1" + strings.Repeat("&a=", MaxFields-1)}, accepted, ""},
		{"fields past it", message{formType, "image_id=1" + strings.Repeat("&a=", MaxFields)}, refusal.InvalidUpload, "10000 fields"},
		{"parts at their edge", manyParts(MaxFields), accepted, ""},
		{"parts past it", manyParts(MaxFields + 1), refusal.InvalidUpload, "10000 parts"},
		{"too many files", js("[" + strings.Repeat(`"`+b64([]byte(small))+`",`, MaxFields+1) + "1]"), refusal.InvalidUpload, "10000 files"},
		{"long escaped JSON text", message{formType, "a=[" + strings.Repeat("1,", 1<<19) + "1]"}, refusal.TooLarge, "1048576"},

		{"preamble and epilogue", message{multipartType, "MIME follows.\r\n" + one + "bye"}, accepted, ""},
		{"bare line feeds", message{multipartType, strings.ReplaceAll(one, "\r\n", "\n")}, accepted, ""},
		{"the boundary's text in a value", parts(id, textPart("note", "a\r\n--frontiers")), accepted, ""},
		{"a boundary that should be in quotes", message{"multipart/form-data; boundary====17===", strings.ReplaceAll(one, "frontier", "===17===")}, accepted, ""},
		{"no boundary", message{"multipart/form-data", one}, refusal.InvalidUpload, "needs a boundary"},
		{"cut off", message{multipartType, one[:len(one)-8]}, refusal.InvalidUpload, "closing boundary"},
		{"a part after the end", message{multipartType, one + one}, refusal.InvalidUpload, "after the closing"},
		{"a part behind a lax boundary", parts(id + "\n--frontier\n" + filePart("x", wide)), refusal.InvalidUpload, "holds the boundary"},
		{"two names", parts(textPart(`a"; name*="utf-8''image_id`, "7")), refusal.InvalidUpload, "one name"},
		{"two dispositions", parts("Content-Disposition: form-data; name=a\r\n" + id), refusal.InvalidUpload, "one name"},
		{"long part headers", parts("X: " + strings.Repeat("a", maxPartHeader) + "\r\n" + id), refusal.InvalidUpload, "8192"},
		{"an encoded part", parts("Content-Transfer-Encoding: base64\r\n" + id), refusal.UnsupportedType, "Content-Transfer-Encoding"},
		{"nested multipart", parts("Content-Type: multipart/mixed; boundary=x\r\n" + id), refusal.UnsupportedType, "itself multipart"},
	}
}

func TestCheck(t *testing.T) {
	for _, c := range checkCases(t) {
		t.Run(c.name, func(t *testing.T) { expect(t, check(editRules, c.message), c.want, c.mention) })
	}
}

func TestHeadersThatHideTheBody(t *testing.T) {
	m := message{jsonType, `{"image_id":1}`}
	for name, value := range map[string]string{"Content-Encoding": "gzip", "Content-Type": formType} {
		header := m.header()
		header.Add("Content-Encoding", "identity")
		expect(t, editRules.Check(posted(header, ""), []byte(m.body)), accepted)
		header.Add(name, value)
		expect(t, editRules.Check(posted(header, ""), []byte(m.body)), refusal.UnsupportedType, name)
		_, _, rejected := TakeCallback(header, []byte(m.body))
		expect(t, rejected, refusal.UnsupportedType, name)
		expect(t, Rules{}.Check(posted(header, ""), []byte(m.body)), accepted)
	}
}

func TestNestedNamesAndListsOfSources(t *testing.T) {
	r := Rules{OneOf: []string{"doc.url", "files[]"}, MaxItems: map[string]int{"files": 2, "doc.pages": 1}}
	f := filePart("files", "x")
	expect(t, check(r, parts(f, f)), accepted)
	expect(t, check(r, parts(f, f, f)), refusal.InvalidUpload, "3 items")
	expect(t, check(r, message{jsonType, `{"doc":{"url":"x","pages":[1]}}`}), accepted)
	expect(t, check(r, message{jsonType, `{"doc":{"url":"x","pages":[1,2]}}`}), refusal.InvalidUpload, "doc.pages")
	expect(t, check(r, message{formType, "doc[url]=x&files=y"}), refusal.InvalidUpload, "doc.url and files[]")
}

func TestBodyLimit(t *testing.T) {
	for _, c := range []struct {
		rules Rules
		want  int64
	}{
		{Rules{MaxSide: 1}, 0},
		{editRules, 64_000_000 + 1<<20},
		{Rules{MaxSize: 10, MaxItems: map[string]int{"files": 5}}, 80 + 1<<20},
		{Rules{MaxSize: math.MaxInt64 / 2}, math.MaxInt64},
	} {
		if got := c.rules.BodyLimit(); got != c.want {
			t.Errorf("%+v: got %d, want %d", c.rules, got, c.want)
		}
	}
	r := Rules{MaxSize: 10}
	body := "{}" + strings.Repeat(" ", int(r.BodyLimit())-2)
	expect(t, check(r, message{jsonType, body}), accepted)
	expect(t, check(r, message{jsonType, body + " "}), refusal.TooLarge, "whole body")
}

func TestParseType(t *testing.T) {
	for name, want := range map[string]Type{"jpeg": JPEG, "JPG": JPEG, "png": PNG, "WebP": WebP, "pdf": PDF, "tif": TIFF} {
		if got, err := ParseType(name); got != want || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
	if _, err := ParseType("gif"); err == nil || !strings.Contains(err.Error(), "jpeg, png, webp, pdf, tiff") {
		t.Errorf("gif: got %v", err)
	}
}

func TestTheQueryCountsAsFormFields(t *testing.T) {
	id, raw := message{jsonType, `{"image_id":"7"}`}, message{"image/png", string(pngOf(t, 2, 2))}
	for _, c := range []struct {
		message
		query, mention string
		want           refusal.Cause
	}{
		{id, "lang=en&debug&image_url=", "", accepted},
		{raw, "lang=en;x=1", "", accepted},
		{message{}, "image_url=https://files.example/a.png", "", accepted},
		{id, "image%5Furl=u", "image_url and image_id", refusal.InvalidUpload},
		{id, "image_id=8", "2 times", refusal.InvalidUpload},
		{id, "a=1;image_url=u", "semicolon", refusal.InvalidUpload},
		{raw, "image_url=u", "a file as its body and image_url", refusal.InvalidUpload},
		{raw, strings.Repeat("replacements=a&", 21), "21 items", refusal.InvalidUpload},
		{message{}, "image_base64=" + url.QueryEscape(b64(pngOf(t, 8001, 1))), "8001 x 1", refusal.InvalidUpload},
	} {
		sent := posted(c.header(), c.query)
		if c.want == accepted {
			expect(t, editRules.Check(sent, []byte(c.body)), accepted)
			continue
		}
		expect(t, editRules.Check(sent, []byte(c.body)), c.want, c.mention)
		if !editRules.InQuery(sent.URL) {
			t.Errorf("nothing to check was found in %.40q", c.query)
		}
	}
	if editRules.InQuery(&url.URL{RawQuery: "page=2"}) {
		t.Error("a parameter that no rule names was found")
	}
}

func TestAMislabelledFileIsCheckedAsAFile(t *testing.T) {
	for _, label := range []string{"png", "image/png; x", "image/png, image/jpeg", "multipart/form-data", multipartType, jsonType} {
		expect(t, check(editRules, message{label, string(pngOf(t, 2, 2))}), accepted)
		expect(t, check(editRules, message{label, string(pngOf(t, 8001, 2))}), refusal.InvalidUpload, "8001 x 2")
	}
}
