package upload

import (
	"regexp"
	"strings"
	"unicode"
)

// fieldName is a name that a rule looks for, in JSON and in forms.
type fieldName struct {
	written  string   // as the operator wrote it
	dotted   string   // with dots in place of brackets
	segments []string // dotted, split at its dots
}

func newFieldName(written string) fieldName {
	name := strings.TrimSuffix(dotted(written), ".")
	return fieldName{written: written, dotted: name, segments: strings.Split(name, ".")}
}

var brackets = strings.NewReplacer("[", ".", "]", "")

// dotted rewrites the brackets with which forms spell nesting as dots:
// "a[0][b]" becomes "a.0.b" and "a[]" becomes "a.".
func dotted(name string) string {
	if !strings.ContainsAny(name, "[]") {
		return name
	}
	return brackets.Replace(name)
}

// is reports whether another rule means the same field.
func (n fieldName) is(written string) bool {
	return strings.EqualFold(n.dotted, newFieldName(written).dotted)
}

// inForm reports whether a form field is n or lies inside it. The subscript is
// what follows n, in dotted spelling.
func (n fieldName) inForm(field string) (subscript string, ok bool) {
	field = dotted(strings.TrimSpace(field))
	if len(field) < len(n.dotted) || !strings.EqualFold(field[:len(n.dotted)], n.dotted) {
		return "", false
	}
	subscript = field[len(n.dotted):]
	return subscript, subscript == "" || subscript[0] == '.'
}

// inJSON reports whether the path leads to n.
func (n fieldName) inJSON(path jsonPath) bool {
	if len(path) == 1 {
		return path[0].is(n.dotted)
	}
	if len(path) != len(n.segments) {
		return false
	}
	for i, step := range path {
		if !step.is(n.segments[i]) {
			return false
		}
	}
	return true
}

// wordsOf splits a name at dots and brackets, and reduces each piece to its
// letters and digits in lower case, so that all the spellings which backends take
// for one name give the same words. Indexes are left out: "Sources[0][file_kind]"
// gives "sources" and "filekind".
func wordsOf(name string) []string {
	var words []string
	for piece := range strings.FieldsFuncSeq(name, func(c rune) bool { return c == '.' || c == '[' || c == ']' }) {
		if strings.ContainsFunc(piece, unicode.IsLetter) {
			words = append(words, strings.Map(foldRune, piece))
		}
	}
	return words
}

// foldRune gives a letter or digit one case, and drops any other character. The
// detour through upper case joins such pairs as the dotless ı and i.
func foldRune(c rune) rune {
	if !unicode.IsLetter(c) && !unicode.IsDigit(c) {
		return -1
	}
	return unicode.ToLower(unicode.ToUpper(c))
}

// saysBase64 reports whether a name, in lower case, says that its value is base64.
func saysBase64(name string) bool {
	return strings.Contains(name, "base64") || strings.Contains(name, "b64")
}

var printableName = regexp.MustCompile(`^[\pL\pN_.$\[\] -]{1,64}$`)

// describe returns the subject of a sentence about a field. The client chose the
// name, which could be a piece of a document, so only a plausible one is repeated.
func describe(name string) string {
	if !printableName.MatchString(name) {
		return "A field"
	}
	return `Field "` + name + `"`
}
