package verdict

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/rawjson"
)

var stringOrNonFinite = regexp.MustCompile(`(?s)"(?:[^"\\]|\\.)*"|NaN|-?Infinity`)

// finite puts null, which no neighbouring character can extend, in place of the
// numbers that encoding/json does not know.
func finite(body string) string {
	return stringOrNonFinite.ReplaceAllStringFunc(body, func(token string) string {
		if token[0] == '"' {
			return token
		}
		return "null"
	})
}

// judgeWithEncodingJSON is the default rule as a client would write it.
func judgeWithEncodingJSON(body string) Verdict {
	text := []byte(finite(strings.TrimPrefix(body, "\uFEFF")))
	switch {
	case body == "":
		return Verdict{Outcome: Failure}
	case !json.Valid(text) || depth(text) > MaxDepth:
		return Verdict{Outcome: Unreadable}
	}
	var members map[string]json.RawMessage
	_ = json.Unmarshal(text, &members) // anything but an object has no members
	if string(members["success"]) == "true" {
		return Verdict{Outcome: Success, Cost: 1}
	}
	return Verdict{Outcome: Failure, NoSuccessMember: members["success"] == nil}
}

func depth(valid []byte) int {
	d := json.NewDecoder(bytes.NewReader(valid))
	d.UseNumber()
	for open, deepest := 0, 0; ; deepest = max(deepest, open) {
		switch token, err := d.Token(); {
		case err != nil:
			return deepest
		case token == json.Delim('['), token == json.Delim('{'):
			open++
		case token == json.Delim(']'), token == json.Delim('}'):
			open--
		}
	}
}

// wantSameParts compares every value inside raw with what encoding/json finds there.
func wantSameParts(t *testing.T, raw rawjson.Value) {
	var text string
	var elements []json.RawMessage
	var members map[string]json.RawMessage
	switch {
	case raw.IsString() && json.Unmarshal([]byte(raw), &text) == nil:
		if got := characters(raw); got != utf8.RuneCountInString(text) || raw.Text() != text {
			t.Fatalf("%s has %d characters, %q", raw, got, raw.Text())
		}
	case raw.IsArray() && json.Unmarshal([]byte(raw), &elements) == nil:
		for _, value := range raw.Children() {
			if len(elements) == 0 || string(value) != string(elements[0]) {
				t.Fatalf("%s is not the next element of %s", value, raw)
			}
			elements = elements[1:]
			wantSameParts(t, value)
		}
		if len(elements) > 0 {
			t.Fatalf("elements of %s were skipped", raw)
		}
	case raw.IsObject() && json.Unmarshal([]byte(raw), &members) == nil:
		for name, want := range members {
			if got := member(raw, name); string(got) != string(want) {
				t.Fatalf("member %q of %s = %s", name, raw, got)
			}
			wantSameParts(t, rawjson.Value(want))
		}
	}
}

func FuzzJudge(f *testing.F) {
	for body := range defaultRuleCases {
		f.Add(body)
	}
	f.Add(`["\ud83d\ude00\ud83d\ud83d\ude00\ude00é\\u\ud83dx\ude00", -1.5e3 , {"" : [ ]}]`)
	f.Add(strings.Repeat("[", MaxDepth) + strings.Repeat("]", MaxDepth))
	var rules []*Rule
	for spec, shapes := range sampleRules {
		rules = append(rules, compile(f, spec))
		for shape := range shapes {
			f.Add(strings.ReplaceAll(shape, "TEXT", `"a\"\\"`))
		}
	}
	byDefault := compile(f, Spec{})
	f.Fuzz(func(t *testing.T, body string) {
		a, want := answer(t, body), judgeWithEncodingJSON(body)
		got := judge(t, byDefault, a, plenty)
		if got.Cause = ""; got != want {
			t.Fatalf("got %+v, encoding/json says %+v", got, want)
		}
		if want.Outcome != Unreadable && utf8.ValidString(body) {
			wantSameParts(t, rawjson.Value(strings.TrimSpace(strings.TrimPrefix(body, "\uFEFF"))))
		}
		for _, r := range rules {
			v := judge(t, r, a, plenty)
			if v.Cost < 0 || v.Cost > MaxCost || want.Outcome == Unreadable && v.Outcome != Unreadable {
				t.Fatalf("a rule gives %+v where encoding/json says %+v", v, want)
			}
		}
	})
}

func FuzzCompressed(f *testing.F) {
	for _, name := range codings {
		f.Add(compress(f, name, successBody))
	}
	f.Add(successBody)
	f.Add(`{"success": false}`)
	r := compile(f, Spec{})
	f.Fuzz(func(t *testing.T, body string) {
		want := judge(t, r, answer(t, body), plenty)
		for _, name := range codings {
			got := judge(t, r, answer(t, compress(t, name, body), "Content-Encoding: "+string(name)), plenty)
			if got.Outcome != want.Outcome || got.Cost != want.Cost {
				t.Errorf("%q gives %+v, and in %s %+v", body, want, name, got)
			}
			// judge fails on an error, a missing cause or a buffer left open.
			judge(t, r, answer(t, body, "Content-Encoding: "+string(name)), 1<<16)
		}
	})
}

var readableCodings = regexp.MustCompile(`^((gzip|x-gzip|deflate|zstd|identity)(;q=(1[.\d]*|0\.\d*[1-9]\d*))?(, |$))+$`)

func FuzzAcceptEncodingKeepsOnlyWhatARuleCanRead(f *testing.F) {
	for _, seed := range []string{"", "br, GZIP ; q=0.5, *", "gzip;q=0, gzip", "zstd;q=1.000,deflate;q=0.001;x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, sent string) {
		kept := AcceptEncoding([]string{sent})
		if !readableCodings.MatchString(kept) || AcceptEncoding([]string{kept}) != kept {
			t.Errorf("%q becomes %q", sent, kept)
		}
	})
}

func FuzzAnEscapedNameInAPathLeadsToItsMember(f *testing.F) {
	for _, seed := range []string{"pages", "a.b|c", `a\b`, "é", "0", "@this", "#"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if name == "" || !utf8.ValidString(name) {
			return
		}
		body, _ := json.Marshal(map[string][]map[string]int{name: {{name: 1}, {name: 7, name + "x": 8}}})
		step := gjson.Escape(name)
		found, rest, done := follow(rawjson.Value(body), step+".1."+step)
		if !done {
			found = query(found, rest)
		}
		if found != "7" {
			t.Errorf("%s leads to %q in %s", step, found, body)
		}
	})
}
