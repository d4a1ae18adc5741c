package gate

import (
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func FuzzTwoIdempotencyKeysShareAValueOnlyIfTheyAreOneKeyOfOneAccount(f *testing.F) {
	for _, seed := range [][2]string{{"a", `"a"`}, {`""`, ""}, {`"a`, "`a`"}, {`"a\"b"`, `a"b`}, {"'a'", "a"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, first, second string) {
		key, quoted := unquote(first)
		other, _ := unquote(second)
		if again, _ := unquote(strconv.Quote(key)); again != key || !quoted && key != first {
			t.Errorf("%q is read as %q, and in quotes as %q", first, key, again)
		}
		if key == "" || other == "" {
			return
		}
		forwarded := func(whose scope, value string) string { return strings.Trim(scopeIdempotencyKey(whose, value), `"`) }
		if (forwarded("acme", first) == forwarded("acme", second)) != (key == other) || forwarded("acme", first) == forwarded("bolt", second) {
			t.Errorf("%q and %q are forwarded as %s and %s", first, second, forwarded("acme", first), forwarded("acme", second))
		}
	})
}

func FuzzTwoFormsShareASecretOnlyIfTheyDifferInTheirBoundary(f *testing.F) {
	f.Add("--@\r\n\r\none\r\n--@--", "--@\r\n\r\none\r\n--@--")
	f.Add("a\n--@b", "ab\n--@")
	f.Add("--@a", "\n--@a")
	f.Fuzz(func(t *testing.T, first, second string) {
		// A form may have a line break before its first boundary, or none.
		normal := func(form string) string {
			if strings.HasPrefix(form, "--@") {
				return "\n" + form
			}
			return form
		}
		both := normal(first) + " " + normal(second)
		if strings.Count(both, "@") != strings.Count(both, "\n--@") || strings.Contains(both, "~") {
			return // a boundary would also be a part of the content
		}
		const url = "http://ocr.example/"
		if same := formSecret(url, "~one~", first) == formSecret(url, "~other~", second); same != (normal(first) == normal(second)) {
			t.Errorf("%q and %q have the same secret: %t", first, second, same)
		}
	})
}

func FuzzAHeaderThatGivesAKeyIsNotForwarded(f *testing.F) {
	for _, seed := range [][2]string{{"Bearer smk_1", ""}, {"bearer   smk_1", "smk_2"}, {"Basic abc", "Token smk_2"}, {"Bearer", " "}} {
		f.Add(seed[0], seed[1])
	}
	var g Gate
	g.KeyHeaders = []KeyHeader{Bearer, {Name: "X-Key"}}
	bearer := regexp.MustCompile(`^(?i:bearer) +(\w+)$`)
	f.Fuzz(func(t *testing.T, authorization, own string) {
		header := http.Header{"Authorization": {"Basic abc", authorization}, "X-Key": {own}}
		key := string(g.keyOf(header))
		g.removeKeyHeaders(header)
		if !strings.HasSuffix(authorization, key) && !strings.HasSuffix(own, key) || g.keyOf(header) != "" {
			t.Errorf("%q and %q give the key %q, and leave %q", authorization, own, key, header)
		}
		if sent := bearer.FindStringSubmatch(authorization); sent != nil && (key != sent[1] || header["Authorization"] != nil) {
			t.Errorf("%q gives the key %q, and leaves %q", authorization, key, header)
		}
	})
}

func FuzzRemovingATokenKeepsTheOthers(f *testing.F) {
	for _, seed := range []string{"close", "keep-alive , X-OURS,upgrade", "x-ours", ","} {
		f.Add(seed)
	}
	tokens := func(value string) (list []string) {
		for token := range strings.SplitSeq(value, ",") {
			if token = strings.TrimSpace(token); token != "" {
				list = append(list, token)
			}
		}
		return list
	}
	f.Fuzz(func(t *testing.T, value string) {
		header := http.Header{"Connection": {value}}
		removeTokens(header, "Connection", "X-Ours")
		want := slices.DeleteFunc(tokens(value), func(token string) bool { return strings.EqualFold(token, "X-Ours") })
		if got := header.Get("Connection"); !slices.Equal(tokens(got), want) {
			t.Errorf("%q becomes %q", value, got)
		}
	})
}
