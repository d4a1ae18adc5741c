package rawjson

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzATextIsUnicodeUnlessDecodingReplacesPartOfIt(f *testing.F) {
	for _, seed := range []string{
		"Müller 😀", "M\xfcller", `\u00fc\n`, `\ud83d\ude00`, `\uD83D\uDE00`, `\ud83d`, `\ude00`, `\ude00\ud83d`,
		`\ud83d\ud83d\ude00`, `\ud83d\ude00\ude00`, `\ud83d\u0041`, `\\ud83d`, `\\\ud83d`, `\ud83d\\ude00`, `\ud7ff\ue000`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, inner string) {
		text := []byte(`"` + inner + `"`)
		got := IsUnicode(text)
		var decoded string
		meant := strings.Contains(inner, "\uFFFD") || strings.Contains(strings.ToLower(inner), `\ufffd`)
		if meant || json.Unmarshal(text, &decoded) != nil {
			return
		}
		if want := !strings.ContainsRune(decoded, utf8.RuneError); got != want {
			t.Errorf("%q: got %t, and it decodes to %q", text, got, decoded)
		}
	})
}
