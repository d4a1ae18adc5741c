package upload

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/rawjson"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
)

var byteOrderMark = []byte("\xef\xbb\xbf")

// parseJSON returns the value in doc, which must be standard JSON. subject
// starts the sentence of a refusal.
func parseJSON(subject string, doc []byte) (rawjson.Value, *refusal.Refusal) {
	value, syntax := rawjson.Parse(rawjson.View(doc), MaxDepth)
	switch syntax {
	case rawjson.Standard:
		return value, nil
	case rawjson.TooDeep:
		return rawjson.Missing, tooDeep(subject)
	}
	return rawjson.Missing, refusal.New(refusal.InvalidUpload, "%s is not valid JSON in UTF-8.", subject)
}

func tooDeep(subject string) *refusal.Refusal {
	return refusal.New(refusal.InvalidUpload, "%s is nested more than %d levels deep, which is the limit.", subject, MaxDepth)
}

// embeddedJSON returns the array or object that a string holds as JSON text, or
// Missing if it holds something else. It refuses text that is beyond our limits.
// layers is the number of strings that this one lies inside.
func embeddedJSON(subject string, t text, layers int) (rawjson.Value, *refusal.Refusal) {
	if !t.opensContainer() {
		return rawjson.Missing, nil
	}
	doc := rawjson.View(t.raw)
	if t.escapes != noEscapes {
		if len(doc) > maxEscapedJSON {
			return rawjson.Missing, refusal.New(refusal.TooLarge, "%s is %d bytes of escaped JSON text; the limit is %d bytes. Send a JSON or multipart body instead.", subject, len(doc), maxEscapedJSON)
		}
		doc = t.String()
	}
	value, syntax := rawjson.Parse(doc, MaxDepth)
	switch {
	case syntax == rawjson.TooDeep:
		return rawjson.Missing, tooDeep(subject)
	case value != rawjson.Missing && layers >= maxJSONLayers:
		return rawjson.Missing, refusal.New(refusal.InvalidUpload, "%s has JSON text inside JSON text more than %d times over, which is the limit.", subject, maxJSONLayers)
	}
	return value, nil
}

// skipLeader drops the byte order mark and white space that may come before a document.
func skipLeader(doc []byte) []byte {
	return bytes.TrimLeft(bytes.TrimPrefix(doc, byteOrderMark), " \t\r\n")
}

// textOf returns the content of a JSON string, still escaped.
func textOf(str rawjson.Value) text { return text{str[1 : len(str)-1].Bytes(), jsonEscapes} }

// shortKey returns a member's name, cut short if it is longer than any name that
// a rule could look for. It returns "" for Missing.
func shortKey(key rawjson.Value) string {
	if len(key) <= maxNameBytes {
		return key.Text()
	}
	return (key[:maxNameBytes] + `"`).Text()
}

// jsonStep leads to a member by its key or, if that is Missing, to an element by its index.
type jsonStep struct {
	key   rawjson.Value
	index int
}

// is reports whether the step leads to the named member. It ignores case, as the
// JSON decoders of Go and .NET do.
func (s jsonStep) is(name string) bool {
	return len(s.key) > len(name) && len(s.key) <= len(`""`)+rawjson.LongestEscape*len(name) && strings.EqualFold(s.key.Text(), name)
}

// jsonPath leads from the top of a document to one of its values.
type jsonPath []jsonStep

// String spells a path as ".pages[2].image", with long names cut short.
func (p jsonPath) String() string {
	var b strings.Builder
	for _, step := range p {
		if step.key == rawjson.Missing {
			b.WriteString("[" + strconv.Itoa(step.index) + "]")
		} else {
			b.WriteString("." + shortKey(step.key))
		}
	}
	return b.String()
}

// jsonValue is a value of any kind, and its place in a document.
type jsonValue struct {
	rawjson.Value
	path       jsonPath // valid only during the visit
	items      int      // the number of children of an array or object
	start, end int      // its offsets in the document, with its key if it is a member
}

// empty reports whether the value is null, "", [] or {}.
func (v jsonValue) empty() bool {
	return v.Value == "null" || v.Value == `""` || (v.IsArray() || v.IsObject()) && v.items == 0
}

// eachValue visits every value of a valid document, each after those inside it,
// until one is refused.
func eachValue(doc string, visit func(jsonValue) *refusal.Refusal) *refusal.Refusal {
	cursor := &rawjson.Cursor{Text: doc, At: len(doc) - len(strings.TrimLeft(doc, "\uFEFF \t\r\n"))}
	return visitValue(cursor, jsonValue{path: make(jsonPath, 0, MaxDepth), start: cursor.At}, visit)
}

// visitValue completes v, whose path and start are set, from the cursor's next value.
func visitValue(cursor *rawjson.Cursor, v jsonValue, visit func(jsonValue) *refusal.Refusal) *refusal.Refusal {
	opening := cursor.At
	if cursor.AtContainer() {
		for key, start := range cursor.Enter() {
			child := jsonValue{path: append(v.path, jsonStep{key, v.items}), start: start}
			if rejected := visitValue(cursor, child, visit); rejected != nil {
				return rejected
			}
			v.items++
		}
	} else {
		cursor.Take()
	}
	v.Value, v.end = rawjson.Value(cursor.Text[opening:cursor.At]), cursor.At
	return visit(v)
}
