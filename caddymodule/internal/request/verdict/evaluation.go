package verdict

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/rawjson"
)

const (
	// maxScalar is the longest string or number, in bytes of JSON, that CEL gets to see.
	maxScalar = 1 << 20
	// maxChildren is the largest array or object that CEL gets to look into.
	maxChildren = 10_000
	// CEL counts a value as one step whatever its size, so bytes have a budget of
	// their own: maxPasses times the body's length, plus spareBytes.
	maxPasses  = 16
	spareBytes = 64 << 20
)

// evaluation gives one run of an expression its values from the answer.
type evaluation struct {
	reading *reading
	inputs  []input
	values  []ref.Val // of inputs; nil until read

	bodyFailed bool  // json() or length() was called on a body that it cannot read
	spent      int64 // bytes of values handed to CEL
}

// overspent reports whether the evaluation has used up its budget of bytes.
func (ev *evaluation) overspent() bool {
	return ev.spent > maxPasses*int64(len(ev.reading.root))+spareBytes
}

var errOverspent = errors.New("too many steps")

// Parent is part of interpreter.Activation.
func (*evaluation) Parent() interpreter.Activation { return nil }

// ResolveName is part of interpreter.Activation.
func (ev *evaluation) ResolveName(name string) (any, bool) {
	i := slices.IndexFunc(ev.inputs, func(in input) bool { return in.variable == name })
	if i < 0 {
		return nil, false
	}
	if ev.values[i] == nil {
		ev.values[i] = ev.read(ev.inputs[i])
	} else if text, ok := ev.values[i].(types.String); ok {
		ev.spent += int64(len(text))
	}
	if ev.overspent() {
		return types.WrapErr(errOverspent), true
	}
	return ev.values[i], true
}

// read returns the value of one call.
func (ev *evaluation) read(in input) ref.Val {
	rd := ev.reading
	var value ref.Val
	switch in.function {
	case jsonFunction:
		return ev.readJSON(in)
	case headerFunction:
		value = types.String(header(rd.answer.Header, in.argument))
	case statusFunction:
		value = types.Int(rd.answer.Status)
	case lengthFunction:
		body, ok := rd.content()
		if !ok {
			ev.bodyFailed = true
			return types.NewErr("the body cannot be read")
		}
		value = types.Int(len(body))
	case filesFunction:
		count, ok := rd.answer.Files[in.argument]
		if !ok {
			return types.NewErr("%s was not counted in the request", in)
		}
		value = types.Int(count)
	}
	if rd.explain {
		rd.note(in.String(), shorten(fmt.Sprintf("%#v", value.Value())))
	}
	return value
}

func (ev *evaluation) readJSON(in input) ref.Val {
	value, ok := ev.reading.valueAt(in.argument)
	if !ok {
		ev.bodyFailed = true
		return types.NewErr("the body cannot be read as JSON")
	}
	if ev.reading.explain {
		ev.reading.note(in.String(), describe(value))
	}
	return ev.NativeToValue(value)
}

// NativeToValue implements types.Adapter: it turns JSON into a CEL value. Lists
// and maps keep their children as JSON and call it only for those that the
// expression touches, so the rest is never decoded.
func (ev *evaluation) NativeToValue(native any) ref.Val {
	raw, ok := native.(rawjson.Value)
	if !ok {
		return types.DefaultTypeAdapter.NativeToValue(native)
	}
	ev.spent += int64(len(raw))
	switch {
	case ev.overspent():
		return types.WrapErr(errOverspent)
	case raw == rawjson.Missing || raw == "null":
		return types.NullValue
	case raw == "true" || raw == "false":
		return types.Bool(raw == "true")
	case raw.IsArray() || raw.IsObject():
		return ev.container(raw)
	case raw.IsString() && len(raw) > maxScalar:
		return ev.oversized(types.StringType, characters(raw))
	case raw.IsString():
		return types.String(raw.Text())
	case len(raw) > maxScalar:
		ev.reading.beyondLimits = true
		return types.NewErr("a number is too long")
	}
	return number(string(raw))
}

