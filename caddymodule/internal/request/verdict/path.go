package verdict

import (
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/rawjson"
)

// follow takes the leading names and indexes of a GJSON path, and a final count.
// It returns the value that it reached, or Missing. If the path goes on with a
// query, wildcard or modifier, it also returns that rest, for gjson to follow.
//
// gjson does not get the whole path, for two reasons. It copies each string with
// an escape that it passes. And of two members with one name it takes the first,
// where the parsers that clients use take the last.
func follow(v rawjson.Value, path string) (reached rawjson.Value, rest string, done bool) {
	for v != rawjson.Missing {
		step, rest, more := cutStep(path)
		switch {
		case step == "@this":
		case path == "#" && v.IsArray():
			v = count(v)
		case step == "" || strings.ContainsAny(step[:1], "#@[{!") || strings.ContainsAny(step, "*?"):
			return v, path, false
		case v.IsArray():
			v = element(v, step)
		default:
			v = member(v, unescapeStep(step))
		}
		if !more {
			break
		}
		path = rest
	}
	return v, "", true
}

// query has gjson follow a path. If v has non-finite numbers, it must have been respelled.
func query(v rawjson.Value, path string) rawjson.Value {
	// gjson would search a string's text for something that looks like JSON.
	if !v.IsObject() && !v.IsArray() && !strings.HasPrefix(path, "@") {
		return rawjson.Missing
	}
	// gjson drops a final count when the query before it matches nothing.
	if selection, ok := strings.CutSuffix(path, "|#"); ok && !strings.HasSuffix(selection, `\`) {
		return query(query(v, selection), "#")
	}
	// A modifier such as @fromstr can make JSON out of text that nothing has checked.
	found, _ := rawjson.ParseRespelled(gjson.Get(string(v), path).Raw, MaxDepth)
	return found
}

// count returns the number of an array's elements.
func count(array rawjson.Value) rawjson.Value {
	n := 0
	for range array.Children() {
		n++
	}
	return rawjson.Value(strconv.Itoa(n))
}

// cutStep splits a path at its first dot or bar that is not escaped.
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

// unescapeStep removes the backslashes that let a name hold a dot or a bar.
func unescapeStep(step string) string {
	before, after, found := strings.Cut(step, `\`)
	if !found || after == "" {
		return before
	}
	return before + after[:1] + unescapeStep(after[1:])
}

// member returns the last member of an object that has the name, however its
// key is escaped, or Missing.
//
// Backends tend to put the member that tells success first or last. Two shortcuts
// find it there without a walk over the others.
func member(object rawjson.Value, name string) rawjson.Value {
	if !object.IsObject() {
		return rawjson.Missing
	}
	// A plain name has no other spelling than with \u escapes.
	isPlain := !strings.ContainsFunc(name, func(c rune) bool { return c < ' ' || c == '"' || c == '\\' || c == '/' })
	if key, value := lastLiteral(object); isPlain && key == name && value != rawjson.Missing {
		return value
	}
	found, isFirst := rawjson.Missing, true
	for key, value := range object.Children() {
		if key.Equals(name) {
			found = value
			if isFirst && isPlain && appearsOnce(string(object), name) {
				break
			}
		}
		isFirst = false
	}
	return found
}

// appearsOnce reports whether text surely spells a plain name only once.
func appearsOnce(text, name string) bool {
	return !strings.Contains(text, `\u`) && strings.Count(text, name) == 1
}

// lastLiteral returns an object's last member, with its key as it is spelled,
// if its value is a number, a boolean or null, and its key holds no quote.
func lastLiteral(object rawjson.Value) (key string, value rawjson.Value) {
	inside := string(object[:len(object)-1])
	colon := strings.LastIndexAny(inside, `:"]}`)
	if colon < 0 || inside[colon] != ':' {
		return "", rawjson.Missing
	}
	head := strings.TrimSuffix(strings.TrimSpace(inside[:colon]), `"`)
	quote := strings.LastIndexByte(head, '"')
	if quote < 1 || head[quote-1] == '\\' {
		return "", rawjson.Missing
	}
	return head[quote+1:], rawjson.Value(strings.TrimSpace(inside[colon+1:]))
}

// element returns the element of an array at an index given in decimal, or Missing.
func element(array rawjson.Value, index string) rawjson.Value {
	skip, err := strconv.ParseUint(index, 10, 64)
	if err != nil {
		return rawjson.Missing
	}
	for _, value := range array.Children() {
		if skip == 0 {
			return value
		}
		skip--
	}
	return rawjson.Missing
}
