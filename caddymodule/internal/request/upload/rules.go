// Package upload inspects a request body before the backend sees it: it checks
// files and fields against an operator's rules, counts the documents, and takes
// callback_url out of a job's submission. Wherever backends are known to read
// the same bytes in different ways, it refuses the request rather than guess.
//
// A body may be a large file that is mapped into memory, read-only. Nothing here
// writes to it or copies it, and the time taken is linear in its length. Only
// the slices that [TakeCallback] returns refer to it.
package upload

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// Bounds on the shape of a body, whatever the rules say.
const (
	// MaxDepth is the deepest nesting of JSON arrays and objects.
	MaxDepth = 128
	// MaxFields is the most multipart parts, form fields or files in a body.
	MaxFields = 10_000
	// MaxPages is the most TIFF pages that are measured in a body.
	MaxPages = 10_000

	maxNameBytes     = 1 << 10
	maxPartHeader    = 8 << 10
	maxBoundary      = 256
	maxEscapedJSON   = 1 << 20 // JSON text that has to be unescaped, and so copied, to be read
	maxJSONLayers    = 4       // strings that hold JSON text, one inside another
	maxCallbackBytes = 16 << 10
	otherFieldsBytes = 1 << 20 // what BodyLimit allows besides the files
)

// Type is a kind of file, as told by its content.
type Type string

// The types that [Rules] can accept.
const (
	JPEG Type = "jpeg"
	PNG  Type = "png"
	WebP Type = "webp"
	PDF  Type = "pdf"
	TIFF Type = "tiff"
)

var knownTypes = []Type{JPEG, PNG, WebP, PDF, TIFF}

// ParseType reads a type's name in any case. It takes jpg and tif too.
func ParseType(name string) (Type, error) {
	t := Type(strings.ToLower(name))
	switch {
	case t == "jpg":
		return JPEG, nil
	case t == "tif":
		return TIFF, nil
	case slices.Contains(knownTypes, t):
		return t, nil
	}
	return "", fmt.Errorf("unknown upload type %q; the known types are %s", name, listTypes(knownTypes))
}

func listTypes(types []Type) string {
	names := make([]string, len(types))
	for i, t := range types {
		names[i] = string(t)
	}
	return strings.Join(names, ", ")
}

// Rules says which bodies a route accepts. A zero field is not checked.
//
// Field names match in any case. A name is that of a form field or a top-level
// JSON member; dots reach into objects, as in "document.url".
type Rules struct {
	// MaxSize is the most bytes in one file, after base64 is decoded.
	MaxSize int64
	// Types are the accepted kinds of file.
	Types []Type
	// MaxSide is the most pixels along either side of a JPEG, PNG, WebP or TIFF.
	MaxSide int
	// OneOf names the sources: the fields of which exactly one must have a value.
	OneOf []string
	// MaxItems is the most items in each named list.
	MaxItems map[string]int
	// Refuse lists the fields that a request must not give.
	Refuse []Refused
	// PlainNames refuses a multipart file name that is a path, for backends that
	// store an upload under the name that the client gave it.
	PlainNames bool
}

// BodyLimit is the size past which [Rules.Check] refuses a body whatever it
// holds, so that the caller need not read it. It is 0 without a MaxSize.
//
// It has room for two files (an image and its mask, the two sides of a card), or
// for as many as a list of sources may hold, each in escaped and wrapped
// base64, and for 1 MiB of other fields.
func (r Rules) BodyLimit() int64 {
	if r.MaxSize <= 0 {
		return 0
	}
	files := int64(2)
	for name, limit := range r.MaxItems {
		if len(r.OneOf) == 0 || slices.ContainsFunc(r.OneOf, newFieldName(name).is) {
			files = max(files, int64(limit))
		}
	}
	if r.MaxSize > math.MaxInt64/8/files {
		return math.MaxInt64
	}
	// Base64 takes 4/3 of a file's size. 8/5 leaves room for escapes and line breaks.
	return r.MaxSize*files*8/5 + otherFieldsBytes
}

func (r Rules) checksFiles() bool {
	return r.MaxSize > 0 || len(r.Types) > 0 || r.MaxSide > 0
}
