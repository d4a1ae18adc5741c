package upload

import (
	"encoding/binary"
	"errors"
	"image"
	"io"
	"math"
)

var errBadTIFF = errors.New("malformed TIFF directory")

// largestTIFFPage returns the size of the page with the longest side. It adds
// each page to *pages, and fails once that passes MaxPages. x/image/tiff does not
// fit: it sees the first page only, and rejects scanners' YCbCr and CMYK files.
func largestTIFFPage(f file, pages *int) (largest image.Config, err error) {
	t := tiffReader{r: f.From(0), order: binary.BigEndian, unread: f.Size()}
	byteOrder := t.number(2)
	if byteOrder == 'I'<<8|'I' {
		t.order = binary.LittleEndian
	}
	countBytes, offsetBytes := 2, 4
	version := t.number(2)
	if version == '+' { // BigTIFF, which has four more bytes of header
		countBytes, offsetBytes = 8, 8
		t.number(4)
	}
	// Each page has a directory, which ends with the offset of the next, or 0.
	next := t.number(offsetBytes)
	for next != 0 && t.err == nil {
		*pages++
		if *pages > MaxPages {
			return largest, errBadTIFF
		}
		t.r = f.From(int64(next))
		page := t.page(t.number(countBytes), offsetBytes)
		if max(page.Width, page.Height) > max(largest.Width, largest.Height) {
			largest = page
		}
		next = t.number(offsetBytes)
	}
	return largest, t.err
}

// tiffReader reads the numbers of a TIFF file. After an error it reads no more,
// so the caller need only look at err at the end.
type tiffReader struct {
	r     io.Reader
	order binary.ByteOrder
	// unread starts at the file's size. Only directories that overlap or form a
	// loop can use it up.
	unread int64
	buf    [8]byte
	err    error
}

// number reads an unsigned number of 2, 4 or 8 bytes.
func (t *tiffReader) number(width int) uint64 {
	t.unread -= int64(width)
	if t.unread < 0 {
		t.err = errBadTIFF
	}
	if t.err == nil {
		_, t.err = io.ReadFull(t.r, t.buf[:width])
	}
	return t.leading(width)
}

// leading interprets the first bytes of the number that was read last.
func (t *tiffReader) leading(width int) uint64 {
	switch width {
	case 2:
		return uint64(t.order.Uint16(t.buf[:]))
	case 4:
		return uint64(t.order.Uint32(t.buf[:]))
	}
	return t.order.Uint64(t.buf[:])
}

// page reads a directory's entries. Of repeated tags the largest counts.
func (t *tiffReader) page(entries uint64, offsetBytes int) (page image.Config) {
	const tagWidth, tagHeight = 256, 257
	for ; entries > 0 && t.err == nil; entries-- {
		tag, dataType, count := t.number(2), t.number(2), t.number(offsetBytes)
		t.number(offsetBytes) // the value, which leading interprets below
		if tag != tagWidth && tag != tagHeight {
			continue
		}
		width := map[uint64]int{3: 2, 4: 4, 16: 8}[dataType] // SHORT, LONG, LONG8
		if count != 1 || width == 0 || width > offsetBytes {
			t.err = errBadTIFF
			break
		}
		side := int(min(t.leading(width), math.MaxInt32))
		if tag == tagWidth {
			page.Width = max(page.Width, side)
		} else {
			page.Height = max(page.Height, side)
		}
	}
	return page
}
