package verdict

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"unsafe"

	"github.com/tidwall/gjson"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
)

// reading is one judgement's access to its answer. It decompresses and
// validates the body once, and only if the rule asks for it.
type reading struct {
	answer  Answer
	space   *spool.Space
	maxSize int64

	opened   bool
	expanded *spool.Buffer // the decompressed body, if it was compressed
	// Once opened, exactly one of these three is set.
	root    rawJSON
	refusal Verdict
	err     error

	// beyondLimits is set once the body, or a value in it, has proved too large,
	// too deep or too strangely encoded for the rule to look into.
	beyondLimits bool

	explain bool
	lookups []Lookup
}

// document returns the body as valid JSON, or false with refusal or err set.
// The result points into a spool buffer, so no part of it may outlive close.
func (rd *reading) document() (rawJSON, bool) {
	if !rd.opened {
		rd.opened = true
		rd.root, rd.refusal, rd.err = rd.open()
		if rd.root == missing && rd.refusal != notJSON {
			rd.beyondLimits = true
		}
	}
	return rd.root, rd.root != missing
}

var notJSON = unreadable("the body is not JSON")

func (rd *reading) open() (rawJSON, Verdict, error) {
	if rd.answer.Body.Len() > rd.maxSize {
		return missing, unreadable("the body is over the limit of %d bytes", rd.maxSize), nil
	}
	body, err := rd.answer.Body.Bytes()
	if err != nil {
		return missing, Verdict{}, err
	}
	if name := contentCoding(rd.answer.Header); name != identity {
		rd.expanded = rd.space.NewBuffer(rd.maxSize)
		if err := decompress(rd.expanded, body, name); err != nil {
			refusal, err := rd.undecodable(name, err)
			return missing, refusal, err
		}
		if body, err = rd.expanded.Bytes(); err != nil {
			return missing, Verdict{}, err
		}
	}
	if len(body) == 0 {
		return missing, Verdict{Outcome: Failure}, nil
	}

	text := strings.TrimPrefix(unsafe.String(&body[0], len(body)), "\uFEFF")
	switch {
	case tooDeep(text):
		return missing, unreadable("the body nests deeper than %d levels", MaxDepth), nil
	case !gjson.Valid(text):
		return missing, notJSON, nil
	}
	return rawJSON(strings.TrimSpace(text)), Verdict{}, nil
}

// undecodable sorts an error of decompress into a verdict or a failure of ours.
func (rd *reading) undecodable(name coding, err error) (Verdict, error) {
	switch {
	case errors.Is(err, spool.ErrFull):
		return Verdict{}, err
	case errors.Is(err, spool.ErrTooLarge):
		return unreadable("the body decompresses to more than the limit of %d bytes", rd.maxSize), nil
	case errors.Is(err, errUnknownCoding):
		return unreadable("the body's Content-Encoding, %.40q, is not one of gzip, deflate and zstd", name), nil
	case errors.Is(err, errWindowTooLarge):
		return unreadable("the body's zstd window is over the limit of %d bytes", maxZstdWindow), nil
	}
	return Verdict{Outcome: CutOff, Cause: "the body's " + string(name) + " stream is truncated or corrupt"}, nil
}

// header returns all values of a field as one, as HTTP defines it, so that two
// lines that each give a cost make no number.
func header(h http.Header, name string) string {
	return strings.Join(h.Values(name), ", ")
}

func (rd *reading) note(call, value string) {
	if lookup := (Lookup{call, value}); !slices.Contains(rd.lookups, lookup) {
		rd.lookups = append(rd.lookups, lookup)
	}
}

func (rd *reading) close() {
	if rd.expanded != nil {
		_ = rd.expanded.Close() // the verdict stands whatever becomes of a temporary file
	}
}
