package upload

import (
	"bytes"
	"encoding/hex"
	"strings"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/rawjson"
)

// escapes is the way in which a text spells special characters.
type escapes uint8

const (
	noEscapes escapes = iota
	jsonEscapes
	formEscapes
)

// text is a string as it lies in the body, still escaped, so that a long one can
// be read without a copy.
type text struct {
	raw     []byte
	escapes escapes
}

// at unescapes the byte at offset i and returns the offset of the next. A JSON
// escape of anything but ASCII reads as 0xff. A broken escape stands for itself.
func (t text) at(i int) (c byte, next int) {
	c, rest := t.raw[i], t.raw[i+1:]
	var code [2]byte
	switch {
	case t.escapes == formEscapes && c == '+':
		return ' ', i + 1
	case t.escapes == formEscapes && c == '%' && len(rest) >= 2:
		if _, err := hex.Decode(code[:], rest[:2]); err == nil {
			return code[0], i + 3
		}
	case t.escapes == jsonEscapes && c == '\\' && len(rest) >= 5 && rest[0] == 'u':
		if _, err := hex.Decode(code[:], rest[1:5]); err != nil || code[0] != 0 || code[1] >= 0x80 {
			return 0xff, i + 6
		}
		return code[1], i + 6
	case t.escapes == jsonEscapes && c == '\\' && len(rest) >= 1:
		if n := strings.IndexByte("bfnrt", rest[0]); n >= 0 {
			return "\b\f\n\r\t"[n], i + 2
		}
		return rest[0], i + 2
	}
	return c, i + 1
}

// head fills buf with the start of the text.
func (t text) head(buf []byte) []byte {
	n := 0
	for i := 0; i < len(t.raw) && n < len(buf); n++ {
		buf[n], i = t.at(i)
	}
	return buf[:n]
}

// skip drops the first n bytes of the text.
func (t text) skip(n int) text {
	i := 0
	for ; n > 0 && i < len(t.raw); n-- {
		_, i = t.at(i)
	}
	return text{t.raw[i:], t.escapes}
}

// trimLeft drops leading white space.
func (t text) trimLeft() text {
	for len(t.raw) > 0 {
		c, next := t.at(0)
		if c > ' ' {
			break
		}
		t.raw = t.raw[next:]
	}
	return t
}

// opening returns the first byte that is neither white space nor part of a byte
// order mark in UTF-8, UTF-16 or UTF-32, or 0 if there is none.
func (t text) opening() byte {
	for i := 0; i < len(t.raw); {
		c, next := t.at(i)
		if strings.IndexByte(beforeJSON, c) < 0 {
			return c
		}
		i = next
	}
	return 0
}

// opensContainer reports whether the text starts as a JSON array or object does.
func (t text) opensContainer() bool {
	opening := t.opening()
	return opening == '[' || opening == '{'
}

// equals reports whether the text, once unescaped, is s.
func (t text) equals(s string) bool {
	return len(t.raw) <= rawjson.LongestEscape*len(s) && t.String() == s
}

// String copies the text, so it is for short ones only.
func (t text) String() string {
	switch {
	case t.escapes == jsonEscapes:
		return rawjson.Value(`"` + string(t.raw) + `"`).Text()
	case t.escapes == formEscapes && bytes.ContainsAny(t.raw, "%+"):
		return string(t.head(make([]byte, len(t.raw))))
	}
	return string(t.raw)
}
