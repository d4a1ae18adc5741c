package rawjson

import (
	"regexp"
	"unicode/utf8"
)

// escapes matches a UTF-16 surrogate pair, or half of one as its only group, or the start of any other escape.
var escapes = regexp.MustCompile(`\\(?:u[dD][89abAB]..\\u[dD][c-fC-F]..|(u[dD][89a-fA-F]..)|.)`)

// IsUnicode reports whether JSON text is UTF-8, and escapes no half of a surrogate pair. encoding/json
// silently turns either fault into U+FFFD, so that two different names would be read as one.
func IsUnicode(text []byte) bool {
	for _, match := range escapes.FindAllSubmatch(text, -1) {
		if match[1] != nil {
			return false
		}
	}
	return utf8.Valid(text)
}
