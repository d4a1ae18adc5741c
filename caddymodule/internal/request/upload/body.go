package upload

import (
	"bytes"
	"mime"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/rawjson"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
)

// layout is the format in which a body holds its files and fields.
type layout uint8

const (
	rawFile layout = iota
	jsonText
	multipartForm
	urlencodedForm
)

// request is a body together with the way in which a backend would read it.
type request struct {
	body     []byte
	layout   layout
	boundary string
	// json returns the value of a jsonText body. It validates the text once, however many rules ask.
	json func() (rawjson.Value, *refusal.Refusal)
	// alsoForm is set when the content says JSON or file, but the Content-Type
	// would let a backend split the same bytes into form fields.
	alsoForm bool
	// declared is set when the Content-Type says that the body is JSON or a form.
	declared bool
}

// field is one part of a multipart body or one pair of a urlencoded one.
type field struct {
	name       string
	value      text
	attached   bool // sent as a file, with a file name
	start, end int  // its place in the body
	// labelledFile is set if any parser could take the part's headers for those of a file.
	labelledFile bool
	// disposition is the part's Content-Disposition header.
	disposition string
	// encoded is set if the part's headers ask for a decoding that we do not do.
	// Whoever needs the value must return this refusal instead.
	encoded *refusal.Refusal
}

// queryOf returns a URL's query as a urlencoded form.
func queryOf(u *url.URL) request { return request{body: []byte(u.RawQuery), layout: urlencodedForm} }

// read decides on a body's layout. It trusts the content over the Content-Type,
// which many backends ignore, and refuses a body that a backend could read in a
// way that we cannot. It does not validate JSON.
func read(header http.Header, body []byte) (request, *refusal.Refusal) {
	req := request{body: body}
	if len(body) == 0 {
		return req, nil
	}
	if !onlyValues(header, "Content-Encoding", "identity") {
		return req, refusal.New(refusal.UnsupportedType, "The request has a Content-Encoding. Send the body uncompressed.")
	}
	media, params, rejected := ContentType(header)
	if (rejected != nil || strings.HasPrefix(media, "multipart/")) && typeOf(body) != unknown && !mayHoldPart(body, params["boundary"]) {
		// This is a file under a wrong Content-Type, in which no backend can find a part.
		req.alsoForm = rejected != nil
		return req, nil
	}
	if rejected != nil {
		return req, rejected
	}
	// Flask before version 3 reads a form under the second name too.
	saysForm := media == "application/x-www-form-urlencoded" || media == "application/x-url-encoded"
	formType := saysForm || media == ""
	req.declared = saysForm || isJSONType(media) || strings.HasPrefix(media, "multipart/")

	switch {
	case strings.HasPrefix(media, "multipart/"):
		req.layout, req.boundary = multipartForm, params["boundary"]
		if opensJSONObject(body) {
			return req, refusal.New(refusal.InvalidUpload, "The body is JSON, but the Content-Type says multipart.")
		}
	case typeOf(body) != unknown: // a file, whatever the Content-Type says
	case isJSONType(media) || opensJSONObject(body) || isJSONArray(body):
		req.layout = jsonText
		req.json = sync.OnceValues(func() (rawjson.Value, *refusal.Refusal) { return parseJSON("The body", body) })
	case formType && opensForm(body):
		req.layout = urlencodedForm
	}
	req.alsoForm = formType && req.layout != urlencodedForm
	mayHaveFields := req.layout != rawFile || req.alsoForm && typeOf(body) == unknown
	if mayHaveFields && !asciiCompatible(params["charset"]) {
		return req, refusal.New(refusal.UnsupportedType, "The charset in the Content-Type is not accepted. Send UTF-8.")
	}
	return req, nil
}

// mayHoldPart reports whether a multipart parser could find a part in body.
func mayHoldPart(body []byte, boundary string) bool {
	return hasDisposition(body) || boundary != "" && bytes.Contains(body, []byte("\n--"+boundary))
}

