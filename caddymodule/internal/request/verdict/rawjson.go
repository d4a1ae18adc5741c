package verdict

import (
	"iter"
	"strconv"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"
)

// rawJSON is the text of one valid JSON value, with no space around it.
//
// It finds members itself, for two things that gjson does otherwise. gjson
// copies every string with an escape that it visits, which for a page of OCR
// text is the whole answer. And of two members with one name it takes the
// first, where the parsers that clients use take the last.
type rawJSON string

// missing is the result of looking for what is not there.
const missing rawJSON = ""

func (r rawJSON) isObject() bool { return r != missing && r[0] == '{' }
func (r rawJSON) isArray() bool  { return r != missing && r[0] == '[' }
func (r rawJSON) isString() bool { return r != missing && r[0] == '"' }

// text returns the content of a string.
func (r rawJSON) text() string { return gjson.Parse(string(r)).Str }

// get returns the value at a GJSON path. It follows names and indexes itself
// and gives gjson the rest, from the first count, query, wildcard or modifier.
func (r rawJSON) get(path string) rawJSON {
	for more := true; more && r != missing; {
		var step, rest string
		step, rest, more = cutStep(path)
		switch {
		case step == "@this":
		case step == "" || strings.ContainsAny(step[:1], "#@[{!") || strings.ContainsAny(step, "*?"):
			return r.query(path)
		case r.isArray():
			r = r.element(step)
		default:
			r = r.member(unescapeStep(step))
		}
		path = rest
	}
	return r
}

func (r rawJSON) query(path string) rawJSON {
	// gjson would search a string's text for something that looks like JSON.
	if !r.isObject() && !r.isArray() && !strings.HasPrefix(path, "@") {
		return missing
	}
	// gjson drops a final count when the query before it matches nothing.
	if selection, ok := strings.CutSuffix(path, "|#"); ok && !strings.HasSuffix(selection, `\`) {
		return r.query(selection).query("#")
	}
	// A modifier such as @fromstr can make JSON out of text that nothing has checked.
	found := strings.TrimSpace(gjson.Get(string(r), path).Raw)
	if tooDeep(found) || !gjson.Valid(found) {
		return missing
	}
	return rawJSON(found)
}

func cutStep(path string) (step, rest string, more bool) {
	for i := 0; i < len(path); i++ {
		switch path[i] {
		case '\\':
			i++
		case '.', '|':
			return path[:i], path[i+1:], true
		}
	}
	return path, "", false
}

func unescapeStep(step string) string {
	before, after, found := strings.Cut(step, `\`)
	if !found || after == "" {
		return before
	}
	return before + after[:1] + unescapeStep(after[1:])
}

// member returns the last member of an object that has the name, however its
// key is escaped.
func (r rawJSON) member(name string) rawJSON {
	if !r.isObject() {
		return missing
	}
	// A verdict is as a rule the first or the last member, and then no walk over the others is needed.
	plain := !strings.ContainsFunc(name, func(c rune) bool { return c < ' ' || c == '"' || c == '\\' || c == '/' })
	if key, value := r.lastLiteral(); plain && key == name && value != missing {
		return value
	}
	found, first := missing, true
	longestSpelling := len(`""`) + len(name)*len(`\u0000`)
	for key, value := range r.children() {
		if len(key) <= longestSpelling && key.text() == name {
			if found = value; first && plain && !strings.Contains(string(r), `\u`) && strings.Count(string(r), name) == 1 {
				break
			}
		}
		first = false
	}
	return found
}

// lastLiteral returns an object's last member, with its key as it is spelled,
// if its value is a number, a boolean or null, and its key holds no quote.
func (r rawJSON) lastLiteral() (key string, value rawJSON) {
	const space = " \t\r\n"
	inside := string(r[:len(r)-1])
	colon := strings.LastIndexAny(inside, `:"]}`)
	if colon < 0 || inside[colon] != ':' {
		return "", missing
	}
	head := strings.TrimSuffix(strings.TrimRight(inside[:colon], space), `"`)
	quote := strings.LastIndexByte(head, '"')
	if quote < 1 || head[quote-1] == '\\' {
		return "", missing
	}
	return head[quote+1:], rawJSON(strings.Trim(inside[colon+1:], space))
}

func (r rawJSON) element(index string) rawJSON {
	skip, err := strconv.ParseUint(index, 10, 64)
	if err != nil {
		return missing
	}
	for _, value := range r.children() {
		if skip == 0 {
			return value
		}
		skip--
	}
	return missing
}

// children yields an object's keys and values, or an array's elements with
// missing for a key.
func (r rawJSON) children() iter.Seq2[rawJSON, rawJSON] {
	return func(yield func(key, value rawJSON) bool) {
		for rest := string(r[1 : len(r)-1]); ; {
			var key, value rawJSON
			if r.isObject() {
				key, rest = cutValue(rest)
			}
			if value, rest = cutValue(rest); value == missing || !yield(key, value) {
				return
			}
		}
	}
}

// cutValue returns the first key or value in the inside of a valid array or
// object, and what follows it.
func cutValue(s string) (value rawJSON, rest string) {
	for s != "" && isSeparator(s[0]) {
		s = s[1:]
	}
	end := 0
	switch {
	case s == "":
	case s[0] == '"':
		end = stringEnd(s, 0)
	case s[0] == '{' || s[0] == '[':
		end, _ = containerEnd(s)
	default:
		for end < len(s) && !isSeparator(s[end]) {
			end++
		}
	}
	return rawJSON(s[:end]), s[end:]
}

func isSeparator(c byte) bool { return c <= ' ' || c == ',' || c == ':' }

// stringEnd returns the offset just past the string that opens at s[open], or
// len(s) if it never closes.
func stringEnd(s string, open int) int {
	for i := open + 1; ; i++ {
		next := strings.IndexByte(s[i:], '"')
		if next < 0 {
			return len(s)
		}
		i += next
		backslashes := 0
		for s[i-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return i + 1
		}
	}
}

// containerEnd returns the offset just past the first array or object in s. It
// stops, with false, at the first bracket past MaxDepth. s need not be valid.
func containerEnd(s string) (end int, withinDepth bool) {
	depth := 0
	for i := 0; i < len(s); i++ {
		switch s[i] {
		case '"':
			i = stringEnd(s, i) - 1
		case '{', '[':
			if depth++; depth > MaxDepth {
				return i, false
			}
		case '}', ']':
			if depth--; depth <= 0 {
				return i + 1, true
			}
		}
	}
	return len(s), true
}

// tooDeep must be false before gjson sees s, because its validator recurses.
func tooDeep(s string) bool {
	if strings.Count(s, "{")+strings.Count(s, "[") <= MaxDepth {
		return false
	}
	_, withinDepth := containerEnd(s)
	return !withinDepth
}

// describe returns a short copy of the value that is safe to print on one line.
func (r rawJSON) describe() string {
	if r == missing {
		return "null (missing)"
	}
	return shorten(string(r))
}

func shorten(s string) string {
	const shown = 80
	var out strings.Builder
	for i, c := range s {
		switch {
		case i >= shown:
			return out.String() + "… (" + strconv.Itoa(len(s)) + " bytes)"
		case unicode.IsPrint(c):
			out.WriteRune(c)
		default:
			out.WriteByte(' ')
		}
	}
	return out.String()
}
