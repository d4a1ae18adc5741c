package upload

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

var byteOrderMark = []byte("\xef\xbb\xbf")

// validateJSON bounds the nesting first, because gjson's validator recurses.
func validateJSON(subject string, doc []byte) *Refusal {
	depth := 0
	for i := 0; i < len(doc); i++ {
		switch doc[i] {
		case '"':
			i = stringEnd(doc, i) - 1
		case '{', '[':
			if depth++; depth > MaxDepth {
				return refuse(Invalid, "%s is nested more than %d levels deep, which is the limit.", subject, MaxDepth)
			}
		case '}', ']':
			depth--
		}
	}
	if !gjson.ValidBytes(bytes.TrimPrefix(doc, byteOrderMark)) {
		return refuse(Invalid, "%s is not valid JSON in UTF-8.", subject)
	}
	return nil
}

// stringEnd is the offset just past the string that opens at doc[start].
func stringEnd(doc []byte, start int) int {
	for i := start + 1; ; {
		n := bytes.IndexByte(doc[i:], '"')
		if n < 0 {
			return len(doc)
		}
		backslashes := 0
		for doc[i+n-1-backslashes] == '\\' {
			backslashes++
		}
		if i += n + 1; backslashes%2 == 0 {
			return i
		}
	}
}

// firstByte is the byte that tells what kind of value a document is, or 0.
func firstByte(doc []byte) byte {
	doc = bytes.TrimLeft(bytes.TrimPrefix(doc, byteOrderMark), " \t\r\n")
	if len(doc) == 0 {
		return 0
	}
	return doc[0]
}

// jsonStep is a member's name, as written between its quotes, or an array index.
type jsonStep struct {
	key   []byte
	index int
}

// is ignores case, as the JSON decoders of Go and .NET do.
func (s jsonStep) is(name string) bool {
	const longestEscape = len(`\u0000`)
	if len(s.key) < len(name) || len(s.key) > longestEscape*len(name) {
		return false
	}
	if bytes.IndexByte(s.key, '\\') < 0 {
		return strings.EqualFold(string(s.key), name)
	}
	return strings.EqualFold(text{s.key, jsonEscapes}.String(), name)
}

type jsonPath []jsonStep

// String spells a path as "pages[2].image", with long names cut short.
func (p jsonPath) String() string {
	var b strings.Builder
	for _, step := range p {
		if step.key == nil {
			b.WriteString("[" + strconv.Itoa(step.index) + "]")
		} else {
			b.WriteString("." + text{step.key[:min(len(step.key), 400)], jsonEscapes}.String())
		}
	}
	return b.String()
}

// jsonValue is a value of any kind, in place in its document.
type jsonValue struct {
	path       jsonPath // valid only during the visit
	raw        []byte
	items      int // of an array or object
	start, end int // its place in the document, with a member's name
}

func (v jsonValue) text() (text, bool) {
	if v.raw[0] != '"' {
		return text{}, false
	}
	return text{v.raw[1 : len(v.raw)-1], jsonEscapes}, true
}

// empty reports whether the value is null, "", [] or {}.
func (v jsonValue) empty() bool {
	switch v.raw[0] {
	case '"':
		return len(v.raw) == 2
	case '[', '{':
		return v.items == 0
	}
	return v.raw[0] == 'n'
}

// eachValue visits every value of a valid document, each after those inside it,
// in one pass. gjson's iterators cannot serve: they copy each string that has an
// escape, and scan a value once for every level above it.
func eachValue(doc []byte, visit func(jsonValue) *Refusal) *Refusal {
	w := walker{doc: doc, visit: visit, at: len(doc) - len(bytes.TrimPrefix(doc, byteOrderMark))}
	w.skipPunctuation()
	return w.value(w.at)
}

type walker struct {
	doc   []byte
	at    int
	path  jsonPath
	visit func(jsonValue) *Refusal
}

func (w *walker) skipPunctuation() {
	for c := w.doc[w.at]; c <= ' ' || c == ',' || c == ':'; c = w.doc[w.at] {
		w.at++
	}
}

func (w *walker) value(memberStart int) *Refusal {
	start, items := w.at, 0
	switch opening := w.doc[start]; opening {
	case '"':
		w.at = stringEnd(w.doc, start)
	case '{', '[':
		w.at++
		for w.skipPunctuation(); w.doc[w.at] != '}' && w.doc[w.at] != ']'; w.skipPunctuation() {
			itemStart, step := w.at, jsonStep{index: items}
			if opening == '{' {
				w.at = stringEnd(w.doc, itemStart)
				step.key = w.doc[itemStart+1 : w.at-1]
				w.skipPunctuation()
			}
			w.path = append(w.path, step)
			if refusal := w.value(itemStart); refusal != nil {
				return refusal
			}
			w.path = w.path[:len(w.path)-1]
			items++
		}
		w.at++
	default:
		for w.at < len(w.doc) && w.doc[w.at] > ' ' && w.doc[w.at] != ',' && w.doc[w.at] != '}' && w.doc[w.at] != ']' {
			w.at++
		}
	}
	return w.visit(jsonValue{path: w.path, raw: w.doc[start:w.at], items: items, start: memberStart, end: w.at})
}
