// Package format1 reads the entries and snapshots that the first release of
// Scanmeter stored. Nothing writes that format.
//
// Format 1 has no tags: a value is its fields in a fixed order, each integer
// a signed varint, and each text or list a length and then its content. The
// functions here state that order, and must never change.
package format1

import (
	"encoding/binary"
	"slices"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// Reader returns a reader of every format, this one included.
func Reader() quota.Reader { return quota.Reader{Format1: migration{}} }

type migration struct{}

// cursor reads one value after another. After the first fault it reads only zeros.
type cursor struct {
	rest    []byte
	damaged bool
	terms   []*quota.Terms // those read so far, which later values name by index
}

func (c *cursor) fail() { c.damaged, c.rest = true, nil }

// finish returns quota.ErrDamaged unless the input was read without a fault, and to its end.
func (c *cursor) finish() error {
	if c.damaged || len(c.rest) > 0 {
		return quota.ErrDamaged
	}
	return nil
}

// take returns the next n bytes, or nil.
func (c *cursor) take(n int) []byte {
	if n < 0 || n > len(c.rest) {
		c.fail()
		return nil
	}
	taken := c.rest[:n]
	c.rest = c.rest[n:]
	return taken
}

func number[T ~int | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint64](c *cursor, v *T) {
	read, size := binary.Varint(c.rest)
	if size <= 0 || int64(T(read)) != read {
		c.fail()
		return
	}
	*v, c.rest = T(read), c.rest[size:]
}

// index reads a number from 0 to most.
func (c *cursor) index(most int) int {
	var n int
	number(c, &n)
	if n < 0 || n > most {
		c.fail()
		return 0
	}
	return n
}

// length reads the length of a text or a list, which cannot exceed the rest of the input.
func (c *cursor) length() int { return c.index(len(c.rest)) }

func (c *cursor) flag() bool { return c.index(1) == 1 }

func (c *cursor) bytes() []byte { return slices.Clone(c.take(c.length())) }

func text[T ~string](c *cursor, v *T) { *v = T(c.take(c.length())) }

func id[T ~[16]byte](c *cursor, v *T) { copy((*v)[:], c.take(16)) }

// each calls read once for every item of a list.
func (c *cursor) each(read func()) {
	for n := c.length(); n > 0 && !c.damaged; n-- {
		read()
	}
}

func list[T any](c *cursor, read func(*cursor) T) (items []T) {
	c.each(func() { items = append(items, read(c)) })
	return items
}
