package upload

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
)

func documents(sent *http.Request, body []byte) (int, *refusal.Refusal) {
	counts, rejected := CountFiles(sent, body, []string{""})
	return counts[""], rejected
}

type countCase struct {
	name string
	message
	want int
}

func countCases(t testing.TB) []countCase {
	png := string(pngOf(t, 2, 2))
	png64 := b64([]byte(png))
	js := func(format string, args ...any) message { return message{jsonType, fmt.Sprintf(format, args...)} }
	file := filePart("files", png)
	disguised := strings.Join(strings.Split(b64(padded([]byte("P5 9 9 255\n"), 900)), ""), " ")
	return []countCase{
		{"no body", message{jsonType, ""}, 0},
		{"raw text", message{"text/plain", "Dear Ada"}, 1},
		{"raw text that looks like a form", message{"", "a=b"}, 1},
		{"raw JSON as a document", message{"application/octet-stream", `{"a":1}`}, 1},
		{"an archive", message{"application/zip", "PK\x03\x04"}, 1},

		{"file parts", parts(file, textPart("lang", "en"), file, filePart("other", "Dear Ada")), 3},
		{"an empty file", parts(filePart("files", "")), 1},
		{"an unused file input", parts(file, textPart(`files"; filename="`, "")), 1},
		{"an empty file name", parts(textPart(`files"; filename="`, "Dear Ada")), 1},
		{"a file name in another charset", parts("Content-Disposition: form-data; name=a; filename*=iso-8859-1''a\r\n\r\nDear Ada"), 1},
		{"no file name, but a type", parts("Content-Type: text/html\r\n"+textPart("a", "<p>"), textPart("b", png)), 2},
		{"a JSON file with pictures", parts(filePart("files", fmt.Sprintf(`[%q,%[1]q]`, png64))), 1},
		{"typed options", parts(file, "Content-Type: text/plain; charset=utf-8\r\n"+textPart("a", "b"), "Content-Type: application/json\r\n"+textPart("c", "{}")), 1},
		{"JSON text in a part", parts(textPart("options", fmt.Sprintf(`{"a":[%q,%[1]q],"b":NaN}`, png64))), 2},

		{"an array", js(`{"a":[%q,{"b":%[1]q},"data:text/plain;base64,QWRh"]}`, png64), 3},
		{"a member twice", js(`{"a":%q,"a":%[1]q}`, png64), 2},
		{"stray characters", js(`["!%s","%s"]`, png64, strings.Join(strings.Split(png64, ""), `\n`)), 2},
		{"JSON text in a string", js(`{"a":%q}`, fmt.Sprintf(`[%q,%[1]q]`, png64)), 2},
		{"JSON typed as text", message{"text/plain", fmt.Sprintf(`[%q,%[1]q]`, png64)}, 2},
		{"short files named as base64", js(`{"sources":[{"base64_string":"c2hvcnQ="},{"base64_string":"c2hv cnQ="}]}`), 2},
		{"short text named as a file", js(`{"file":%q}`, b64([]byte("Dear Ada, hello"))), 1},
		{"unknown types disguised as prose", js(`{"images":[%q,%[1]q]}`, disguised), 2},
		{"a form", message{formType, "lang=en&a=" + url.QueryEscape(png64) + "&images[0]=" + url.QueryEscape(disguised)}, 2},

		{"JSON options", js(`{"include_image_base64":true,"document":"drivers_license_front","file":"report of 2024.pdf","pages":"[1-3]",
			"token":%q,"prompt":%q,"image":"https://a.example/scan.png"}`, strings.Repeat("a", 200), strings.Repeat("Read each line. ", 200)), 0},
		{"form options", message{formType, "include_image_base64=False&pages=%5B1%2C2%5D&document=passport"}, 0},
	}
}

func TestCountFiles(t *testing.T) {
	for _, c := range countCases(t) {
		if got, rejected := documents(posted(c.header(), ""), []byte(c.body)); got != c.want || rejected != nil {
			t.Errorf("%s: got %d, %+v; want %d", c.name, got, rejected, c.want)
		}
	}
	query := "lang=en&a=" + url.QueryEscape(b64(pngOf(t, 2, 2)))
	if got, rejected := documents(posted(nil, query), pngOf(t, 2, 2)); got != 2 || rejected != nil {
		t.Errorf("a file in the query: got %d, %+v", got, rejected)
	}
}

