package spool

import (
	"errors"
	"testing"
)

func TestNoOwnerCanFillTheSpace(t *testing.T) {
	const size = 100 << 10
	space := NewSpace(t.TempDir(), 10*size)
	hold := func(owner Owner, size int) error {
		b := space.NewBufferFor(owner, plenty)
		t.Cleanup(func() { _ = b.Close() })
		_, err := b.Write(noise(size))
		return err
	}
	held := 0
	for hold("greedy", size) == nil {
		held++
	}
	if held != 5 {
		t.Errorf("one owner holds %d tenths of the space, want half", held)
	}
	if err := hold("greedy", size); !errors.Is(err, ErrFull) {
		t.Errorf("past its share: %v", err)
	}
	if err := hold("greedy", AlwaysInMemory); err != nil {
		t.Errorf("a small body of the same owner: %v", err)
	}
	if err := hold("other", 4*size); err != nil {
		t.Errorf("another owner's only body, which fits: %v", err)
	}
}

func TestAShareEndsWithItsBuffers(t *testing.T) {
	space := NewSpace(t.TempDir(), plenty)
	b := space.NewBufferFor("acme", plenty)
	for range 3 {
		if _, err := b.Write(noise(MaxInMemory)); err != nil {
			t.Fatal(err)
		}
	}
	if err := b.Close(); err != nil || len(space.shares) != 0 {
		t.Errorf("after Close: %v, shares %v", err, space.shares)
	}
}
