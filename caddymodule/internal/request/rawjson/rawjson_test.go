package rawjson

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const testDepth = 3

var syntaxCases = map[string]Syntax{
	"\uFEFF {\"a\": [1, \"]]]]\\\"[[[[\"]}\n": Standard,
	`[[[]], [[]]]`:                          Standard,
	`"NaN"`:                                 Standard,
	`NaN`:                                   NonFinite,
	`{"a": [NaN, Infinity, -Infinity, {}]}`: NonFinite,
	`[[[[]]]]`:                              TooDeep,
	`[NaN, [[[`:                             TooDeep,
	``:                                      Malformed,
	`[NaN,,1]`:                              Malformed,
	`[NaN, "a]`:                             Malformed,
	`{"a" NaN}`:                             Malformed,
	`{"a": NaN,}`:                           Malformed,
	`[NaN] []`:                              Malformed,
	"[NaN,\v1]":                             Malformed,
}

func TestParse(t *testing.T) {
	for text, want := range syntaxCases {
		if value, got := Parse(text, testDepth); got != want || (value == Missing) != (want == Malformed || want == TooDeep) {
			t.Errorf("Parse(%q) = %q, %d; want %d", text, value, got, want)
		}
	}
}

func TestChildren(t *testing.T) {
	var got []Value
	for key, value := range Value(`{ "a\"" : [1, "]"] ,"b":NaN,"":{} }`).Children() {
		got = append(got, key, value)
	}
	if want := []Value{`"a\""`, `[1, "]"]`, `"b"`, `NaN`, `""`, `{}`}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

var stringOrNonFinite = regexp.MustCompile(`(?s)"(?:[^"\\]|\\.)*"|NaN|-?Infinity`)

// FuzzParse compares with encoding/json, which is given null for each non-finite number.
func FuzzParse(f *testing.F) {
	for text := range syntaxCases {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, got := Parse(text, 1000)
		text = strings.TrimPrefix(text, "\uFEFF")
		finite := stringOrNonFinite.ReplaceAllStringFunc(text, func(token string) string {
			if token[0] == '"' {
				return token
			}
			return "null"
		})
		if got != TooDeep && ((got == Standard) != json.Valid([]byte(text)) || (got != Malformed) != json.Valid([]byte(finite))) {
			t.Fatalf("Parse(%q) = %d", text, got)
		}
	})
}
