package route

import (
	"path"
	"strings"
)

// unmask undoes one round of the escapes that hide a dot segment or another escape.
var unmask = strings.NewReplacer("%2e", ".", "%3b", ";", "%25", "%")

// PlainPath reports whether every server reads a request's path the same way: it
// has no dot segment, no doubled slash, and no slash in disguise. escaped is the path as it was sent.
func PlainPath(escaped string) bool {
	if !strings.ContainsAny(escaped, `%\;`) && !strings.Contains(escaped, "/.") {
		return !strings.Contains(escaped, "//")
	}
	escaped = unmask.Replace(strings.ToLower(escaped))
	for _, disguise := range []string{"//", `\`, "%2f", "%5c", "%2e", "%00"} {
		if strings.Contains(escaped, disguise) {
			return false
		}
	}
	for segment := range strings.SplitSeq(escaped, "/") {
		if name, _, _ := strings.Cut(segment, ";"); name == "." || name == ".." {
			return false
		}
	}
	return true
}

// LoosePath is a decoded path as a lenient server routes it: cleaned, with no
// trailing slash and no ;parameters.
func LoosePath(decoded string) string {
	if strings.Contains(decoded, ";") {
		segments := strings.Split(decoded, "/")
		for i := range segments {
			segments[i], _, _ = strings.Cut(segments[i], ";")
		}
		decoded = strings.Join(segments, "/")
	}
	return path.Clean(decoded)
}
