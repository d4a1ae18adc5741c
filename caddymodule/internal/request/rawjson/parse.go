package rawjson

import (
	"bufio"
	"io"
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
func Parse(text string, maxDepth int) (Value, Syntax) { return parse(text, maxDepth, "NaN") }

// ParseRespelled is Parse for what gjson has made of the output of [Respell].
func ParseRespelled(text string, maxDepth int) (Value, Syntax) { return parse(text, maxDepth, "nan") }

// Respell writes v with its non-finite numbers spelled so that gjson, which would
// lose its place at them, can pass over them. It takes nan for a value that
// matches no comparison, and 1e999999 for an infinity.
func Respell(w io.Writer, v Value) error {
	out := bufio.NewWriterSize(w, 64<<10) // it keeps its first error for Flush
	for rest := string(v); rest != ""; {
		end := strings.IndexAny(rest, `"NI`)
		var piece string
		switch {
		case end < 0:
			piece = rest
		case end > 0:
			piece = rest[:end]
		case rest[0] == '"':
			piece = rest[:stringEnd(rest, 0)]
		case rest[0] == 'N':
			piece = "nan"
		default:
			piece = "1e999999" // as long as Infinity
		}
		_, _ = out.WriteString(piece)
		rest = rest[len(piece):]
	}
	return out.Flush()
}

func parse(text string, maxDepth int, nan string) (Value, Syntax) {
	text = strings.TrimPrefix(text, "\uFEFF")
	// The depth comes first, because both validators recurse. Counting brackets
	// is much faster than following them, and settles it for most texts.
	if strings.Count(text, "{")+strings.Count(text, "[") > maxDepth {
		if _, withinDepth := containerEnd(text, 0, maxDepth); !withinDepth {
			return Missing, TooDeep
		}
	}
	if gjson.Valid(text) {
		return Value(strings.TrimSpace(text)), Standard
	}
	c := validator{Cursor{Text: text}, nan}
	valid := c.acceptValue()
	c.skipSpace()
	if valid && c.At == len(text) {
		return Value(strings.TrimSpace(text)), NonFinite
	}
	return Missing, Malformed
}

const space = " \t\r\n"

// validator checks JSON in which the non-finite numbers are allowed. Each of its
// accept methods moves past one thing, and reports whether it was there and valid.
type validator struct {
	Cursor
	nan string // how NaN is spelled
}

func (c *validator) acceptValue() bool {
	switch {
	case c.accept('['):
		return c.acceptItems(']', c.acceptValue)
	case c.accept('{'):
		return c.acceptItems('}', c.acceptMember)
	case c.At == len(c.Text):
		return false
	}
	scalar := string(c.Take())
	return scalar == c.nan || scalar == "Infinity" || scalar == "-Infinity" || gjson.Valid(scalar)
}

func (c *validator) acceptMember() bool {
	c.skipSpace()
	return Value(c.Text[c.At:]).IsString() && c.acceptValue() && c.accept(':') && c.acceptValue()
}

// acceptItems moves past a list of items with commas between them, and its closer.
func (c *validator) acceptItems(closer byte, acceptItem func() bool) bool {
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
func (c *validator) accept(b byte) bool {
	c.skipSpace()
	if c.At == len(c.Text) || c.Text[c.At] != b {
		return false
	}
	c.At++
	return true
}

func (c *validator) skipSpace() { c.At = len(c.Text) - len(strings.TrimLeft(c.Text[c.At:], space)) }
