package upload

import (
	"bytes"
	"encoding/json"
	"io"
	"mime/multipart"
	"net/url"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
)

var stayHere = Rules{Refuse: []Refused{
	{Field: "target.kind", Unless: []string{"inbody", "zip"}},
	{Field: "target_type", Unless: []string{"inbody"}},
	{Field: "sources.kind", Unless: []string{"file"}},
	{Field: "callbacks"},
	{Field: "async", Unless: []string{"false"}},
	{Field: "options.config.*", Unless: []string{"hocr", "tsv"}},
}}

func refusedCases() []checkCase {
	const kind = `Field "target.kind" must be "inbody" or "zip" here, or be left out.`
	const members = `Field "options.config" may have no member here but "hocr" and "tsv".`
	js := func(body string) message { return message{jsonType, body} }
	form := func(body string) message { return message{formType, body} }
	return []checkCase{
		{"allowed values", js(`{"target":{"kind":"z\u0069p","url":"x"},"sources":[{"kind":"file"},{}],"async":false}`), accepted, ""},
		{"null and empty", js(`{"target":null,"target_type":"","callbacks":[],"async":{},"sources":[{"kind":null}],"Callbacks":[null]}`), accepted, ""},
		{"the name elsewhere", js(`{"kind":"s3","a":{"callbacks":1},"targets":{"kind":"s3"},"target":{"a":{"kind":"s3"}}}`), accepted, ""},
		{"an allowed form", form("target_type=inbody&target_type[]=inbody&callbacks=&callbacks[0][url]=&callbacks=[]&pages=[1-3]"), accepted, ""},
		{"a document that has the field", parts(filePart("files", `{"callbacks":1}`)), accepted, ""},
		{"a raw file", message{"text/plain", "callbacks=1"}, accepted, ""},
		{"allowed members", parts(textPart("options", `{"config":{"hocr":"1"}}`), textPart("options[config][tsv]", "1")), accepted, ""},

		{"JSON", js(`{"target":{"kind":"s3"}}`), refusal.InvalidUpload, kind},
		{"no value is allowed", js(`{"callbacks":[{"url":"x"}]}`), refusal.InvalidUpload, `Field "callbacks" is not allowed here.`},
		{"false is a value", js(`{"callbacks":false}`), refusal.InvalidUpload, "callbacks"},
		{"a value in another case", js(`{"target":{"kind":"ZIP"}}`), refusal.InvalidUpload, kind},
		{"an object for a value", js(`{"target":{"kind":{"zip":null}}}`), refusal.InvalidUpload, kind},
		{"repeated, first", js(`{"target":{"kind":"s3","kind":"zip"}}`), refusal.InvalidUpload, kind},
		{"repeated, last", js(`{"target":{"kind":"zip"},"target":{"kind":"s3"}}`), refusal.InvalidUpload, kind},
		{"escapes and case", js(`{"T\u0041RGET":{"\u212aınd":"s3"}}`), refusal.InvalidUpload, kind},
		{"camel case", js(`{"targetType":"s3"}`), refusal.InvalidUpload, "target_type"},
		{"a dotted key", js(`{"target.kind":"s3"}`), refusal.InvalidUpload, kind},
		{"a key that leads inside", js(`{"callbacks.url":"x"}`), refusal.InvalidUpload, "callbacks"},
		{"a later element", js(`{"sources":[{"kind":"file"},[{"kind":"s3"}]]}`), refusal.InvalidUpload, "sources.kind"},
		{"an object of indexes", js(`{"sources":{"0":{"kind":"s3"}}}`), refusal.InvalidUpload, "sources.kind"},
		{"a batch", js(`[{"target":{"kind":"s3"}}]`), refusal.InvalidUpload, kind},
		{"JSON text in a string", js(`{"target":"{\"kind\":\"s3\"}"}`), refusal.InvalidUpload, kind},
		{"JSON typed as text", message{"text/plain", `{"target":{"kind":"s3"}}`}, refusal.InvalidUpload, kind},

		{"a form", form("target_type=inbody&target%5Ftype=s3"), refusal.InvalidUpload, `must be "inbody" here`},
		{"brackets", form("target[kind]=s3"), refusal.InvalidUpload, kind},
		{"leading brackets", form("[target][kind]=s3"), refusal.InvalidUpload, kind},
		{"indexes", form("sources[7][kind]=s3"), refusal.InvalidUpload, "sources.kind"},
		{"text between brackets", form("sources[0]x[kind]=s3"), refusal.InvalidUpload, "sources.kind"},
		{"a field inside", form("callbacks[0][url]=x"), refusal.InvalidUpload, "callbacks"},
		{"a JSON list of values", form("target_type=" + url.QueryEscape(`["inbody","s3"]`)), refusal.InvalidUpload, "target_type"},
		{"a part", parts(textPart("target_type", "s3")), refusal.InvalidUpload, "target_type"},
		{"a part's escaped name", parts(textPart(`target\_typ%65`, "s3")), refusal.InvalidUpload, "target_type"},
		{"a part's encoded name", parts(textPart("=?utf-8?B?"+b64([]byte("callbacks"))+"?=", "x")), refusal.InvalidUpload, "callbacks"},
		{"JSON text in a part", parts(textPart("target", `{"kind":"s3","a":NaN}`)), refusal.InvalidUpload, kind},
		{"JSON text as a blob", parts(filePart("target", `{"kind":"s3"}`)), refusal.InvalidUpload, kind},
		{"all options in one part", parts(textPart("data", `{"target":{"kind":"s3"}}`)), refusal.InvalidUpload, kind},

		{"another member", parts(textPart("options", `{"config":{"hocr":"1","debug=/x":null}}`)), refusal.InvalidUpload, members},
		{"another member, in a form", form("options[config][debug]="), refusal.InvalidUpload, members},
		{"a value for members", js(`{"options":{"config":"hocr"}}`), refusal.InvalidUpload, members},

		{"invalid JSON", js(`{"a":1,}`), refusal.InvalidUpload, "not valid JSON"},
		{"invalid JSON text", parts(textPart("target", `{kind:"s3"}`)), refusal.InvalidUpload, "not valid JSON"},
		{"JSON text in UTF-16", parts(filePart("target", "\xff\xfe{\x00\"\x00")), refusal.InvalidUpload, "not valid JSON"},
		{"a batch with a tail", message{"text/plain", `[{"callbacks":1}] x`}, refusal.InvalidUpload, "not valid JSON"},
		{"a name in an unknown encoding", parts(textPart("=?utf-7?Q?a?=", "x")), refusal.InvalidUpload, "encoding"},
		{"an encoded part", parts("Content-Transfer-Encoding: base64\r\n" + textPart("a", "e30=")), refusal.UnsupportedType, "Encoding"},
		{"a form in UTF-16", message{formType + "; charset=utf-16", "c\x00a\x00"}, refusal.UnsupportedType, "charset"},
		{"after a semicolon", form("a=1;callbacks=x"), refusal.InvalidUpload, "semicolon"},
		{"a form inside JSON", form(`{"a":"&callbacks[` + strings.Repeat("a", maxNameBytes) + `]=x&"}`), refusal.InvalidUpload, "could be read as one"},
		{"a form under Flask's other name", message{"application/x-url-encoded", "callbacks=x"}, refusal.InvalidUpload, "callbacks"},
	}
}

