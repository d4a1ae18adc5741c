// Package disk measures file systems, and keeps bodies out of the room that the ledger needs.
package disk

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/dustin/go-humanize"
)

// maxReserve is the most room that is kept for the ledger. A small disk keeps half of its size.
const maxReserve = 128 << 20

// ErrNoRoom means that a body does not fit on a disk.
var ErrNoRoom = errors.New("no room for the body")

// Usage is how full a file system is, as df reports it.
type Usage struct {
	Used, Free int64
	device     uint64
}

// Guard decides whether a body may be written: a spool file, a job's upload or result, or a kept answer.
// It is safe for concurrent use. A nil Guard keeps no room.
type Guard struct {
	device  uint64       // of the ledger's file system
	writing atomic.Int64 // bytes that were allowed, and that the file system may not count yet
}

// NewGuard keeps room on the file system under ledgerDir. It returns nil where that cannot be measured.
func NewGuard(ledgerDir string) *Guard {
	usage, known := Measure(ledgerDir)
	if !known {
		return nil
	}
	return &Guard{device: usage.device}
}

// reserve is how much of a file system is kept for the ledger.
func (g *Guard) reserve(usage Usage) int64 {
	if g == nil || usage.device != g.device {
		return 0
	}
	return min(maxReserve, (usage.Used+usage.Free)/2)
}

// Room returns how many bytes of bodies fit in dir, if that can be measured.
func (g *Guard) Room(dir string) (room int64, known bool) {
	usage, known := Measure(dir)
	return usage.Free - g.reserve(usage), known
}

// Check fails with ErrNoRoom unless size bytes of a body fit in dir.
func (g *Guard) Check(dir string, size int64) error {
	usage, known := Measure(dir)
	reserve := g.reserve(usage)
	switch {
	case !known || size <= usage.Free-reserve:
		return nil
	case reserve == 0:
		return fmt.Errorf("%w: the disk of %s has %s free", ErrNoRoom, dir, bytes(usage.Free))
	}
	return fmt.Errorf("%w: the disk of %s has %s free, and its last %s are kept for the ledger", ErrNoRoom, dir, bytes(usage.Free), bytes(reserve))
}

// Write calls write, which adds size bytes of a body to dir, if they fit beside the other writes under way.
func (g *Guard) Write(dir string, size int64, write func() error) error {
	if g == nil {
		return write()
	}
	together := g.writing.Add(size)
	defer g.writing.Add(-size)
	if err := g.Check(dir, together); err != nil {
		return err
	}
	return write()
}

func bytes(count int64) string { return humanize.IBytes(uint64(count)) }
