// Package rawjson reads JSON text where it lies, so that a body of any size can
// be looked into without a copy.
//
// The libraries do not fit. encoding/json and gjson's iterators copy each string
// that has an escape, which for a page of OCR text is the whole body, and
// neither validates the numbers that only Python writes.
package rawjson

import (
	"iter"
	"strings"
	"unsafe"

	"github.com/tidwall/gjson"
)

// Value is the text of one valid JSON value, with no space around it.
type Value string

// Missing is the result of looking for a value that is not there.
const Missing Value = ""

// View returns b as a string without copying it. The string, and every Value
// parsed from it, is valid only as long as b is.
func View(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// Bytes returns the value's text without copying it. It must not be changed.
func (v Value) Bytes() []byte { return unsafe.Slice(unsafe.StringData(string(v)), len(v)) }

// IsObject reports whether v is an object.
func (v Value) IsObject() bool { return v != Missing && v[0] == '{' }

// IsArray reports whether v is an array.
func (v Value) IsArray() bool { return v != Missing && v[0] == '[' }

// IsString reports whether v is a string.
func (v Value) IsString() bool { return v != Missing && v[0] == '"' }

// Text returns the content of a string. It copies one that has an escape.
func (v Value) Text() string { return gjson.Parse(string(v)).Str }

// Equals reports whether v is a string whose content is s. It copies no long string.
func (v Value) Equals(s string) bool {
	return len(v) <= len(`""`)+LongestEscape*len(s) && v.IsString() && v.Text() == s
}

// LongestEscape is the most bytes of JSON that stand for one byte of a string.
const LongestEscape = len(`\u0000`)

// Children yields an object's keys and values, or an array's elements with
// Missing for a key.
func (v Value) Children() iter.Seq2[Value, Value] {
	return func(yield func(key, value Value) bool) {
		c := Cursor{Text: string(v)}
		for key := range c.Enter() {
			value := c.Take()
			if !yield(key, value) {
				return
			}
		}
	}
}

// Cursor moves through valid JSON text in one pass, however deeply it nests.
// It stands before a value, which the caller either takes whole or enters.
type Cursor struct {
	Text string
	// At is the offset of the next byte to read.
	At int
}

// AtContainer reports whether the next value is an array or an object.
func (c *Cursor) AtContainer() bool { return c.Text[c.At] == '{' || c.Text[c.At] == '[' }

// Take returns the next value and moves past it.
func (c *Cursor) Take() Value {
	start := c.At
	switch {
	case c.Text[start] == '"':
		c.At = stringEnd(c.Text, start)
	case c.AtContainer():
		c.At, _ = containerEnd(c.Text, start, len(c.Text))
	default:
		for c.At < len(c.Text) && !isSeparator(c.Text[c.At]) && !isCloser(c.Text[c.At]) {
			c.At++
		}
	}
	return Value(c.Text[start:c.At])
}

// Enter moves into the next value, an array or an object, and stops before each
// child, which the caller must take or enter. It yields the child's key, or
// Missing in an array, and the offset at which the child starts with its key.
func (c *Cursor) Enter() iter.Seq2[Value, int] {
	return func(yield func(key Value, start int) bool) {
		isObject := c.Text[c.At] == '{'
		c.At++
		for c.skipSeparators(); !isCloser(c.Text[c.At]); c.skipSeparators() {
			key, start := Missing, c.At
			if isObject {
				key = c.Take()
				c.skipSeparators()
			}
			if !yield(key, start) {
				return
			}
		}
		c.At++
	}
}

func (c *Cursor) skipSeparators() {
	for isSeparator(c.Text[c.At]) {
		c.At++
	}
}

func isSeparator(b byte) bool { return b <= ' ' || b == ',' || b == ':' }
func isCloser(b byte) bool    { return b == '}' || b == ']' }

// stringEnd returns the offset just past the string that opens at s[open], or
// len(s) if it never closes.
func stringEnd(s string, open int) int {
	for i := open + 1; ; i++ {
		next := strings.IndexByte(s[i:], '"')
		if next < 0 {
			return len(s)
		}
		i += next
		backslashes := 0
		for s[i-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return i + 1
		}
	}
}

// containerEnd returns the offset just past the first array or object from
// s[start] on, or false if it nests deeper than maxDepth. s need not be valid.
func containerEnd(s string, start, maxDepth int) (end int, withinDepth bool) {
	depth := 0
	for i := start; i < len(s); i++ {
		switch s[i] {
		case '"':
			i = stringEnd(s, i) - 1
		case '{', '[':
			depth++
			if depth > maxDepth {
				return i, false
			}
		case '}', ']':
			depth--
			if depth <= 0 {
				return i + 1, true
			}
		}
	}
	return len(s), true
}
