package upload

import (
	"bufio"
	"bytes"
	"mime"
	"net/http"
	"net/textproto"
	"regexp"
	"strings"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
)

// eachPart visits the parts of a multipart body. mime/multipart does not fit: it
// copies the content and does not tell where in the body a part lies.
func eachPart(body []byte, boundary string, visit func(field) *refusal.Refusal) *refusal.Refusal {
	if boundary == "" || len(boundary) > maxBoundary {
		return malformed("its Content-Type needs a boundary of 1 to %d characters", maxBoundary)
	}
	s := splitter{body: body, dashes: []byte("--" + boundary)}
	open, ok := s.first()
	if !ok {
		return malformed("the boundary of its Content-Type is not in it")
	}
	if hasDisposition(body[:open.start]) {
		return malformed("a part lies before the first boundary")
	}
	for count := 1; !open.last; count++ {
		if count > MaxFields {
			return refusal.New(refusal.InvalidUpload, "The form has more than %d parts, which is the limit.", MaxFields)
		}
		next, ok := s.next(open.end)
		if !ok {
			return malformed("it ends before its closing boundary")
		}
		f, rejected := s.part(body[open.end:next.start-len(s.newline)], count)
		if rejected != nil {
			return rejected
		}
		f.start, f.end = open.start, next.start
		if rejected := visit(f); rejected != nil {
			return rejected
		}
		open = next
	}
	if hasDisposition(body[open.end:]) {
		return malformed("a part lies after the closing boundary")
	}
	return nil
}

func malformed(format string, args ...any) *refusal.Refusal {
	return refusal.New(refusal.InvalidUpload, "The multipart body is malformed: "+format+".", args...)
}

// delimiter is a boundary line, from its dashes to the start of the next line.
type delimiter struct {
	start, end int
	last       bool // it closes the body
}

// splitter finds the boundary lines of a multipart body.
type splitter struct {
	body    []byte
	dashes  []byte // "--" and the boundary
	newline string // CRLF or LF, as the first boundary line has it
}

// first finds the first boundary line, and sets the newline from it.
func (s *splitter) first() (delimiter, bool) {
	start := bytes.Index(s.body, s.dashes)
	if start < 0 || start > 0 && s.body[start-1] != '\n' {
		return delimiter{}, false
	}
	for _, newline := range []string{"\r\n", "\n"} {
		s.newline = newline
		if d, ok := s.at(start); ok {
			return d, true
		}
	}
	return delimiter{}, false
}

// next finds the next boundary line from an offset on.
func (s *splitter) next(from int) (delimiter, bool) {
	needle := append([]byte(s.newline), s.dashes...)
	for {
		i := bytes.Index(s.body[from:], needle)
		if i < 0 {
			return delimiter{}, false
		}
		from += i + len(s.newline)
		if d, ok := s.at(from); ok {
			return d, true
		}
	}
}

// at returns the line that starts with the dashes at an offset, and whether it
// is a boundary line.
func (s *splitter) at(start int) (delimiter, bool) {
	rest, last := bytes.CutPrefix(s.body[start+len(s.dashes):], []byte("--"))
	rest, ended := bytes.CutPrefix(bytes.TrimLeft(rest, " \t"), []byte(s.newline))
	return delimiter{start: start, end: len(s.body) - len(rest), last: last}, ended || last && len(rest) == 0
}

var (
	nameParameter     = regexp.MustCompile(`(?i);\s*name\s*[=*]`)
	filenameParameter = regexp.MustCompile(`(?i);\s*filename\s*[=*]`)
)

// part reads what lies between two boundary lines. Wherever multipart parsers
// are known to differ, it refuses rather than pick a side.
func (s *splitter) part(raw []byte, number int) (field, *refusal.Refusal) {
	// Lax parsers start a part at a boundary in mid-line, or with other line ends.
	if _, after, found := bytes.Cut(raw, s.dashes); found && hasDisposition(after) {
		return field{}, malformed("part %d holds the boundary", number)
	}
	header, content, ok := s.header(raw)
	if !ok {
		return field{}, malformed("the headers of part %d are unreadable or longer than %d bytes", number, maxPartHeader)
	}
	disposition := header.Get("Content-Disposition")
	_, params, err := mime.ParseMediaType(disposition)
	names := nameParameter.FindAllString(disposition, 2)
	if err != nil || len(header.Values("Content-Disposition")) != 1 || len(names) != 1 || strings.HasSuffix(names[0], "*") {
		return field{}, malformed("part %d needs one Content-Disposition with one name", number)
	}
	// .NET and Java write and read names in the form =?utf-8?B?…?=, as mail does.
	name, err := new(mime.WordDecoder).DecodeHeader(params["name"])
	if err != nil || strings.Contains(name, "=?") {
		return field{}, malformed("the name of part %d is in an encoding that is not accepted", number)
	}
	f := field{name: name, value: text{raw: content}, attached: params["filename"] != "", disposition: disposition}

	media, params, _ := mime.ParseMediaType(header.Get("Content-Type"))
	f.labelledFile = filenameParameter.MatchString(disposition) || media != "" && media != "text/plain" && !isJSONType(media)
	switch {
	case strings.HasPrefix(media, "multipart/"):
		return f, refusal.New(refusal.UnsupportedType, "%s is itself multipart. Send each file as a part of its own.", describe(f.name))
	case !onlyValues(header, "Content-Transfer-Encoding", "binary", "8bit", "7bit"),
		!onlyValues(header, "Content-Encoding", "identity"):
		f.encoded = refusal.New(refusal.UnsupportedType, "%s has a Content-Transfer-Encoding or Content-Encoding. Send its bytes as they are.", describe(f.name))
	case !f.attached && !asciiCompatible(params["charset"]) && typeOf(content) == unknown:
		f.encoded = refusal.New(refusal.UnsupportedType, "%s is in a charset that is not accepted. Send UTF-8.", describe(f.name))
	}
	return f, nil
}

// header splits a part into its headers and its content.
func (s *splitter) header(raw []byte) (header http.Header, content []byte, ok bool) {
	blank := []byte(s.newline + s.newline)
	lines, _, found := bytes.Cut(raw[:min(len(raw), maxPartHeader+len(blank))], blank)
	if found {
		content = raw[len(lines)+len(blank):]
	} else {
		// A part without content may share its blank line with the boundary.
		lines, found = bytes.CutSuffix(raw, []byte(s.newline))
	}
	if !found || len(lines) > maxPartHeader {
		return nil, nil, false
	}
	// Parsers differ on whether a stray CR or LF ends a header.
	breaks := bytes.Count(lines, []byte("\r")) + bytes.Count(lines, []byte("\n"))
	if breaks != len(s.newline)*bytes.Count(lines, []byte(s.newline)) {
		return nil, nil, false
	}
	block := string(lines) + string(blank)
	fields, err := textproto.NewReader(bufio.NewReaderSize(strings.NewReader(block), len(block))).ReadMIMEHeader()
	for name := range fields {
		if strings.Contains(name, " ") {
			return nil, nil, false
		}
	}
	return http.Header(fields), content, err == nil
}

// hasDisposition reports whether b holds "Content-Disposition" in any case.
func hasDisposition(b []byte) bool {
	const name, hyphen = "content-disposition", len("content")
	for len(b) >= len(name) {
		i := bytes.IndexByte(b[hyphen:], '-')
		if i < 0 || i+len(name) > len(b) {
			return false
		}
		if bytes.EqualFold(b[i:i+len(name)], []byte(name)) {
			return true
		}
		b = b[i+1:]
	}
	return false
}
