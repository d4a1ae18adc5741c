package quota_test

import (
	"bytes"
	"errors"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func TestAnOutlineIsAllOfASnapshotButItsAccounts(t *testing.T) {
	for _, build := range []func(reporter) (*rig, *node){busyRig, sellingRig} {
		r, _ := build(t)
		outline, err := quota.Reader{}.Outline(r.state.Snapshot())
		equal(t, "the error", err, nil)
		want := r.state.Image()
		want.Accounts, want.Unswept = nil, 0
		equal(t, "the outline is the rest", bytes.Equal(outline.Encode(), want.Encode()), true)
	}
}

func TestAnOutlineChecksTheAccountsThatItLeavesOut(t *testing.T) {
	unsorted := quota.WindowState{Stamps: []quota.Stamp{{At: 2}, {At: 1}}}
	for name, c := range map[string]struct {
		accounts []quota.AccountState
		unswept  int
		want     error
	}{
		"sound, during a sweep": {[]quota.AccountState{{ID: "a"}, {ID: "b"}}, 2, nil},
		"a sweep of too many":   {[]quota.AccountState{{ID: "a"}, {ID: "b"}}, 3, quota.ErrDamaged},
		"an id twice":           {[]quota.AccountState{{ID: "a"}, {ID: "b"}, {ID: "a"}}, 0, quota.ErrDamaged},
		"a window out of order": {[]quota.AccountState{{ID: "a", KeyWindows: map[quota.KeyID]quota.WindowState{"k": unsorted}}}, 0, quota.ErrDamaged},
	} {
		image := quota.New().Image()
		image.Accounts, image.Unswept = c.accounts, c.unswept
		_, err := quota.Reader{}.Outline(image.Encode())
		if !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}
