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
	c := validator{Cursor: Cursor{Text: text}, nan: nan}
	c.skipSpace()
	c.passValue()
	if !c.malformed && c.At == len(text) {
		return Value(strings.TrimSpace(text)), NonFinite
	}
	return Missing, Malformed
}

const space = " \t\r\n"

// validator checks JSON in which the non-finite numbers are allowed. Each of its pass methods moves
// past one thing and the white space after it, and sets malformed if that is not there or not valid.
type validator struct {
	Cursor
	nan       string // how NaN is spelled
	malformed bool
}

func (c *validator) passValue() {
	switch {
	case c.malformed || c.At == len(c.Text):
		c.malformed = true
	case c.isAt('['):
		c.passItems('[', ']', c.passValue)
	case c.isAt('{'):
		c.passItems('{', '}', c.passMember)
	default:
		scalar := string(c.Take())
		c.malformed = scalar != c.nan && scalar != "Infinity" && scalar != "-Infinity" && !gjson.Valid(scalar)
		c.skipSpace()
	}
}

func (c *validator) passMember() {
	c.malformed = c.malformed || !c.isAt('"')
	c.passValue()
	c.pass(':')
	c.passValue()
}

// passItems moves past a list of items with commas between them.
func (c *validator) passItems(opener, closer byte, passItem func()) {
	c.pass(opener)
	if !c.isAt(closer) {
		passItem()
	}
	for !c.malformed && c.isAt(',') {
		c.pass(',')
		passItem()
	}
	c.pass(closer)
}

func (c *validator) pass(b byte) {
	if !c.isAt(b) {
		c.malformed = true
		return
	}
	c.At++
	c.skipSpace()
}

func (c *validator) isAt(b byte) bool { return c.At < len(c.Text) && c.Text[c.At] == b }

func (c *validator) skipSpace() { c.At = len(c.Text) - len(strings.TrimLeft(c.Text[c.At:], space)) }
