package upload

import (
	"bytes"
	"net/http"
	"regexp"
	"strings"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/rawjson"
)

// CountFiles returns the number of documents in a request: the files of a
// multipart form, the base64 files and data URLs in JSON, in form fields and in
// the query, or one for any other body. A URL is not a document, and an archive is one.
//
// The count sets a price, so a request in which a backend could find more
// documents than we do is refused.
func CountFiles(sent *http.Request, body []byte) (int, *Refusal) {
	req, refusal := read(sent.Header, body)
	if refusal != nil {
		return 0, refusal
	}
	var c counter
	if refusal := c.countIn(req); refusal != nil {
		return 0, refusal
	}
	if len(body) > 0 && !req.declared {
		// Whatever the body looks like, a backend may take all of it for a document.
		c.files = max(c.files, 1)
	}
	if refusal := c.countIn(queryOf(sent.URL)); refusal != nil {
		return 0, refusal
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

func (c *counter) countIn(req request) *Refusal {
	if refusal := req.hiddenField(holdsDocument); refusal != nil || len(req.body) == 0 {
		return refusal
	}
	switch req.layout {
	case rawFile:
		c.files++
		return nil
	case jsonText:
		doc, refusal := parseJSON("The body", req.body)
		if refusal != nil {
			return refusal
		}
		return c.countInJSON(&rawjson.Cursor{Text: string(doc)}, otherName, 0)
	}
	if refusal := req.eachField(c.countInField); refusal != nil {
		return refusal
	}
	// Apache CXF starts a part at every line that begins as a boundary does, and
	// needs no Content-Disposition. The first boundary may have no line before it.
	if req.layout == multipartForm && bytes.Count(req.body[bytes.Index(req.body, []byte("--"+req.boundary)):], []byte("\n--"+req.boundary)) > c.fields {
		return malformed("a line that is not a boundary starts as one")
	}
	return nil
}

// holdsDocument reports whether a form field would add to the count.
func holdsDocument(name string, value text) bool {
	// In a binary file, chance alone makes values that start as a JPEG does.
	if !printableName.MatchString(name) {
		return false
	}
	var c counter
	return c.countInText(value, hintOf(name, otherName), 0) != nil || c.files > 0
}

func (c *counter) countInField(f field) *Refusal {
	if f.encoded != nil {
		return f.encoded
	}
	c.fields++
	before := c.files
	refusal := c.countInText(f.value, hintOf(f.name, otherName), 0)
	if c.files == before && isFilePart(f) {
		c.files++
	}
	return refusal
}

// isFilePart reports whether any backend would take a field, as it is, for a file.
func isFilePart(f field) bool {
	if len(f.value.raw) == 0 {
		return f.attached
	}
	var buf [signatureBytes]byte
	return f.labelledFile || typeOf(f.value.head(buf[:])) != unknown || isBinary(f.value.raw)
}

// countInJSON counts the documents in the cursor's next value. layers is the
// number of strings that the JSON text lies inside.
func (c *counter) countInJSON(cursor *rawjson.Cursor, hint nameHint, layers int) *Refusal {
	if !cursor.AtContainer() {
		if value := cursor.Take(); value.IsString() {
			return c.countInText(textOf(value), hint, layers)
		}
		return nil
	}
	for key := range cursor.Enter() {
		childHint := hint
		if key != rawjson.Missing {
			childHint = hintOf(shortKey(key), hint)
		}
		if refusal := c.countInJSON(cursor, childHint, layers); refusal != nil {
			return refusal
		}
	}
	return nil
}

// countInText counts a string that is a document, or else the documents in the
// JSON text that it holds.
func (c *counter) countInText(t text, hint nameHint, layers int) *Refusal {
	before := c.files
	doc, refusal := embeddedJSON("A field", t, layers)
	if doc != rawjson.Missing {
		refusal = c.countInJSON(&rawjson.Cursor{Text: string(doc)}, hint, layers+1)
	}
	if c.files == before && isDocument(t, hint) {
		c.files++
	}
	return refusal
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
		_, isBase64 := newBase64File(t)
		return isBase64 || len(t.raw) >= longBase64
	}
	return false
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
	case strings.Contains(last, "base64") || strings.Contains(last, "b64"):
		return base64Name
	case documentNames.MatchString(last):
		return documentName
	}
	return otherName
}