func TestCountFilesRefusesWhatCouldHideAFile(t *testing.T) {
	png := string(pngOf(t, 2, 2))
	png64, one := b64([]byte(png)), parts(filePart("files", png)).body
	for _, c := range []checkCase{
		{"a part after the end", message{multipartType, one + one}, refusal.InvalidUpload, "after the closing"},
		{"a part behind a lax boundary", parts(filePart("a", "x\r\n--frontier!\r\n\r\n"+png)), refusal.InvalidUpload, "starts as one"},
		{"parts behind a file's signature", message{multipartType, "%PDF-\r\n" + parts("\r\n"+png, "\r\n"+png).body}, refusal.InvalidUpload, "malformed"},
		{"an encoded part", parts("Content-Transfer-Encoding: base64\r\n" + textPart("a", png64)), refusal.UnsupportedType, "Encoding"},
		{"nested multipart", parts("Content-Type: multipart/mixed; boundary=x\r\n" + textPart("a", "")), refusal.UnsupportedType, "itself multipart"},
		{"a file that is also a form", message{formType, png + "&a=" + url.QueryEscape(png64)}, refusal.InvalidUpload, "could be read as one"},
		{"a file after a semicolon", message{formType, "a=1;b=" + url.QueryEscape(png64)}, refusal.InvalidUpload, "semicolon"},
		{"lax JSON typed as text", message{"text/plain", `[NaN,"` + png64 + `"]`}, refusal.InvalidUpload, "not valid JSON"},
		{"deep JSON text", parts(textPart("a", strings.Repeat("[", MaxDepth+1))), refusal.InvalidUpload, "128 levels"},
		{"too many files", message{jsonType, `{"b64":[` + strings.Repeat(`"c2hvcnQ=",`, MaxFields+1) + "1]}"}, refusal.InvalidUpload, "10000 files"},
	} {
		t.Run(c.name, func(t *testing.T) {
			_, rejected := documents(posted(c.header(), ""), []byte(c.body))
			expect(t, rejected, c.want, c.mention)
		})
	}
}

func TestJSONTextIsReadThroughFourLayers(t *testing.T) {
	wrap := func(text string) string { return "[" + strconv.Quote(text) + "]" }
	layered := wrap(b64(pngOf(t, 2, 2)))
	for range 4 {
		layered = wrap(layered)
	}
	sent := posted(message{jsonType, ""}.header(), "")
	if got, rejected := documents(sent, []byte(layered)); got != 1 || rejected != nil {
		t.Errorf("a file under four layers: got %d, %+v", got, rejected)
	}
	_, rejected := documents(sent, []byte(wrap(layered)))
	expect(t, rejected, refusal.InvalidUpload, "inside JSON text")
}

func TestCountingAndRefusingMakeNoCopy(t *testing.T) {
	content := padded(pngOf(t, 4, 4), 4<<20)
	rules := Rules{Refuse: []Refused{{Field: "pages.scan.kind"}, {Field: "target"}}, PlainNames: true}
	for name, carry := range carriers {
		m := carry(content)
		sent, body := posted(m.header(), ""), []byte(m.body)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		files, rejected := documents(sent, body)
		expect(t, rules.Check(sent, body), accepted)
		runtime.ReadMemStats(&after)
		if heap := after.TotalAlloc - before.TotalAlloc; files != 1 || rejected != nil || heap > 1<<20 {
			t.Errorf("%s: got %d, %+v with %d bytes of heap", name, files, rejected, heap)
		}
	}
}

func TestCountItems(t *testing.T) {
	names := []string{"sources", "other"}
	for m, want := range map[message]int{
		{jsonType, `{"sources":[{"url":"a"},{"url":"b"}]}`}:   2,
		{jsonType, `{"sources":[1],"\u0053ources":[2,3]}`}:    3,
		{jsonType, `{"sources":[]}`}:                          0,
		{formType, "sources[0][url]=a&sources[1][url]=b"}:     2,
		parts(textPart("sources", `[1,2]`)):                   2,
		parts(filePart("sources", "a"), textPart("lang", "")): 1,
	} {
		got, rejected := CountFiles(posted(m.header(), ""), []byte(m.body), names)
		if rejected != nil || !maps.Equal(got, map[string]int{"sources": want, "other": 0}) {
			t.Errorf("%q: got %v, %+v; want %d", m.body, got, rejected, want)
		}
	}
	_, rejected := CountFiles(posted(nil, ""), []byte(`{"sources":[NaN]}`), names)
	expect(t, rejected, refusal.InvalidUpload, "not valid JSON")
}

func TestLimitsOfOneAreSingular(t *testing.T) {
	raw := carriers["raw"](pngOf(t, 2, 2))
	expect(t, check(Rules{MaxSize: 1}, raw), refusal.TooLarge, "the limit is 1 byte.")
	expect(t, check(Rules{MaxSide: 1}, raw), refusal.InvalidUpload, "the limit is 1 pixel a side.")
}
