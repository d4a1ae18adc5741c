package quota

import (
	"encoding/binary"
	"errors"
	"slices"
)

// Version numbers the encoding of entries and snapshots, and the rules that they replay under.
const Version = 1

var (
	// ErrDamaged means that an entry or a snapshot cannot be read.
	ErrDamaged = errors.New("it is cut off or damaged")
	// ErrNewer means that an entry or a snapshot has a format that this release does not know.
	ErrNewer = errors.New("it was written by a newer release of Scanmeter; upgrade this node")
)

// coder writes or reads values, so that one function states a type's layout for both.
// While reading, the first error sticks and all later values are zero.
type coder struct {
	buf     []byte
	reading bool
	err     error

	// Terms are stored once per entry or snapshot, and then named by number.
	terms   []*Terms
	numbers map[*Terms]int
}

func (c *coder) fail() {
	c.err, c.buf = ErrDamaged, nil
}

// take returns the next n bytes, or nil.
func (c *coder) take(n int) []byte {
	if n < 0 || n > len(c.buf) {
		c.fail()
		return nil
	}
	taken := c.buf[:n]
	c.buf = c.buf[n:]
	return taken
}

type integer interface {
	~int | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint64
}

func number[T integer](c *coder, v *T) {
	if !c.reading {
		c.buf = binary.AppendVarint(c.buf, int64(*v))
		return
	}
	read, n := binary.Varint(c.buf)
	if n <= 0 || int64(T(read)) != read {
		c.fail()
		return
	}
	*v, c.buf = T(read), c.buf[n:]
}

// bounded is a number that must lie between 0 and most. One outside is written
// as the nearest inside, since an entry that cannot be read stops every node.
func bounded[T integer](c *coder, v *T, most T) {
	if !c.reading {
		inside := min(max(*v, 0), most)
		number(c, &inside)
		return
	}
	if number(c, v); *v < 0 || *v > most {
		*v = 0
		c.fail()
	}
}

func flag(c *coder, v *bool) {
	var bit uint8
	if *v {
		bit = 1
	}
	bounded(c, &bit, 1)
	if c.reading {
		*v = bit == 1
	}
}

func text[T ~string](c *coder, v *T) {
	n := len(*v)
	number(c, &n)
	if c.reading {
		*v = T(c.take(n))
	} else {
		c.buf = append(c.buf, *v...)
	}
}

func blob(c *coder, v *[]byte) {
	n := len(*v)
	number(c, &n)
	if c.reading {
		*v = slices.Clone(c.take(n))
	} else {
		c.buf = append(c.buf, *v...)
	}
}

func fixed[T ~[16]byte](c *coder, v *T) {
	if c.reading {
		copy((*v)[:], c.take(16))
	} else {
		c.buf = append(c.buf, (*v)[:]...)
	}
}

// list grows as items are read, so that a false length allocates nothing.
func list[T any](c *coder, v *[]T, item func(*T, *coder)) {
	n := len(*v)
	number(c, &n)
	for i := 0; i < n && c.err == nil; i++ {
		if c.reading {
			var zero T
			*v = append(*v, zero)
		}
		item(&(*v)[i], c)
	}
}

// optional is a pointer that may be nil.
func optional[T any](c *coder, v **T, item func(*T, *coder)) {
	present := *v != nil
	flag(c, &present)
	if present && c.reading {
		*v = new(T)
	}
	if present {
		item(*v, c)
	}
}

func (c *coder) sharedTerms(v **Terms) {
	n, known := c.numbers[*v]
	if !known {
		n = len(c.terms)
	}
	bounded(c, &n, len(c.terms))
	if n < len(c.terms) {
		if c.reading {
			*v = c.terms[n]
		}
		return
	}
	if c.reading {
		*v = new(Terms)
	} else {
		if c.numbers == nil {
			c.numbers = map[*Terms]int{}
		}
		c.numbers[*v] = n
	}
	c.terms = append(c.terms, *v)
	(*v).code(c)
}

// header is the mark and the version that entries and snapshots start with.
func (c *coder) header(mark string) {
	if !c.reading {
		c.buf = append(append(c.buf, mark...), Version)
		return
	}
	switch read := c.take(len(mark) + 1); {
	case read == nil || string(read[:len(mark)]) != mark:
		c.fail()
	case read[len(mark)] != Version:
		c.err, c.buf = ErrNewer, nil
	}
}

func (c *coder) finish() error {
	if c.err == nil && len(c.buf) > 0 {
		c.fail()
	}
	return c.err
}
