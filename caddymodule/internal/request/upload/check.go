package upload

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/rawjson"
)

// Check gives the first reason to refuse a request with the given body, or nil.
// It reads multipart and urlencoded forms and JSON; any other body is one file,
// which also stands for the one source. The query's parameters count as form
// fields, since many backends merge the two. It fetches nothing.
func (r Rules) Check(sent *http.Request, body []byte) *Refusal {
	c := newChecker(r)
	if c.idle() && len(r.Refuse) == 0 {
		return nil
	}
	if limit := r.BodyLimit(); limit > 0 && int64(len(body)) > limit {
		return refuse(TooLarge, "The body is %d bytes; the limit is %d bytes for a file and %d for the whole body.", len(body), r.MaxSize, limit)
	}
	req, refusal := read(sent.Header, body)
	if refusal != nil {
		return refusal
	}
	for _, fields := range []request{req, queryOf(sent.URL)} {
		for _, refused := range r.Refuse {
			if refusal := newSearch(refused).in(fields); refusal != nil {
				return refusal
			}
		}
		if refusal := c.visit(fields); refusal != nil {
			return refusal
		}
	}
	for _, l := range c.lists {
		if refusal := l.withinLimit(); refusal != nil {
			return refusal
		}
	}
	return exactlyOne(c.sources, req.layout == rawFile && len(body) > 0)
}

// idle reports whether the rules have nothing for a checker to do.
func (c *checker) idle() bool {
	return !c.files.rules.checksFiles() && len(c.sources) == 0 && len(c.lists) == 0
}

func (c *checker) visit(req request) *Refusal {
	if c.idle() {
		return nil
	}
	if refusal := req.hiddenField(c.matters); refusal != nil || len(req.body) == 0 {
		return refusal
	}
	switch req.layout {
	case rawFile:
		return c.files.check("The body", plainFile(req.body))
	case jsonText:
		doc, refusal := parseJSON("The body", req.body)
		if refusal != nil {
			return refusal
		}
		return eachValue(string(doc), c.jsonValue)
	}
	return req.eachField(c.formField)
}

// InQuery reports whether a URL has a parameter that [Rules.Check] would look at.
func (r Rules) InQuery(u *url.URL) bool {
	query := queryOf(u)
	return query.hasPair(newChecker(r).matters) ||
		slices.ContainsFunc(r.Refuse, func(refused Refused) bool { return newSearch(refused).in(query) != nil })
}

// checker holds what has been seen of one body.
type checker struct {
	files   fileChecker
	sources []*source
	lists   []*list
}

func newChecker(r Rules) *checker {
	c := &checker{files: fileChecker{rules: r}}
	for _, name := range slices.Sorted(maps.Keys(r.MaxItems)) {
		if limit := r.MaxItems[name]; limit > 0 {
			c.lists = append(c.lists, &list{name: newFieldName(name), limit: limit, indexes: map[string]bool{}, columns: map[string]int{}})
		}
	}
	for i, written := range r.OneOf {
		if name := newFieldName(written); !slices.ContainsFunc(r.OneOf[:i], name.is) {
			isList := slices.ContainsFunc(c.lists, func(l *list) bool { return name.is(l.name.written) })
			c.sources = append(c.sources, &source{name: name, repeatable: isList})
		}
	}
	return c
}

// matters reports whether any rule would look at a form field.
func (c *checker) matters(name string, value text) bool {
	for _, s := range c.sources {
		if _, ok := s.name.inForm(name); ok {
			return true
		}
	}
	for _, l := range c.lists {
		if _, ok := l.name.inForm(name); ok {
			return true
		}
	}
	// In a binary file, chance alone makes values that start as a JPEG does.
	return c.files.rules.checksFiles() && printableName.MatchString(name) && looksLikeFile(value)
}

