package directory

import (
	"net/url"
	"regexp"
	"strings"
)

// distinctiveKey is the length from which a key does not turn up in other text by chance.
const distinctiveKey = 8

// AppearsIn reports whether a header's value, or a part of a URL, gives the key away.
func (s Secret) AppearsIn(text string) bool {
	key := string(s)
	if len(key) < distinctiveKey {
		return key != "" && (text == key || strings.HasSuffix(text, "="+key))
	}
	return strings.Contains(text, key) || strings.Contains(text, "%") && strings.Contains(unescapeEach(text), key)
}

var percentEscape = regexp.MustCompile(`%[[:xdigit:]]{2}`)

// unescapeEach is url.PathUnescape for a text that may also have a stray %, at which that would give up.
func unescapeEach(text string) string {
	return percentEscape.ReplaceAllStringFunc(text, func(escape string) string {
		unescaped, _ := url.PathUnescape(escape) // it is well formed
		return unescaped
	})
}