func isJSONType(media string) bool {
	return media == "application/json" || strings.HasSuffix(media, "+json")
}

// isJSONArray reports whether body is an array to some backend, if not to us.
func isJSONArray(body []byte) bool {
	if !bytes.HasPrefix(skipLeader(body), []byte("[")) {
		return false
	}
	_, syntax := rawjson.Parse(rawjson.View(body), MaxDepth)
	return syntax != rawjson.Malformed
}

// bareBoundary matches a boundary with = in it and no quotes around it. That is against the
// standard, but some clients write it and backends read it, all in the same way.
var bareBoundary = regexp.MustCompile(`^(?i:multipart/form-data); ?boundary=([=\w.-]+)$`)

// ContentType parses the Content-Type header. media is empty if there is none.
func ContentType(header http.Header) (media string, params map[string]string, rejected *refusal.Refusal) {
	values := header.Values("Content-Type")
	if slices.ContainsFunc(values, func(v string) bool { return v != values[0] }) {
		return "", nil, refusal.New(refusal.UnsupportedType, "The request has %d Content-Type headers that differ. Send one.", len(values))
	}
	if len(values) == 0 || values[0] == "" {
		return "", nil, nil
	}
	if bare := bareBoundary.FindStringSubmatch(values[0]); bare != nil {
		return "multipart/form-data", map[string]string{"boundary": bare[1]}, nil
	}
	media, params, err := mime.ParseMediaType(values[0])
	// Parsers disagree on whether an extended parameter replaces the plain one.
	if err != nil || strings.Contains(strings.ToLower(values[0]), "boundary*") {
		return "", nil, refusal.New(refusal.UnsupportedType, "The Content-Type header is malformed.")
	}
	return media, params, nil
}

// onlyValues reports whether a header is absent or has none but harmless values.
func onlyValues(header http.Header, name string, harmless ...string) bool {
	for _, v := range header.Values(name) {
		v = strings.ToLower(strings.TrimSpace(v))
		if v != "" && !slices.Contains(harmless, v) {
			return false
		}
	}
	return true
}

// asciiCompatible reports whether names and base64 read the same in a charset as
// they do in UTF-8.
func asciiCompatible(charset string) bool {
	charset = strings.ToLower(charset)
	return slices.Contains([]string{"", "utf-8", "utf8", "us-ascii", "ascii", "latin1"}, charset) ||
		strings.HasPrefix(charset, "iso-8859-") || strings.HasPrefix(charset, "windows-125")
}

// beforeJSON holds the bytes that can come before the first character of JSON
// text: white space, byte order marks, and the NULs of UTF-16 and UTF-32.
const beforeJSON = " \t\r\n\x00\xef\xbb\xbf\xfe\xff"

// opensJSONObject reports whether body starts as a JSON object does, or an array
// of them. It knows UTF-16 and UTF-32, which some backends read, so that JSON in
// those is not mistaken for a file.
func opensJSONObject(body []byte) bool {
	for _, step := range []struct{ skip, want string }{{beforeJSON + "[", `{`}, {beforeJSON, `"}`}} {
		for len(body) > 0 && strings.IndexByte(step.skip, body[0]) >= 0 {
			body = body[1:]
		}
		if len(body) == 0 || strings.IndexByte(step.want, body[0]) < 0 {
			return false
		}
		body = body[1:]
	}
	return true
}

// isBinary reports whether content starts in a way that no typed text does.
func isBinary(content []byte) bool {
	return bytes.IndexByte(content[:min(len(content), 1024)], 0) >= 0
}

// eachField visits the fields of a form in order, until one is refused.
func (r request) eachField(visit func(field) *refusal.Refusal) *refusal.Refusal {
	if r.layout == multipartForm {
		return eachPart(r.body, r.boundary, visit)
	}
	return eachPair(r.body, visit)
}
