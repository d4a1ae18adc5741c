package upload

import (
	"bytes"
	"encoding/base64"
	"io"
	"regexp"
)

// longBase64 is the length from which a run of base64 is taken for a file even
// though its type is unknown. Ids and tokens are shorter.
const longBase64 = 1024

// shortestFile is the length under which a string is too short to look like a file.
const shortestFile = 16

// standardDigit maps the digits of both base64 alphabets to those of the
// standard one, and every other byte to 0.
var standardDigit = func() (table [256]byte) {
	for _, c := range []byte("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/") {
		table[c] = c
	}
	table['-'], table['_'] = '+', '/'
	return table
}()

var dataURL = regexp.MustCompile(`(?i)^(?:data:(?:[\w.+-]+/[\w.+*-]+)?(?:;[^,]*)?|[\w./+-]*;base64),`)

// cutDataURL returns what follows the comma of a data URL. Like most backends it
// also takes one that lacks "data:".
func cutDataURL(t text) (payload text, isBase64, found bool) {
	t = t.trimLeft()
	var buf [512]byte
	head := t.head(buf[:])
	comma := bytes.IndexByte(head, ',')
	if comma < 0 || !bytes.ContainsAny(head[:comma], ":;") {
		return t, false, false
	}
	prefix := bytes.ToLower(head[:comma+1])
	if !dataURL.Match(prefix) {
		return t, false, false
	}
	return t.skip(len(prefix)), bytes.HasSuffix(prefix, []byte("base64,")), true
}

// looksLikeFile reports whether a string, in a field that no rule names, is a
// file: a data URL, base64 that starts as a file does, or a long run of base64.
func looksLikeFile(t text) bool {
	if len(t.raw) < shortestFile {
		return false
	}
	if _, _, found := cutDataURL(t); found {
		return true
	}
	// Lax decoders drop what is not a digit, so a stray character must not hide a
	// file. Where a form has spaces, they may also be plus signs left unescaped.
	return sniffBase64(digits{text: t}) != unknown ||
		t.escapes == formEscapes && sniffBase64(newDigits(t)) != unknown ||
		isLongBase64(t)
}

// sniffBase64 returns the type of the file whose base64 the digits begin.
func sniffBase64(d digits) Type {
	var encoded [signatureBytes / 3 * 4]byte
	var decoded [signatureBytes]byte
	n, _ := d.Read(encoded[:])
	n, _ = base64.RawStdEncoding.Decode(decoded[:], encoded[:n-n%4])
	return typeOf(decoded[:n])
}

// isLongBase64 reports whether a text starts with longBase64 digits. Line breaks
// may only end lines as long as encoders make them, so a list of words is not a file.
func isLongBase64(t text) bool {
	const shortestLine = 60
	count, line := 0, 0
	for i := 0; i < len(t.raw) && count < longBase64; {
		c, next := t.at(i)
		i = next
		switch {
		case standardDigit[c] != 0:
			count++
			line++
		case (c == '\r' || c == '\n') && (line == 0 || line >= shortestLine):
			line = 0
		default:
			return false
		}
	}
	return count == longBase64
}

// digits reads the base64 digits of a text, in the standard alphabet, and drops
// everything else.
type digits struct {
	text        text
	at          int
	spaceIsPlus bool
}

func newDigits(t text) digits {
	return digits{text: t, spaceIsPlus: t.escapes == formEscapes}
}

// next returns the next byte, as a standard digit if it is one.
func (d *digits) next() (c byte, isDigit bool) {
	c, d.at = d.text.at(d.at)
	if c == ' ' && d.spaceIsPlus {
		return '+', true
	}
	if digit := standardDigit[c]; digit != 0 {
		return digit, true
	}
	return c, false
}

func (d *digits) Read(p []byte) (n int, err error) {
	for n < len(p) {
		if d.at == len(d.text.raw) {
			return n, io.EOF
		}
		c, isDigit := d.next()
		if isDigit {
			p[n] = c
			n++
		}
	}
	return n, nil
}

// base64File is the decoded content of a text, with random access and no copy.
type base64File struct {
	text text
	size int64
	// marks has the offset of every markEvery-th digit, since escapes and line
	// breaks make offsets impossible to compute.
	marks []int
}

const markEvery = 4096

// newBase64File returns the file that a text encodes, or false if it is not
// base64. Padding is optional, and white space is allowed anywhere.
func newBase64File(t text) (*base64File, bool) {
	f := &base64File{text: t}
	d, count, padding := newDigits(t), int64(0), 0
	for d.at < len(t.raw) {
		if count == int64(len(f.marks))*markEvery {
			f.marks = append(f.marks, d.at)
		}
		// Most of the text is digits that are not escaped, so take a run of them at once.
		run := t.raw[d.at:min(len(t.raw), d.at+markEvery-int(count%markEvery))]
		n := 0
		for n < len(run) && standardDigit[run[n]] != 0 {
			n++
		}
		if n > 0 && padding == 0 {
			d.at += n
			count += int64(n)
			continue
		}
		c, isDigit := d.next()
		switch {
		case isDigit && padding == 0:
			count++
		case c == '=':
			padding++
		case c != ' ' && c != '\t' && c != '\r' && c != '\n':
			return nil, false
		}
	}
	f.size = count * 3 / 4
	return f, count%4 != 1 && padding <= 2
}

func (f *base64File) Size() int64 { return f.size }

func (f *base64File) From(offset int64) io.Reader {
	const bytesPerMark = markEvery / 4 * 3
	if offset < 0 || offset >= f.size {
		return bytes.NewReader(nil)
	}
	d := newDigits(f.text)
	d.at = f.marks[offset/bytesPerMark]
	r := base64.NewDecoder(base64.RawStdEncoding, &d)
	if _, err := io.CopyN(io.Discard, r, offset%bytesPerMark); err != nil {
		return bytes.NewReader(nil)
	}
	return r
}