func (c *checker) jsonValue(v jsonValue) *Refusal {
	var t text
	isText := v.IsString()
	if isText {
		t = textOf(v.Value)
	}
	mustBeFile := false
	for _, s := range c.sources {
		if !v.empty() && s.name.inJSON(v.path) {
			s.whole++
			mustBeFile = isText && s.holdsFile(t)
		}
	}
	for _, l := range c.lists {
		if v.empty() || !l.name.inJSON(v.path) {
			continue
		}
		if isText {
			items, refusal := c.textOrJSON(l.name.written, t, true, mustBeFile)
			l.items += items
			return refusal
		}
		l.items += max(v.items, 1)
	}
	if !isText {
		return nil
	}
	return c.text("", v.path, t, mustBeFile)
}

func (c *checker) formField(f field) *Refusal {
	if f.encoded != nil {
		return f.encoded
	}
	given, mustBeFile := f.attached || len(f.value.raw) > 0, false
	for _, s := range c.sources {
		if subscript, ok := s.name.inForm(f.name); ok && given {
			if subscript == "" {
				s.whole++
			} else {
				s.inParts = true
			}
			mustBeFile = s.holdsFile(f.value)
		}
	}
	isList := slices.ContainsFunc(c.lists, func(l *list) bool {
		subscript, ok := l.name.inForm(f.name)
		return ok && len(subscript) <= 1
	})

	items := 1
	var refusal *Refusal
	switch content, isBytes := f.value.raw, f.value.escapes == noEscapes; {
	case isList && !c.isSource(f.name) && f.value.opensContainer():
		// Browsers give a JSON blob a file name.
		items, refusal = c.textOrJSON(f.name, f.value, true, false)
	case isBytes && (f.attached || typeOf(content) != unknown || isBinary(content)):
		refusal = c.files.check(describe(f.name), plainFile(content))
	default:
		items, refusal = c.textOrJSON(f.name, f.value, isList, mustBeFile)
	}
	for _, l := range c.lists {
		if subscript, ok := l.name.inForm(f.name); ok {
			l.add(subscript, items)
		}
	}
	return refusal
}

func (c *checker) isSource(name string) bool {
	return slices.ContainsFunc(c.sources, func(s *source) bool {
		_, ok := s.name.inForm(name)
		return ok
	})
}

// textOrJSON checks the files in a string that may hold JSON text, and counts
// its items: those of an array, or else one. A list has to be valid JSON if it
// starts as an array does, or a laxer backend could find more items than we do.
func (c *checker) textOrJSON(name string, t text, isList, mustBeFile bool) (items int, refusal *Refusal) {
	doc, refusal := embeddedJSON(describe(name), t, 0)
	if refusal != nil {
		return 0, refusal
	}
	if isList && t.opening() == '[' {
		if _, refusal := parseJSON(describe(name), doc.Bytes()); refusal != nil {
			return 0, refusal
		}
	}
	if doc == rawjson.Missing {
		return 1, c.text(name, nil, t, mustBeFile)
	}
	items = 1
	refusal = eachValue(string(doc), func(v jsonValue) *Refusal {
		if v.IsArray() && len(v.path) == 0 {
			items = v.items
		}
		if v.IsString() {
			return c.text(name, v.path, textOf(v.Value), false)
		}
		return nil
	})
	return items, refusal
}

// text checks a string if it is a file. It lies at path inside the named field.
func (c *checker) text(name string, path jsonPath, t text, mustBeFile bool) *Refusal {
	if !c.files.rules.checksFiles() || !mustBeFile && !looksLikeFile(t) {
		return nil
	}
	subject := "The body"
	if name != "" || len(path) > 0 {
		subject = describe(strings.TrimPrefix(name+path.String(), "."))
	}
	payload, isBase64, isDataURL := cutDataURL(t)
	if isDataURL && !isBase64 {
		return refuse(Invalid, "%s is a data URL without ;base64, which is required.", subject)
	}
	f, ok := newBase64File(payload)
	if !ok {
		return refuse(Invalid, "%s is not valid base64.", subject)
	}
	return c.files.check(subject, f)
}
