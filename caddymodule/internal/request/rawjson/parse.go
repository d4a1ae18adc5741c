package rawjson

import (
	"strings"

	"github.com/tidwall/gjson"
)

// Syntax says how far a text is JSON.
type Syntax uint8

const (
	// Malformed is text that is not JSON.
	Malformed Syntax = iota
	// TooDeep is text that opens more arrays and objects at once than is allowed.
	TooDeep
	// NonFinite is JSON but for NaN, Infinity or -Infinity, which Python writes and reads.
	NonFinite
	// Standard is JSON as RFC 8259 defines it.
	Standard
)

// Parse checks text, which may start with a byte order mark, and returns the
// value in it. The value is Missing if the text is Malformed or TooDeep.
func Parse(text string, maxDepth int) (Value, Syntax) {
	text = strings.Trim(strings.TrimPrefix(text, "\uFEFF"), space)
	// The depth comes first, because both validators recurse. Counting brackets
	// is much faster than following them, and settles it for most texts.
	if strings.Count(text, "{")+strings.Count(text, "[") > maxDepth {
		if _, withinDepth := containerEnd(text, 0, maxDepth); !withinDepth {
			return Missing, TooDeep
		}
	}
	if gjson.Valid(text) {
		return Value(text), Standard
	}
	if c := (Cursor{Text: text}); c.acceptValue() && c.At == len(text) {
		return Value(text), NonFinite
	}
	return Missing, Malformed
}

const space = " \t\r\n"

// acceptValue moves past a value in unchecked text, and reports whether it is
// valid when the non-finite numbers are allowed.
func (c *Cursor) acceptValue() bool {
	switch {
	case c.accept('['):
		return c.acceptItems(']', c.acceptValue)
	case c.accept('{'):
		return c.acceptItems('}', c.acceptMember)
	case c.At == len(c.Text):
		return false
	}
	scalar := string(c.Take())
	return scalar == "NaN" || scalar == "Infinity" || scalar == "-Infinity" || gjson.Valid(scalar)
}

func (c *Cursor) acceptMember() bool {
	c.skipSpace()
	return Value(c.Text[c.At:]).IsString() && c.acceptValue() && c.accept(':') && c.acceptValue()
}

// acceptItems moves past a list of items with commas between them, and its closer.
func (c *Cursor) acceptItems(closer byte, acceptItem func() bool) bool {
	if c.accept(closer) {
		return true
	}
	for acceptItem() {
		if !c.accept(',') {
			return c.accept(closer)
		}
	}
	return false
}

// accept moves past white space, and then past b if that is the next byte.
func (c *Cursor) accept(b byte) bool {
	c.skipSpace()
	if c.At == len(c.Text) || c.Text[c.At] != b {
		return false
	}
	c.At++
	return true
}

func (c *Cursor) skipSpace() { c.At = len(c.Text) - len(strings.TrimLeft(c.Text[c.At:], space)) }
