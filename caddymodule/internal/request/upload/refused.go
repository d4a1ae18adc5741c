package upload

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/rawjson"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
)

// Refused is a field that a request must not give, or only with certain values.
// Null, "", [] and {} count as not given.
type Refused struct {
	// Field is a name, with dots to reach into objects. It passes through arrays,
	// so "sources.kind" is the kind of every source, and through strings that hold
	// JSON text. Case and punctuation are ignored: "target_type" is "targetType" too.
	//
	// A Field that ends in ".*" stands for the names of an object's members, so
	// that Unless lists the members which the object may have.
	Field string `json:"field"`
	// Unless lists the values that are allowed, exactly as they must be sent. A
	// JSON number or boolean is compared by its text.
	Unless []string `json:"unless,omitempty"`
}

const anyMember = ".*"

// Validate returns an error if Field cannot name a field.
func (r Refused) Validate() error {
	if len(wordsOf(r.Field)) == 0 {
		return fmt.Errorf("%q is not the name of a field: it has no letter", r.Field)
	}
	if strings.Contains(strings.TrimSuffix(r.Field, anyMember), "*") {
		return fmt.Errorf("%q may have a * only as its last step, as in options.*", r.Field)
	}
	return nil
}

// refusal is the answer to a request that gives the field.
func (r Refused) refusal() *refusal.Refusal {
	object, isMembers := strings.CutSuffix(r.Field, anyMember)
	if len(r.Unless) == 0 {
		return refusal.New(refusal.InvalidUpload, "Field %q is not allowed here. Leave it out.", object)
	}
	quoted := make([]string, len(r.Unless))
	for i, value := range r.Unless {
		quoted[i] = strconv.Quote(value)
	}
	if isMembers {
		return refusal.New(refusal.InvalidUpload, "Field %q may have no member here but %s.", object, english.WordSeries(quoted, "and"))
	}
	return refusal.New(refusal.InvalidUpload, "Field %q must be %s here, or be left out.", r.Field, english.WordSeries(quoted, "or"))
}

// search looks through a request for one refused field. Its methods take the
// words of the field's name that are still to be found; with none left, they
// are looking at the field's value.
type search struct {
	Refused
	words []string
	// Unless is one of these two, and the other is empty.
	values, members []string
}

func newSearch(r Refused) search {
	if strings.HasSuffix(r.Field, anyMember) {
		return search{Refused: r, words: wordsOf(r.Field), members: r.Unless}
	}
	return search{Refused: r, words: wordsOf(r.Field), values: r.Unless}
}

func (s search) in(req request) *refusal.Refusal {
	if rejected := req.hiddenField(s.refusesPair); rejected != nil || len(req.body) == 0 {
		return rejected
	}
	switch req.layout {
	case rawFile:
		return nil
	case jsonText:
		doc, rejected := req.json()
		if rejected != nil {
			return rejected
		}
		return s.inJSON(&rawjson.Cursor{Text: string(doc)}, s.words, 0)
	}
	return req.eachField(s.inField)
}

func (s search) refusesPair(name string, value text) bool {
	return s.inField(field{name: name, value: value}) != nil
}

// textAfterBracket matches a name such as "a[0]x[b]". Form parsers differ on
// whether the x is a level of nesting.
var textAfterBracket = regexp.MustCompile(`\][^.\[]`)

func (s search) inField(f field) *refusal.Refusal {
	if f.encoded != nil {
		return f.encoded
	}
	words := wordsOf(text{[]byte(f.name), formEscapes}.String()) // some parsers unescape a part's name too
	if len(words) > 0 && words[0] == s.words[0] && textAfterBracket.MatchString(f.name) {
		return s.refusal()
	}
	left, related := follow(s.words, words)
	switch {
	case related && len(words) > len(s.words):
		return s.inMember(f, len(words)-len(s.words))
	case related && len(words) > 0:
		return s.inText(f.value, left, 0)
	}
	if f.attached {
		return nil
	}
	// Many backends take all their options as JSON text, in a field of any name.
	doc, rejected := embeddedJSON(describe(f.name), f.value, 0)
	if doc == rawjson.Missing {
		return rejected
	}
	return s.inJSON(&rawjson.Cursor{Text: string(doc)}, s.words, 1)
}

// inMember judges a form field that lies the given number of levels inside the
// refused one, as "target[url]" lies one level inside "target".
func (s search) inMember(f field, levels int) *refusal.Refusal {
	isNamed := func(member string) bool {
		return strings.HasSuffix(f.name, "."+member) || strings.HasSuffix(f.name, "["+member+"]")
	}
	if levels == 1 && slices.ContainsFunc(s.members, isNamed) || len(s.members) == 0 && len(f.value.raw) == 0 {
		return nil
	}
	return s.refusal()
}

// follow reports whether a name leads towards the wanted field, to it or into
// it, and returns the wanted words that it leaves.
func follow(wanted, name []string) (left []string, related bool) {
	shared := min(len(wanted), len(name))
	return wanted[shared:], slices.Equal(wanted[:shared], name[:shared])
}

// inJSON searches the cursor's next value. layers is the number of strings that
// the JSON text lies inside.
func (s search) inJSON(cursor *rawjson.Cursor, wanted []string, layers int) *refusal.Refusal {
	if !cursor.AtContainer() {
		return s.inScalar(cursor.Take(), wanted, layers)
	}
	for key := range cursor.Enter() {
		if key != rawjson.Missing && len(wanted) == 0 {
			if !slices.ContainsFunc(s.members, key.Equals) {
				return s.refusal()
			}
			cursor.Take()
			continue
		}
		words := wordsOf(shortKey(key))
		left, related := follow(wanted, words)
		switch {
		case !related:
			cursor.Take()
		case len(words) > len(wanted):
			return s.refusal()
		default:
			if rejected := s.inJSON(cursor, left, layers); rejected != nil {
				return rejected
			}
		}
	}
	return nil
}

func (s search) inScalar(value rawjson.Value, wanted []string, layers int) *refusal.Refusal {
	switch {
	case value.IsString():
		return s.inText(textOf(value), wanted, layers)
	case len(wanted) > 0 || value == "null" || slices.Contains(s.values, string(value)):
		return nil
	}
	return s.refusal()
}

func (s search) inText(t text, wanted []string, layers int) *refusal.Refusal {
	if len(t.raw) == 0 || len(wanted) == 0 && slices.ContainsFunc(s.values, t.equals) {
		return nil
	}
	doc, rejected := embeddedJSON(describe(s.Field), t, layers)
	switch {
	case doc != rawjson.Missing:
		return s.inJSON(&rawjson.Cursor{Text: string(doc)}, wanted, layers+1)
	case rejected != nil:
		return rejected
	case len(wanted) == 0:
		return s.refusal()
	case len(wanted) < len(s.words) && t.opensContainer():
		// A parser that allows more than JSON, or detects UTF-16, could find the field.
		return refusal.New(refusal.InvalidUpload, "The text in which field %q would lie is not valid JSON in UTF-8.", s.Field)
	}
	return nil
}
