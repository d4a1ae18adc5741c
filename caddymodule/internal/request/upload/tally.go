package upload

import (
	"strings"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
)

// source counts the values given for one of the names in [Rules.OneOf].
type source struct {
	name       fieldName
	repeatable bool // it is a list too, so it may be given several times
	whole      int  // values under the name itself
	inParts    bool // values under subscripts, as in image[0]
}

// holdsFile reports whether a string given for the source has to be a file,
// whatever it looks like.
func (s *source) holdsFile(t text) bool {
	name := strings.ToLower(s.name.dotted)
	if saysBase64(name) {
		return true
	}
	var buf [16]byte
	isURL := strings.Contains(string(t.trimLeft().head(buf[:])), "://")
	return len(t.raw) >= longBase64 && !isURL && !strings.Contains(name, "text")
}

// exactlyOne refuses a request that gives no source, or more than one.
func exactlyOne(sources []*source, bodyIsFile bool) *refusal.Refusal {
	var all, given []string
	if bodyIsFile {
		given = append(given, "a file as its body")
	}
	for _, s := range sources {
		all = append(all, s.name.written)
		if s.whole > 1 && !s.repeatable {
			return refusal.New(refusal.InvalidUpload, "%s is given %d times; the limit is once.", describe(s.name.written), s.whole)
		}
		if s.whole > 0 || s.inParts {
			given = append(given, s.name.written)
		}
	}
	switch {
	case len(sources) == 0 || len(given) == 1:
		return nil
	case len(given) == 0:
		return refusal.New(refusal.InvalidUpload, "The request gives none of %s; exactly one is required.", strings.Join(all, ", "))
	}
	return refusal.New(refusal.InvalidUpload, "The request gives %s; exactly one of %s is allowed.", strings.Join(given, " and "), strings.Join(all, ", "))
}

// list counts the items of one of the names in [Rules.MaxItems]. Forms spell a
// list in three ways, which are counted apart and then added.
type list struct {
	name    fieldName
	limit   int
	items   int             // under the name itself, or name[]
	indexes map[string]bool // the 0 of name[0] and name[0][key]
	columns map[string]int  // how often each name[][key] came
}

func newList(name string, limit int) *list {
	return &list{name: newFieldName(name), limit: limit, indexes: map[string]bool{}, columns: map[string]int{}}
}

// add counts a form field that holds the given number of items. subscript is what
// follows the list's name, as inForm returns it.
func (l *list) add(subscript string, items int) {
	index, key, _ := strings.Cut(strings.TrimPrefix(subscript, "."), ".")
	switch {
	case index != "":
		l.indexes[index] = true
	case key != "":
		l.columns[key]++
	default:
		l.items += items
	}
}

// count returns the number of items, in all their spellings.
func (l *list) count() int {
	rows := 0
	for _, n := range l.columns {
		rows = max(rows, n)
	}
	return l.items + len(l.indexes) + rows
}

func (l *list) checkLimit() *refusal.Refusal {
	if n := l.count(); n > l.limit {
		return refusal.New(refusal.InvalidUpload, "%s has %d items; the limit is %d.", describe(l.name.written), n, l.limit)
	}
	return nil
}
