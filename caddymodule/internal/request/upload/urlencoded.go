package upload

import (
	"bytes"
	"regexp"
	"unicode/utf8"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
)

var formOpening = regexp.MustCompile(`^[\pL\pN_.%+\[\]$*~:-]*[=&]`)

// opensForm reports whether body starts as a urlencoded form does. The
// Content-Type cannot tell, since curl by default sends any file under a form's.
func opensForm(body []byte) bool {
	return formOpening.Match(body[:min(len(body), maxNameBytes+1)]) && !isBinary(body)
}

// eachPair visits the fields of a urlencoded body.
func eachPair(body []byte, visit func(field) *refusal.Refusal) *refusal.Refusal {
	next, count := 0, 0
	for pair := range bytes.SplitSeq(body, []byte("&")) {
		start := next
		next += len(pair) + 1
		count++
		if count > MaxFields {
			return refusal.New(refusal.InvalidUpload, "The form has more than %d fields, which is the limit.", MaxFields)
		}
		if len(pair) == 0 {
			continue
		}
		name, value, _ := bytes.Cut(pair, []byte("="))
		if len(name) > maxNameBytes {
			return refusal.New(refusal.InvalidUpload, "A field's name is %d bytes long; the limit is %d.", len(name), maxNameBytes)
		}
		f := field{
			name:  text{name, formEscapes}.String(),
			value: text{value, formEscapes},
			start: start,
			end:   start + len(pair),
		}
		if rejected := visit(f); rejected != nil {
			return rejected
		}
	}
	return nil
}

// hiddenField refuses a body in which a backend could find a form field that we
// would miss, if that field matters. There are two ways to hide one. JSON or a
// file may come under a form's Content-Type, so that the backend splits it into
// fields. Or the field follows a semicolon, which older parsers take for an &.
func (r request) hiddenField(matters func(name string, value text) bool) *refusal.Refusal {
	switch {
	case r.alsoForm && r.hasPair(matters):
		return refusal.New(refusal.InvalidUpload, "The body is not a form, yet it could be read as one. Send the Content-Type that fits it.")
	case r.layout == urlencodedForm && r.hasPairAfterSemicolon(matters):
		return refusal.New(refusal.InvalidUpload, "The form or query has a field after a semicolon. Separate fields with & and write a semicolon as %%3B.")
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

// anyPair splits form at the separator, and reports whether a pair in it matters.
func anyPair(form []byte, separator string, matters func(name string, value text) bool) bool {
	for pair := range bytes.SplitSeq(form, []byte(separator)) {
		name, value, found := bytes.Cut(pair, []byte("="))
		name = name[:min(len(name), maxNameBytes)]
		// Nearly every piece of a binary file is passed over here, before its name is copied.
		if base, _, _ := bytes.Cut(name, []byte("[")); !found || len(name) == 0 || !utf8.Valid(base) {
			continue
		}
		if matters(text{name, formEscapes}.String(), text{value, formEscapes}) {
			return true
		}
	}
	return false
}
