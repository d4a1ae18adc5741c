package quota_test

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// These tests find the stored types and their fields by reflection, so they cover a field from the moment it is added.

// filler gives every field of a value a value of its own.
type filler struct {
	t    *testing.T
	last uint8
}

func (f *filler) fill(v reflect.Value) {
	f.last = f.last%127 + 1
	switch kind := v.Kind(); {
	case v.CanInt():
		v.SetInt(int64(f.last))
	case v.CanUint():
		v.SetUint(uint64(f.last))
	case kind == reflect.Bool:
		v.SetBool(true)
	case kind == reflect.String:
		v.SetString(fmt.Sprint("not UTF-8: \xff", f.last))
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		f.fill(v.Elem())
	case kind == reflect.Struct:
		for field, value := range v.Fields() {
			if !field.IsExported() {
				f.t.Fatalf("%s.%s is not exported, so it is not stored", v.Type(), field.Name)
			}
			f.fill(value)
		}
	case kind == reflect.Slice, kind == reflect.Array:
		if kind == reflect.Slice {
			v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		}
		for i := range v.Len() {
			f.fill(v.Index(i))
		}
	case kind == reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		f.fill(key)
		f.fill(value)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	case v.Type() == reflect.TypeFor[quota.Command]():
		v.Set(reflect.ValueOf(&quota.Close{}))
	default:
		f.t.Fatalf("%s cannot be stored", v.Type())
	}
}

func sortedKinds() []uint8 { return slices.Sorted(maps.Keys(quota.CommandKinds())) }

func TestEveryFieldOfAnEntryAndOfASnapshotSurvivesARoundTrip(t *testing.T) {
	f := &filler{t: t}
	var entry quota.Entry
	f.fill(reflect.ValueOf(&entry).Elem())
	for _, number := range sortedKinds() {
		command := reflect.New(reflect.TypeOf(quota.CommandKinds()[number]).Elem())
		f.fill(command.Elem())
		entry.Commands = append(entry.Commands, command.Interface().(quota.Command))
	}
	gotEntry, err := quota.DecodeEntry(entry.Encode())
	equal(t, "decoding the entry", err, nil)
	sameContent(t, gotEntry, entry)

	image := new(quota.Image)
	f.fill(reflect.ValueOf(image).Elem())
	gotImage, err := quota.DecodeImage(image.Encode())
	equal(t, "decoding the snapshot", err, nil)
	sameContent(t, gotImage, image)
}

// structsIn returns the struct types that can be reached from the roots.
func structsIn(roots ...reflect.Type) (structs []reflect.Type) {
	for len(roots) > 0 {
		next := roots[0]
		roots = roots[1:]
		switch next.Kind() {
		case reflect.Map:
			roots = append(roots, next.Key(), next.Elem())
		case reflect.Pointer, reflect.Slice, reflect.Array:
			roots = append(roots, next.Elem())
		case reflect.Struct:
			if slices.Contains(structs, next) {
				continue
			}
			structs = append(structs, next)
			for field := range next.Fields() {
				roots = append(roots, field.Type)
			}
		default:
		}
	}
	return structs
}

// entryTypes are the structs that an entry can hold.
func entryTypes() []reflect.Type {
	roots := []reflect.Type{reflect.TypeFor[quota.Entry]()}
	for _, number := range sortedKinds() {
		roots = append(roots, reflect.TypeOf(quota.CommandKinds()[number]))
	}
	return structsIn(roots...)
}

func storedTypes() []reflect.Type {
	return structsIn(append(entryTypes(), reflect.TypeFor[quota.Image]())...)
}

// An older node refuses a field that it does not know, so a field must be left out while it is not in use.
func TestEveryStoredFieldHasANumberAndIsLeftOutWhenUnused(t *testing.T) {
	for _, stored := range storedTypes() {
		for field := range stored.Fields() {
			omit := "omitzero"
			if kind := field.Type.Kind(); kind == reflect.Slice || kind == reflect.Map {
				omit = "omitempty"
			}
			if tag := field.Tag.Get("cbor"); !regexp.MustCompile(`^(-|[1-9]\d*,keyasint,` + omit + `)$`).MatchString(tag) {
				t.Errorf(`%s.%s has the tag %q; give it cbor:"N,keyasint,%s"`, stored, field.Name, tag, omit)
			}
		}
	}
}

// content is a value taken apart.
type content struct {
	values map[string]string  // all that is not zero, by its path
	used   map[string]bool    // the fields that hold any of it, as Type.field
	memory map[uintptr]string // the path of each slice, map and pointer that can be written through
}

// notCompared are the fields in which a state may differ from its snapshot.
var notCompared = []string{
	"State.effects",                                                            // last for one entry
	"State.applying", "State.snapshot", "State.snapshots", "account.copiedFor", // last for one entry or snapshot
	"accountSet.lent",   // says who may be reading
	"State.reader",      // is given by whoever decodes
	"activity.offered",  // only saves work, as TestAStateFromASnapshotGoesOnAsTheOriginalDoes shows
	"activity.keyHolds", // likewise
	"portable.jobKeys",  // is rebuilt with expired keys that the original may have dropped
	// These are the keys of maps, which are compared whole.
	"jobKey.account", "jobKey.key",
	"line.period", "line.limited", "line.limit", "line.cost", "line.family", "line.keyCap", "familyPeriod.family", "familyPeriod.period", "periodID.month", "periodID.trial",
	"offer.included", "offer.overage", "offer.once", "offer.concurrency", "offer.queue",
}

func contentOf[T any](value T) content {
	c := content{values: map[string]string{}, used: map[string]bool{}, memory: map[uintptr]string{}}
	c.add("", reflect.ValueOf(value))
	return c
}

