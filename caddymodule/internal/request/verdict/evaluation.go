package verdict

import (
	"errors"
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
)

const (
	// maxScalar is the longest string or number, in bytes of JSON, that CEL gets to see.
	maxScalar = 1 << 20
	// maxChildren is the largest array or object that CEL gets to look into.
	maxChildren = 10_000
	// CEL counts a value as one step whatever its size, so an evaluation may
	// also pass over the body only maxPasses times, plus spareBytes.
	maxPasses  = 16
	spareBytes = 64 << 20
)

// evaluation gives one run of an expression its values from the answer.
type evaluation struct {
	reading *reading
	inputs  []input
	values  []ref.Val // of inputs; nil until read

	lackedDocument bool  // json() was called on a body that is not JSON
	spent          int64 // bytes of values handed to CEL
}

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

func (ev *evaluation) read(in input) ref.Val {
	rd := ev.reading
	if in.function == filesFunction {
		if rd.explain {
			rd.note(in.String(), strconv.Itoa(rd.answer.Files))
		}
		return types.Int(rd.answer.Files)
	}
	if in.function == headerFunction {
		value := header(rd.answer.Header, in.argument)
		if rd.explain {
			rd.note(in.String(), shorten(strconv.Quote(value)))
		}
		return types.String(value)
	}
	root, ok := rd.document()
	if !ok {
		ev.lackedDocument = true
		return types.NewErr("the body cannot be read as JSON")
	}
	value := root.get(in.argument)
	if rd.explain {
		rd.note(in.String(), value.describe())
	}
	return ev.NativeToValue(value)
}

// NativeToValue is types.Adapter. Lists and maps hold their children as rawJSON
// and call it for those that the expression touches, so the rest is never decoded.
func (ev *evaluation) NativeToValue(native any) ref.Val {
	raw, ok := native.(rawJSON)
	if !ok {
		return types.DefaultTypeAdapter.NativeToValue(native)
	}
	ev.spent += int64(len(raw))
	switch {
	case ev.overspent():
		return types.WrapErr(errOverspent)
	case raw == missing || raw == "null":
		return types.NullValue
	case raw == "true" || raw == "false":
		return types.Bool(raw == "true")
	case raw.isArray() || raw.isObject():
		return ev.container(raw)
	case raw.isString() && len(raw) > maxScalar:
		return ev.oversized(types.StringType, characters(raw))
	case raw.isString():
		return types.String(raw.text())
	case len(raw) > maxScalar:
		ev.reading.beyondLimits = true
		return types.NewErr("a number is too long")
	}
	return number(string(raw))
}

// number returns an int for a whole number, however it is written, or else a double.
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

func (ev *evaluation) container(raw rawJSON) ref.Val {
	var keys, values []rawJSON
	count, keyBytes := 0, 0
	for key, value := range raw.children() {
		count++
		keyBytes += len(key)
		if count <= maxChildren {
			keys, values = append(keys, key), append(values, value)
		}
	}
	switch {
	case raw.isArray() && count > maxChildren:
		return ev.oversized(types.ListType, count)
	case raw.isArray():
		return types.NewDynamicList(ev, values)
	case count > maxChildren || keyBytes > maxScalar:
		return ev.oversized(types.MapType, count)
	}
	members := make(map[string]any, count)
	for i, key := range keys {
		members[key.text()] = values[i]
	}
	return types.NewStringInterfaceMap(ev, members)
}

// characters counts the code points of a string without decoding it.
func characters(str rawJSON) int {
	rest := string(str[1 : len(str)-1])
	count := utf8.RuneCountInString(rest)
	for afterHighSurrogate := false; ; {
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
		if afterHighSurrogate && i == 0 && unit>>10 == 0xDC00>>10 {
			count--
		}
		afterHighSurrogate, rest = unit>>10 == 0xD800>>10, rest[i+length:]
	}
}

// oversized stands in for a string, list or map that is too large for the heap.
// It answers size(), type() and whether it differs from something else.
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

// kinds lists what each input that was read turned out to be.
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
