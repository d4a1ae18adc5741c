package directory

import (
	"net/url"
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
	unescaped, _ := url.PathUnescape(text)
	return strings.Contains(text, key) || strings.Contains(unescaped, key)
}
