package route

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

// idMark stands for a task's id in a Template.
const idMark = "{id}"

// Template is a status or result path of a task API, such as /tasks/{id}/result or /result?task={id}.
type Template struct {
	// before and after are the path on either side of the id. If the id is in the query, before is the whole path.
	before, after string
	// parameter is the query parameter that has the id, or "".
	parameter string
}

var templateForm = regexp.MustCompile(`^(/[^*{}?#% ]*)(?:\{id\}([^*{}?#% ]*)|\?([\w.-]+)=\{id\})$`)

// ParseTemplate reads a status or result path.
func ParseTemplate(text string) (Template, error) {
	parts := templateForm.FindStringSubmatch(text)
	if parts == nil || !PlainPath(text) || strings.Contains(text, ";") {
		return Template{}, fmt.Errorf("%q is not a plain path with {id} in it once and no wildcard, such as /tasks/{id}/result or /result?task={id}", text)
	}
	return Template{before: parts[1], after: parts[2], parameter: parts[3]}, nil
}

// String returns the template as it was written.
func (t Template) String() string {
	if t.parameter != "" {
		return t.before + "?" + t.parameter + "=" + idMark
	}
	return t.before + idMark + t.after
}

// fixedLength is the number of bytes in the template's path, less the id.
func (t Template) fixedLength() int { return len(t.before) + len(t.after) }

// id returns the id in u if u has exactly the template's form, and otherwise "".
func (t Template) id(u *url.URL) string {
	if t.parameter != "" {
		query, err := url.ParseQuery(u.RawQuery)
		if err != nil || u.Path != t.before || t.mentions(u) != 1 {
			return ""
		}
		return query.Get(t.parameter)
	}
	rest, starts := strings.CutPrefix(u.Path, t.before)
	id, ends := strings.CutSuffix(rest, t.after)
	if !starts || !ends || strings.Contains(id, "/") {
		return ""
	}
	return id
}

// possibly reports whether some backend could take u for the template's path, or for one below
// it. It ignores letter case, ;parameters, a trailing slash, and an ending such as .json.
func (t Template) possibly(u *url.URL) bool {
	path, before := strings.ToLower(LoosePath(u.Path)), strings.ToLower(t.before)
	if t.parameter != "" {
		before = LoosePath(before)
		return path == before || strings.HasPrefix(path, before) && t.inQuery(u)
	}
	rest, starts := strings.CutPrefix(path, before)
	_, below, _ := strings.Cut(strings.ToLower(t.after), "/")
	below, _, _ = strings.Cut(strings.TrimSuffix(below, "/"), ".")
	return starts && rest != "" && (below == "" || strings.Contains(rest, "/"+below))
}

// inQuery reports whether some backend could find a task's id in u's query.
func (t Template) inQuery(u *url.URL) bool { return t.parameter != "" && t.mentions(u) > 0 }

// mentions counts the parameters of u that some backend could take for the template's. For
// task_id those are Task_ID, task.id and task_id[] too, also after a semicolon.
func (t Template) mentions(u *url.URL) (count int) {
	for pair := range strings.FieldsFuncSeq(u.RawQuery, func(c rune) bool { return c == '&' || c == ';' }) {
		escaped, _, _ := strings.Cut(pair, "=")
		name, err := url.QueryUnescape(escaped)
		if err != nil || bareName(name) == bareName(t.parameter) {
			count++
		}
	}
	return count
}

// ornaments are the parts of a parameter's name that some backend ignores: a subscript, and all but letters and digits.
var ornaments = regexp.MustCompile(`(?s)\[.*\].*|\x00.*|[^a-z0-9]`)

func bareName(name string) string { return ornaments.ReplaceAllString(strings.ToLower(name), "") }
