package upload

import (
	"bytes"
	"regexp"
	"unicode/utf8"
)

var formOpening = regexp.MustCompile(`^[\pL\pN_.%+\[\]$*~:-]*[=&]`)

// opensForm tells a form from a file that was sent under a form's Content-Type,
// as curl does by default.
func opensForm(body []byte) bool {
	return formOpening.Match(body[:min(len(body), maxNameBytes+1)]) && !isBinary(body)
}

// eachPair visits the fields of a urlencoded body.
func eachPair(body []byte, visit func(field) *Refusal) *Refusal {
	next, count := 0, 0
	for pair := range bytes.SplitSeq(body, []byte("&")) {
		start := next
		next += len(pair) + 1
		if count++; count > MaxFields {
			return refuse(Invalid, "The form has more than %d fields, which is the limit.", MaxFields)
		}
		if len(pair) == 0 {
			continue
		}
		name, value, _ := bytes.Cut(pair, []byte("="))
		if len(name) > maxNameBytes {
			return refuse(Invalid, "A field's name is %d bytes long; the limit is %d.", len(name), maxNameBytes)
		}
		f := field{
			name:  text{name, formEscapes}.String(),
			value: text{value, formEscapes},
			start: start,
			end:   start + len(pair),
		}
		if refusal := visit(f); refusal != nil {
			return refusal
		}
	}
	return nil
}

// hiddenField refuses a body in which a backend's form parser could find a field
// that matters and that our reading does not show: in JSON or a file under a
// form's Content-Type, or after a semicolon, at which older parsers split too.
func (r request) hiddenField(matters func(name string, value text) bool) *Refusal {
	switch {
	case r.alsoForm && r.hasPair(matters):
		return refuse(Invalid, "The body is not a form, yet it could be read as one. Send the Content-Type that fits it.")
	case r.layout == urlencodedForm && r.hasPairAfterSemicolon(matters):
		return refuse(Invalid, "The form or query has a field after a semicolon. Separate fields with & and write a semicolon as %%3B.")
	}
	return nil
}

// hasPair reports whether any form parser could find a pair that matters.
func (r request) hasPair(matters func(name string, value text) bool) bool {
	return anyPair(r.body, "&", matters) || r.hasPairAfterSemicolon(matters)
}

func (r request) hasPairAfterSemicolon(matters func(name string, value text) bool) bool {
	_, rest, _ := bytes.Cut(r.body, []byte(";"))
	return anyPair(rest, ";", matters)
}

func anyPair(form []byte, separator string, matters func(name string, value text) bool) bool {
	for pair := range bytes.SplitSeq(form, []byte(separator)) {
		i := bytes.IndexByte(pair[:min(len(pair), maxNameBytes+1)], '=')
		if i <= 0 {
			continue
		}
		// Nearly every piece of a binary file ends here, before its name is copied.
		if base, _, _ := bytes.Cut(pair[:i], []byte("[")); !utf8.Valid(base) {
			continue
		}
		if matters(text{pair[:i], formEscapes}.String(), text{pair[i+1:], formEscapes}) {
			return true
		}
	}
	return false
}