func (c content) add(path string, v reflect.Value) {
	kind := v.Kind()
	if kind == reflect.Pointer && !v.IsNil() || (kind == reflect.Slice || kind == reflect.Map) && v.Len() > 0 {
		c.memory[v.Pointer()] = path
	}
	switch {
	case v.IsZero():
	case kind == reflect.Pointer, kind == reflect.Interface:
		c.add(path, v.Elem())
	case kind == reflect.Struct:
		c.addStruct(path, v)
	case kind == reflect.Map:
		for key, value := range v.Seq2() {
			c.add(fmt.Sprintf("%s[%v]", path, key), value)
		}
	case kind == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8, kind == reflect.Array && v.Type().Elem().Kind() != reflect.Uint8:
		for i := range v.Len() {
			at := fmt.Sprint(i)
			if strings.HasSuffix(path, ".runningJobs") { // their order means nothing
				at = fmt.Sprint(v.Index(i).Elem().FieldByName("ID"))
			}
			c.add(path+"["+at+"]", v.Index(i))
		}
	case kind != reflect.Slice || v.Len() > 0:
		c.values[path] = fmt.Sprint(v)
	}
}

func (c content) addStruct(path string, v reflect.Value) {
	for i := range v.NumField() {
		field, value := v.Type().Field(i), v.Field(i)
		name, before := v.Type().Name()+"."+field.Name, len(c.values)
		if slices.Contains(notCompared, name) {
			continue
		}
		if name == "ticket.account" { // which leads back to the ticket
			value = value.Elem().FieldByName("ID")
		}
		c.add(path+"."+field.Name, value)
		c.used[name] = c.used[name] || len(c.values) > before
	}
}

// sameContent takes an empty list or map for none, and names the first field that differs.
func sameContent[T any](t reporter, got, want T) {
	t.Helper()
	have, wanted := contentOf(got).values, contentOf(want).values
	if maps.Equal(have, wanted) {
		return
	}
	for _, path := range slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(have)), maps.Keys(wanted)))) {
		equal(t, path, have[path], wanted[path])
	}
}

// eachState visits states that, between them, use every field of the state.
func eachState(t *testing.T, visit func(*quota.State)) {
	for seed := range 12 {
		rapid.Custom(func(t *rapid.T) bool {
			g := newGenerator(t)
			for i := range entriesPerRun {
				g.step(t, []func(*rapid.T) quota.Command{g.anything, g.anything, g.trading}[seed%3])
				if i%4 == 0 {
					visit(g.state)
				}
			}
			return true
		}).Example(seed)
	}
	r, _ := busyRig(t)
	visit(r.state)
	r.append(quota.Entry{Open: 5, Reads: quota.Newest + 1}.Encode())
	visit(r.state)
	short, sender := oneNode(t)
	sender.admit(quota.Admitted, monthly(2))
	sender.must(quota.Settling, waitingSettle(sender.admit(quota.Admitted, monthly(2)), 2))
	visit(short.state)
	sender.must(quota.Done, &quota.SetKept{Kept: quota.Kept{Revision: 1, Losses: []quota.Loss{{From: 1, To: 2}}}})
	visit(short.state)
	sender.must(quota.Admitted, short.needing("first", ocr(1)))
	sender.must(quota.Queued, short.needing("second", ocr(1)))
	keyed := short.keyed(monthly(9), 1)
	sender.batch(keyed, &quota.Settle{Request: keyed.Request, Cost: 1, AnswerSize: 5})
	visit(short.state)
	sender.batch(everyCommand()...)
	visit(short.state)
	restored, n := oneNode(t)
	n.beginRestore(7, r.state.Snapshot())
	visit(restored.state)
	swept, n := oneNode(t)
	n.takeSlots(quota.SweptPerEntry + 1)
	n.batch()
	visit(swept.state)
}

func TestEveryFieldOfTheStateSurvivesASnapshot(t *testing.T) {
	used := map[string]bool{}
	eachState(t, func(state *quota.State) {
		sameContent(t, decode(t, state.Snapshot()), state)
		for name, holds := range contentOf(state).used {
			used[name] = used[name] || holds
		}
	})
	// The stored types are copied whole. The others are copied or rebuilt field by field, so each field must have been tried.
	for _, part := range structsIn(reflect.TypeFor[quota.State]()) {
		for field := range part.Fields() {
			name := part.Name() + "." + field.Name
			if part != reflect.TypeFor[quota.Snapshotter]() && part.Name() != "accountCopy" && !field.IsExported() && !used[name] && !slices.Contains(notCompared, name) {
				t.Errorf("no state of eachState uses %s; add one that does", name)
			}
		}
	}
}

// An image is encoded while the state moves on.
func TestAnImageSharesNothingThatTheStateChanges(t *testing.T) {
	neverChanged := regexp.MustCompile(`^\.Pending|Terms|\.Capacity$|\.Charge$|\.Draws$`)
	eachState(t, func(state *quota.State) {
		image, live := state.Image(), contentOf(state).memory
		for address, path := range contentOf(image).memory {
			if _, shared := live[address]; shared && !neverChanged.MatchString(path) {
				t.Fatalf("the image shares %s with the state; copy it in its type's clone", path)
			}
		}
	})
}

func TestEveryCommandOfTheTableIsTried(t *testing.T) {
	for _, kind := range quota.CommandKinds() {
		if !slices.ContainsFunc(everyCommand(), func(c quota.Command) bool { return reflect.TypeOf(c) == reflect.TypeOf(kind) }) {
			t.Errorf("everyCommand lacks %T", kind)
		}
	}
}