func TestRefusedFields(t *testing.T) {
	for _, c := range refusedCases() {
		t.Run(c.name, func(t *testing.T) { expect(t, check(stayHere, c.message), c.want, c.mention) })
	}
}

func TestRefusedFieldsInTheQuery(t *testing.T) {
	for query, want := range map[string]refusal.Cause{"target_type=inbody": accepted, "target.kind=s3": refusal.InvalidUpload, "a;callbacks=x": refusal.InvalidUpload} {
		sent := posted(nil, query)
		expect(t, stayHere.Check(sent, nil), want)
		if stayHere.InQuery(sent.URL) != (want != accepted) {
			t.Errorf("InQuery is wrong for %s", query)
		}
	}
}

func TestRefusedValidate(t *testing.T) {
	for name, valid := range map[string]bool{"a": true, "a.b.*": true, "": false, "*": false, "0": false, "a.*.b": false, "a*": false} {
		if err := (Refused{Field: name}).Validate(); (err == nil) != valid {
			t.Errorf("%q: got %v", name, err)
		}
	}
}

func TestPlainNames(t *testing.T) {
	for parameters, want := range map[string]refusal.Cause{
		`filename="Scan 10:30 (a%2Fb)..pdf"`: accepted,
		`filename=".hidden"`:                 accepted,
		`filename=""`:                        accepted,
		`filename="=?utf-8?B?w6k=?="; filename*=utf-8''%C3%A9`: accepted,
		`filename="../a"`:                                        refusal.InvalidUpload,
		`FILENAME="a\\b"`:                                        refusal.InvalidUpload,
		`filename=".."`:                                          refusal.InvalidUpload,
		`filename=.`:                                             refusal.InvalidUpload,
		`filename="C:a"`:                                         refusal.InvalidUpload,
		`filename="Bob's: notes.png"`:                            accepted,
		`filename="a"; filename*=utf-8''%2Fa`:                    refusal.InvalidUpload,
		`filename="/a"; filename*=utf-8''a`:                      refusal.InvalidUpload,
		`filename*=iso-8859-1''%2E%2E`:                           refusal.InvalidUpload,
		`filename*=utf-7''+AC8-a`:                                refusal.InvalidUpload,
		`filename*0="."; filename*1="."`:                         refusal.InvalidUpload,
		`filename="=?utf-8?B?` + b64([]byte("/etc/abc")) + `?="`: refusal.InvalidUpload,
	} {
		t.Run(parameters, func(t *testing.T) {
			m := parts("Content-Disposition: form-data; name=file; " + parameters + "\r\n\r\nx")
			expect(t, check(Rules{PlainNames: true}, m), want)
			expect(t, check(Rules{MaxSize: 9}, m), accepted)
		})
	}
}

