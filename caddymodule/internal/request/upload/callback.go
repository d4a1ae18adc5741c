package upload

import (
	"bytes"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/rawjson"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
	"github.com/scanmeter/scanmeter/caddymodule/internal/webhook"
)

const callbackField = "callback_url"

var callbackName = newFieldName(callbackField)

func isCallback(name string, _ text) bool {
	_, ok := callbackName.inForm(name)
	return ok
}

// CallbackInQuery reports whether a backend could find callback_url in a URL's query.
func CallbackInQuery(u *url.URL) bool { return queryOf(u).hasPair(isCallback) }

// maySpellCallback reports whether a lax parser could find callback_url in a body
// that is not valid JSON. It could if the body has the word, a NUL as UTF-16 has,
// or an escape that can stand for a letter.
func maySpellCallback(doc []byte) bool {
	const stem = "callbac" // without the k, which the Kelvin sign also matches
	for i := 0; i < len(doc); i++ {
		rest := doc[i:]
		switch rest[0] {
		case 0:
			return true
		case 'c', 'C':
			if len(rest) >= len(stem) && bytes.EqualFold(rest[:len(stem)], []byte(stem)) {
				return true
			}
		case '\\':
			if len(rest) >= len(`\u0000`) && !harmlessEscape(rest) {
				return true
			}
			i++
		}
	}
	return false
}

// harmlessEscape reports whether text starts with a JSON escape of anything but a letter.
func harmlessEscape(escape []byte) bool {
	if escape[1] != 'u' {
		return strings.IndexByte(`"\/bfnrt`, escape[1]) >= 0
	}
	code, err := strconv.ParseUint(string(escape[2:6]), 16, 16)
	return err == nil && (code < 'A' || code > 'z')
}

// TakeCallback takes callback_url out of a body: every top-level JSON member or
// form field of that name, in any case and however it is escaped. Null and empty
// values are removed too, and give no URL. The URL itself is not checked.
//
// The slices of rest lie in body and add up to the bytes that the client sent,
// less the field and one separator. Without the field, rest is body alone.
//
// It refuses values that differ or are not strings, and a body that it cannot
// read if a backend might still find the field in it.
func TakeCallback(header http.Header, body []byte) (callback string, rest [][]byte, rejected *refusal.Refusal) {
	req, rejected := read(header, body)
	t := taker{body: body}
	if rejected == nil {
		rejected = req.hiddenField(isCallback)
	}
	switch {
	case rejected != nil, req.layout == rawFile:
	case req.layout == jsonText:
		_, invalid := req.json()
		if invalid == nil {
			rejected = eachValue(rawjson.View(body), t.jsonValue)
		} else if maySpellCallback(body) {
			rejected = invalid
		}
	default:
		rejected = req.eachField(t.formField)
	}
	if rejected != nil {
		return "", nil, rejected
	}
	return t.url, append(t.rest, body[t.resume:]), nil
}

// taker is shown the members or fields of a body in order, and cuts some out.
type taker struct {
	body []byte
	url  string

	rest    [][]byte // the pieces of the body that stay, up to resume
	resume  int      // the offset of the first byte that is neither in rest nor cut out
	lastEnd int      // the offset at which the previous member or field ended
	keptAny bool     // some member or field has stayed
	taken   int      // the number of those that were cut out
}

func (t *taker) jsonValue(v jsonValue) *refusal.Refusal {
	if len(v.path) != 1 {
		return nil
	}
	if !callbackName.inJSON(v.path) {
		t.keep(v.start, v.end)
		return nil
	}
	if v.IsString() {
		return t.take(v.start, v.end, textOf(v.Value), true)
	}
	return t.take(v.start, v.end, text{}, v.Value == "null")
}

func (t *taker) formField(f field) *refusal.Refusal {
	subscript, ok := callbackName.inForm(f.name)
	if !ok {
		t.keep(f.start, f.end)
		return nil
	}
	if f.encoded != nil {
		return f.encoded
	}
	return t.take(f.start, f.end, f.value, subscript == "" && !f.attached)
}

// keep notes a member or field that stays in the body.
func (t *taker) keep(start, end int) {
	if !t.keptAny && t.taken > 0 {
		t.resume = start // the body began with a cut, so drop the separator after that too
	}
	t.keptAny, t.lastEnd = true, end
}

// take cuts out one callback_url and remembers its value.
func (t *taker) take(start, end int, value text, isString bool) *refusal.Refusal {
	t.taken++
	switch {
	case t.taken > MaxFields:
		return refusal.New(refusal.InvalidUpload, "%s is given more than %d times, which is the limit.", describe(callbackField), MaxFields)
	case !isString:
		return refusal.New(refusal.InvalidUpload, "%s must be a string.", describe(callbackField))
	case len(value.raw) > maxCallbackBytes:
		return refusal.New(refusal.InvalidUpload, "%s is %d bytes long, which is too long for a URL; the limit is %d.", describe(callbackField), len(value.raw), webhook.MaxURL)
	}
	if given := strings.TrimSpace(value.String()); given != "" {
		if t.url != "" && t.url != given {
			return refusal.New(refusal.InvalidUpload, "%s is given more than once, with different values.", describe(callbackField))
		}
		t.url = given
	}
	if t.taken > 1 || t.keptAny {
		start = t.lastEnd // drop the separator before it too
	}
	if start > t.resume {
		t.rest = append(t.rest, t.body[t.resume:start:start])
	}
	t.resume, t.lastEnd = end, end
	return nil
}