// number returns an int for a whole number, however it is written, or else a
// double. NaN, Infinity and -Infinity are doubles.
func number(text string) ref.Val {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return types.Int(n)
	}
	f, _ := strconv.ParseFloat(text, 64) // out of range gives an infinity
	if f == math.Trunc(f) && math.Abs(f) <= 1<<53 {
		return types.Int(f)
	}
	return types.Double(f)
}

// container turns an array into a list, and an object into a map.
func (ev *evaluation) container(raw rawjson.Value) ref.Val {
	var keys, values []rawjson.Value
	count, keyBytes := 0, 0
	for key, value := range raw.Children() {
		count++
		keyBytes += len(key)
		if count <= maxChildren {
			keys, values = append(keys, key), append(values, value)
		}
	}
	switch {
	case raw.IsArray() && count > maxChildren:
		return ev.oversized(types.ListType, count)
	case raw.IsArray():
		return types.NewDynamicList(ev, values)
	case count > maxChildren || keyBytes > maxScalar:
		return ev.oversized(types.MapType, count)
	}
	members := make(map[string]any, count)
	for i, key := range keys {
		members[key.Text()] = values[i]
	}
	return types.NewStringInterfaceMap(ev, members)
}

// characters counts the code points of a string without decoding it. An escape
// is one, and so are two escapes that form a UTF-16 surrogate pair.
func characters(str rawjson.Value) int {
	rest := string(str[1 : len(str)-1])
	count := utf8.RuneCountInString(rest)
	afterHighSurrogate := false
	for {
		i := strings.IndexByte(rest, '\\')
		if i < 0 {
			return count
		}
		length, unit := len(`\n`), uint64(0)
		if rest[i+1] == 'u' {
			length = len(`\u0000`)
			unit, _ = strconv.ParseUint(rest[i+2:i+length], 16, 16) // validated with the body
		}
		count -= length - 1
		if afterHighSurrogate && i == 0 && unit >= 0xDC00 && unit <= 0xDFFF {
			count--
		}
		afterHighSurrogate, rest = unit >= 0xD800 && unit <= 0xDBFF, rest[i+length:]
	}
}

// oversized stands in for a string, list or map that is too large to decode. An
// expression can ask its size() and type(), and compare it with what has another size.
type oversized struct {
	actual *types.Type
	size   int
}

func (ev *evaluation) oversized(actual *types.Type, size int) ref.Val {
	ev.reading.beyondLimits = true
	return oversized{actual, size}
}

var (
	oversizedType = types.NewOpaqueType("oversized").WithTraits(traits.SizerType)
	errOversized  = errors.New("the value is too large to look into")
)

func (o oversized) Size() ref.Val { return types.Int(o.size) }
func (oversized) Type() ref.Type  { return oversizedType }
func (o oversized) Value() any    { return o }

func (oversized) ConvertToNative(reflect.Type) (any, error) { return nil, errOversized }

func (o oversized) ConvertToType(t ref.Type) ref.Val {
	if t == types.TypeType {
		return o.actual
	}
	return types.WrapErr(errOversized)
}

func (o oversized) Equal(other ref.Val) ref.Val {
	if sized, ok := other.(traits.Sizer); ok && sized.Size() == o.Size() {
		return types.WrapErr(errOversized)
	}
	return types.False
}

// kinds ends a sentence with the type of each input that was read. Unlike their
// values, the types are safe to log.
func (ev *evaluation) kinds() string {
	var parts []string
	for i, value := range ev.values {
		switch value := value.(type) {
		case nil:
		case types.Null:
			parts = append(parts, ev.inputs[i].String()+" is missing or null")
		default:
			parts = append(parts, ev.inputs[i].String()+" is of type "+value.Type().TypeName())
		}
	}
	if len(parts) == 0 {
		return ""
	}
	return " when " + strings.Join(parts, ", ")
}