// FuzzAgainstABackend lets the standard library's parsers play the backend. In
// a request that we accept they must find no refused field, and no more files
// than we count.
func FuzzAgainstABackend(f *testing.F) {
	for _, c := range refusedCases() {
		f.Add(c.contentType, c.body)
	}
	for _, c := range countCases(f) {
		f.Add(c.contentType, c.body)
	}
	f.Fuzz(func(t *testing.T, contentType, body string) {
		m := message{contentType, body}
		files, rejected := documents(posted(m.header(), ""), []byte(body))
		if found := backendFiles(body); rejected == nil && contentType == multipartType && files < found {
			t.Fatalf("counted %d of the %d files in %q", files, found, body)
		}
		if check(stayHere, m) != nil {
			return
		}
		var decoded struct{ Target struct{ Kind string } }
		_ = json.Unmarshal([]byte(body), &decoded) // a body that is not JSON gives no kind
		fields, _ := backendFields(contentType, body)
		if kind := decoded.Target.Kind; kind == "s3" || fields.Get("target_type") == "s3" {
			t.Fatalf("%q was accepted", body)
		}
	})
}

func backendFiles(body string) (files int) {
	r := multipart.NewReader(bytes.NewReader([]byte(body)), "frontier")
	for {
		part, err := r.NextRawPart()
		if err != nil {
			return files
		}
		if n, err := io.Copy(io.Discard, part); err == nil && n > 0 && part.FileName() != "" {
			files++
		}
	}
}
