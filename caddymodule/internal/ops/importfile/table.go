package importfile

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The header has to lie within this many lines and bytes of the start.
const (
	headerSearchLines = 100
	headerSearchBytes = 64 << 10
)

// table gives the rows below a file's header.
type table struct {
	header  header
	records *csv.Reader
	input   *rowInput
}

type row struct {
	line  int
	cells []string // trimmed, and valid until the next row is read
}

func (r row) blank() bool {
	return !slices.ContainsFunc(r.cells, func(cell string) bool { return cell != "" })
}

// at is the cell at an index, or "" if the row has none there.
func (r row) at(index int) string {
	if index < 0 || index >= len(r.cells) {
		return ""
	}
	return r.cells[index]
}

// separatorHint is the first line by which Excel is told the separator.
var separatorHint = regexp.MustCompile(`(?i)^"?sep=([^"\r\n])`)

// openTable looks for the first line that, with some separator, names the
// required columns. Whatever is above it is a title.
func openTable(r io.Reader) (*table, error) {
	decoded := transform.NewReader(&sizeLimit{r: r}, textunicode.BOMOverride(transform.Nop))
	text := bufio.NewReaderSize(decoded, headerSearchBytes)
	start, err := text.Peek(headerSearchBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	input := &rowInput{r: text, endsInCR: !bytes.Contains(start, []byte("\n"))}
	if input.endsInCR {
		start = bytes.ReplaceAll(start, []byte("\r"), []byte("\n"))
	}
	separators := []rune{',', ';', '\t', '|'}
	if hint := separatorHint.FindSubmatch(start); hint != nil {
		separators = append([]rune{bytes.Runes(hint[1])[0]}, separators...)
	}

	failure := Problem{Message: `no header row was found; the file must be CSV in UTF-8, with columns named "account" and "plan"`}
	for line, rest := 1, start; line <= headerSearchLines && len(rest) > 0; line++ {
		for _, separator := range separators {
			cells, err := newRecords(bytes.NewReader(rest), separator).Read()
			if err != nil || rest[0] == '\n' || rest[0] == '\r' { // the reader skips empty lines
				continue
			}
			h := newHeader(cells, line)
			if missing := h.missing(); len(missing) == 1 && failure.Line == 0 {
				failure = Problem{Line: line, Message: fmt.Sprintf("the header has no column named %q", missing[0])}
			} else if len(missing) == 0 {
				if _, err := text.Discard(len(start) - len(rest)); err != nil {
					return nil, err
				}
				return newTable(h, input, separator)
			}
		}
		_, rest, _ = bytes.Cut(rest, []byte("\n"))
	}
	return nil, Problems{failure}
}

// newTable takes an input that starts at the header.
func newTable(h header, input *rowInput, separator rune) (*table, error) {
	if problems := h.duplicates(); problems != nil {
		return nil, problems
	}
	t := &table{header: h, input: input, records: newRecords(input, separator)}
	_, err := t.next()
	return t, err
}

func newRecords(r io.Reader, separator rune) *csv.Reader {
	records := csv.NewReader(r)
	records.Comma = separator
	records.FieldsPerRecord = -1
	records.ReuseRecord = true
	records.TrimLeadingSpace = !unicode.IsSpace(separator) // or it would swallow empty cells
	return records
}

// next reads a row. With a [csv.ParseError] it gives the cells before the faulty
// one, and reading can go on.
func (t *table) next() (row, error) {
	cells, err := t.records.Read()
	r := row{line: t.header.line - 1, cells: cells}
	var syntax *csv.ParseError
	switch {
	case t.input.err != nil: // a row that was cut short is not worth a report
		err = t.input.err
	case errors.As(err, &syntax):
		r.line += syntax.StartLine
	case err == nil:
		line, _ := t.records.FieldPos(0)
		r.line += line
	}
	if errors.Is(err, errLongRow) {
		return r, Problems{{Line: t.input.lastLine + 1, Message: err.Error()}}
	}
	t.input.rowBytes, t.input.lastLine = 0, r.line
	for i, cell := range cells {
		cells[i] = trim(cell)
	}
	return r, err
}

// trim drops white space, and the invisible characters that come with pasted text.
func trim(cell string) string {
	return strings.TrimFunc(cell, func(r rune) bool { return unicode.IsSpace(r) || r >= 0x80 && unicode.Is(unicode.Cf, r) })
}

var errLongRow = fmt.Errorf("a row is longer than %d bytes, which is the limit; look for a quotation mark that is never closed", MaxRowBytes)

// rowInput bounds a row, which the CSV reader would buffer whatever its length.
type rowInput struct {
	r        io.Reader
	endsInCR bool // lines end as in Excel's "CSV (Macintosh)"
	rowBytes int
	lastLine int
	err      error // other than io.EOF
}

func (in *rowInput) Read(p []byte) (int, error) {
	if in.rowBytes > MaxRowBytes {
		in.err = errLongRow
		return 0, in.err
	}
	n, err := in.r.Read(p)
	in.rowBytes += n
	for i := 0; in.endsInCR && i < n; i++ {
		if p[i] == '\r' {
			p[i] = '\n'
		}
	}
	if err != nil && !errors.Is(err, io.EOF) {
		in.err = err
	}
	return n, err
}

// sizeLimit fails once more than MaxBytes have been read.
type sizeLimit struct {
	r    io.Reader
	read int64
}

func (l *sizeLimit) Read(p []byte) (int, error) {
	n, err := l.r.Read(p)
	if l.read += int64(n); l.read > MaxBytes {
		return 0, Problems{{Message: fmt.Sprintf("the file is larger than %d MiB, which is the limit; split it", MaxBytes>>20)}}
	}
	return n, err
}
