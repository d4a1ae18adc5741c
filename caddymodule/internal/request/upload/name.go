package upload

import (
	"regexp"
	"strings"
)

// fieldName is a name that a rule looks for, in JSON and in forms.
type fieldName struct {
	written  string
	dotted   string
	segments []string
}

func newFieldName(written string) fieldName {
	name := strings.TrimSuffix(dotted(written), ".")
	return fieldName{written: written, dotted: name, segments: strings.Split(name, ".")}
}

var brackets = strings.NewReplacer("[", ".", "]", "")

// dotted gives the two ways in which forms spell nesting one spelling:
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

var printableName = regexp.MustCompile(`^[\pL\pN_.$\[\] -]{1,64}$`)

// describe is the subject of a sentence about a field. A name is the client's
// text and could be a piece of a document, so only a plausible one is repeated.
func describe(name string) string {
	if !printableName.MatchString(name) {
		return "A field"
	}
	return `Field "` + name + `"`
}
