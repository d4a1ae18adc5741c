package upload

import (
	"bytes"
	"encoding/base64"
	"io"
	"math"
	"net/http"
	"regexp"
	"unicode"
	"unicode/utf8"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/rawjson"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
)

// CountFiles returns a count for each of the given fields of a request: the number
// of its items, as [Rules.MaxItems] counts them. The field "" stands for the
// documents of the whole request.
//
// The counts set a price, so a request in which a backend could find more than
// we do is refused.
func CountFiles(sent *http.Request, body []byte, fields []string) (map[string]int, *refusal.Refusal) {
	req, rejected := read(sent.Header, body)
	if rejected != nil {
		return nil, rejected
	}
	query, counts := queryOf(sent.URL), make(map[string]int, len(fields))
	for _, name := range fields {
		if name == "" {
			counts[name], rejected = countDocuments(req, query)
		} else {
			counts[name], rejected = countItems(name, req, query)
		}
		if rejected != nil {
			return nil, rejected
		}
	}
	return counts, nil
}

func countItems(name string, body, query request) (int, *refusal.Refusal) {
	items := newList(name, math.MaxInt)
	c := checker{lists: []*list{items}}
	rejected := c.visitBoth(body, query)
	return items.count(), rejected
}

// countDocuments counts the files of a multipart form, and the base64 files and
// data URLs in JSON, in form fields and in the query. Any other body is one
// document. A URL is none, and an archive is one.
func countDocuments(body, query request) (int, *refusal.Refusal) {
	var c counter
	if rejected := c.countIn(body); rejected != nil {
		return 0, rejected
	}
	if len(body.body) > 0 && !body.declared {
		// Whatever the body looks like, a backend may take all of it for a document.
		c.files = max(c.files, 1)
	}
	if rejected := c.countIn(query); rejected != nil {
		return 0, rejected
	}
	if c.files > MaxFields {
		return 0, tooManyFiles()
	}
	return c.files, nil
}

// counter adds up the documents of one request.
type counter struct {
	files int
	// fields is the number of form fields seen, whether or not they are files.
	fields int
}

func (c *counter) countIn(req request) *refusal.Refusal {
	if rejected := req.hiddenField(holdsDocument); rejected != nil || len(req.body) == 0 {
		return rejected
	}
	switch req.layout {
	case rawFile:
		c.files++
		return nil
	case jsonText:
		doc, rejected := req.json()
		if rejected != nil {
			return rejected
		}
		return c.countInJSON(&rawjson.Cursor{Text: string(doc)}, otherName, 0)
	}
	if rejected := req.eachField(c.countInField); rejected != nil {
		return rejected
	}
	if req.layout == multipartForm && boundaryLines(req) > c.fields+1 {
		return malformed("a line that is not a boundary starts as one")
	}
	return nil
}

// boundaryLines counts the lines of a valid multipart body that begin with its
// boundary. Apache CXF starts a part at each, whatever follows on the line.
func boundaryLines(req request) int {
	line := []byte("\n--" + req.boundary)
	_, afterFirst, _ := bytes.Cut(req.body, line[1:])
	return 1 + bytes.Count(afterFirst, line)
}

// holdsDocument reports whether a form field would add to the count.
func holdsDocument(name string, value text) bool {
	// Split into pairs, a binary file has values that start as a JPEG does by
	// chance alone. Those do not also have a printable name.
	if !printableName.MatchString(name) {
		return false
	}
	var c counter
	return c.countInText(value, hintOf(name, otherName), 0) != nil || c.files > 0
}

func (c *counter) countInField(f field) *refusal.Refusal {
	if f.encoded != nil {
		return f.encoded
	}
	c.fields++
	if f.attached {
		c.files++ // one document, even if it is JSON with pictures in it
		return nil
	}
	before := c.files
	rejected := c.countInText(f.value, hintOf(f.name, otherName), 0)
	if c.files == before && isUnnamedFile(f) {
		c.files++
	}
	return rejected
}

// isUnnamedFile reports whether some backend would take a field for a file
// although it has no file name that we can read.
func isUnnamedFile(f field) bool {
	if len(f.value.raw) == 0 {
		return false // browsers send this for a file input that was left empty
	}
	var buf [signatureBytes]byte
	return f.labelledFile || typeOf(f.value.head(buf[:])) != unknown || isBinary(f.value.raw)
}

// countInJSON counts the documents in the cursor's next value. layers is the
// number of strings that the JSON text lies inside.
func (c *counter) countInJSON(cursor *rawjson.Cursor, hint nameHint, layers int) *refusal.Refusal {
	if !cursor.AtContainer() {
		value := cursor.Take()
		if value.IsString() {
			return c.countInText(textOf(value), hint, layers)
		}
		return nil
	}
	for key := range cursor.Enter() {
		childHint := hint
		if key != rawjson.Missing {
			childHint = hintOf(shortKey(key), hint)
		}
		if rejected := c.countInJSON(cursor, childHint, layers); rejected != nil {
			return rejected
		}
	}
	return nil
}

// countInText counts a string that is a document, or else the documents in the
// JSON text that it holds.
func (c *counter) countInText(t text, hint nameHint, layers int) *refusal.Refusal {
	before := c.files
	doc, rejected := embeddedJSON("A field", t, layers)
	if doc != rawjson.Missing {
		rejected = c.countInJSON(&rawjson.Cursor{Text: string(doc)}, hint, layers+1)
	}
	if c.files == before && isDocument(t, hint) {
		c.files++
	}
	return rejected
}

// isDocument reports whether a string is an encoded file. A lax base64 decoder
// drops stray characters, so a file of an unknown type can be made to look like
// prose. Only the name of its field gives it away.
func isDocument(t text, hint nameHint) bool {
	switch {
	case looksLikeFile(t):
		return true
	case hint == base64Name:
		return len(t.raw) > len("false") // a switch such as include_base64 is shorter
	case hint == documentName && len(t.raw) >= shortestFile:
		return len(t.raw) >= longBase64 || decodesToText(t)
	}
	return false
}

// decodesToText reports whether a short string is the base64 of plain text. Words
// such as "passport_front" are valid base64 too, but of bytes that are no text.
func decodesToText(t text) bool {
	d := newDigits(t)
	content, _ := io.ReadAll(base64.NewDecoder(base64.RawStdEncoding, &d)) // a stray last digit changes nothing
	isControl := func(c rune) bool { return unicode.IsControl(c) && !unicode.IsSpace(c) }
	return len(content) >= shortestFile/2 && utf8.Valid(content) && !bytes.ContainsFunc(content, isControl)
}

// nameHint is what a field's name says about the strings in it.
type nameHint uint8

const (
	otherName    nameHint = iota
	documentName          // such as "file" or "images"
	base64Name            // such as "image_base64"
)

var documentNames = regexp.MustCompile(`^(file|image|img|doc|document|pdf)s?(data|content|bytes)?$`)

// hintOf returns the hint of the last word in a name such as "pages[0][image]".
// A name that is only an index keeps the hint of the list that it lies in.
func hintOf(name string, outer nameHint) nameHint {
	words := wordsOf(name)
	if len(words) == 0 {
		return outer
	}
	last := words[len(words)-1]
	switch {
	case saysBase64(last):
		return base64Name
	case documentNames.MatchString(last):
		return documentName
	}
	return otherName
}
