package upload

import (
	"net/http"
	"strings"
)

const callbackField = "callback_url"

// TakeCallback takes callback_url out of a body: every top-level JSON member or
// form field of that name, in any case and however it is escaped. Null and empty
// values are removed too, and give no URL. The URL itself is not checked.
//
// The slices of rest lie in body and add up to the bytes that the client sent,
// less the field and one separator. Without the field, rest is body alone.
//
// It refuses values that differ or are not strings, and a body that it cannot
// read, in which a backend might still find the field.
func TakeCallback(header http.Header, body []byte) (url string, rest [][]byte, refusal *Refusal) {
	req, refusal := read(header, body)
	t := taker{name: newFieldName(callbackField), body: body}
	if refusal == nil {
		refusal = req.hiddenField(func(name string, _ text) bool {
			_, ok := t.name.inForm(name)
			return ok
		})
	}
	switch {
	case refusal != nil, req.layout == rawFile:
	case req.layout == jsonText:
		refusal = eachValue(body, t.jsonValue)
	default:
		refusal = req.eachField(t.formField)
	}
	if refusal != nil {
		return "", nil, refusal
	}
	return t.url, append(t.rest, body[t.resume:]), nil
}

// taker is shown the members or fields of a body in order, and cuts some out.
type taker struct {
	name fieldName
	body []byte
	url  string

	rest    [][]byte
	resume  int // where the bytes that are not yet in rest start
	lastEnd int // of the member before
	keptAny bool
	taken   int
}

func (t *taker) jsonValue(v jsonValue) *Refusal {
	if len(v.path) != 1 {
		return nil
	}
	if !t.name.inJSON(v.path) {
		t.keep(v.start, v.end)
		return nil
	}
	value, isText := v.text()
	return t.take(v.start, v.end, value, isText || string(v.raw) == "null")
}

func (t *taker) formField(f field) *Refusal {
	subscript, ok := t.name.inForm(f.name)
	if !ok {
		t.keep(f.start, f.end)
		return nil
	}
	return t.take(f.start, f.end, f.value, subscript == "" && !f.attached)
}

func (t *taker) keep(start, end int) {
	if !t.keptAny && t.taken > 0 {
		t.resume = start // what stood first goes with the separator after it
	}
	t.keptAny, t.lastEnd = true, end
}

func (t *taker) take(start, end int, value text, isString bool) *Refusal {
	switch t.taken++; {
	case t.taken > MaxFields:
		return refuse(Invalid, "%s is given more than %d times, which is the limit.", describe(callbackField), MaxFields)
	case !isString:
		return refuse(Invalid, "%s must be a string.", describe(callbackField))
	case len(value.raw) > maxCallbackBytes:
		return refuse(Invalid, "%s is %d bytes long, which is too long for a URL.", describe(callbackField), len(value.raw))
	}
	if url := strings.TrimSpace(value.String()); url != "" {
		if t.url != "" && t.url != url {
			return refuse(Invalid, "%s is given more than once, with different values.", describe(callbackField))
		}
		t.url = url
	}
	if t.taken > 1 || t.keptAny {
		start = t.lastEnd // it goes with the separator before it
	}
	if start > t.resume {
		t.rest = append(t.rest, t.body[t.resume:start:start])
	}
	t.resume, t.lastEnd = end, end
	return nil
}
