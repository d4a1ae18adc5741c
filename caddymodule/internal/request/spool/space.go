// Package spool holds bodies of unknown size for a short time: small ones in
// pooled memory, large ones in unlinked temporary files, all under one cap.
package spool

import (
	"errors"
	"sync"
	"sync/atomic"
)

var (
	// ErrTooLarge reports a write that would take a buffer past its own maximum.
	ErrTooLarge = errors.New("spool: body is over its size limit")
	// ErrFull reports that the space is at its cap, or that the disk failed.
	// The error that wraps it gives the cause.
	ErrFull = errors.New("spool: no room for the body")
	// ErrClosed reports the use of a buffer, or of one of its readers, after Close.
	ErrClosed = errors.New("spool: buffer is closed")
)

const (
	// MaxInMemory is the size past which a body always moves to a file.
	MaxInMemory = 1 << 20
	// MemoryBudget bounds the memory of all bodies above AlwaysInMemory in one
	// space. While it is spent, they move to files early.
	MemoryBudget = 32 << 20
	// AlwaysInMemory is the size up to which a body never moves to a file,
	// whose descriptor and system calls would cost more than they save.
	AlwaysInMemory = 16 << 10
)

// Space is the room that a set of buffers share. It is safe for concurrent use.
type Space struct {
	folder *Folder
	limit  atomic.Int64
	used   gauge // bytes written to open buffers, in memory or on disk
	memory gauge // capacity of the blocks that count towards MemoryBudget

	mu     sync.Mutex
	shares map[Owner]int64 // bytes in each owner's buffers above AlwaysInMemory
}

// Owner names whose body a buffer holds.
type Owner string

// NewSpace returns a space that holds at most limit bytes, in memory and on
// disk together. Its files go in dir, or in os.TempDir() if dir is empty.
// It keeps no room for the ledger, so a node takes its spaces from its Folder.
func NewSpace(dir string, limit int64) *Space {
	folder := &Folder{Path: dir}
	return folder.NewSpace(limit)
}

// SetLimit changes the cap. What is already held stays, even if it is over.
func (s *Space) SetLimit(limit int64) { s.limit.Store(limit) }

// Used returns the number of bytes in the space's open buffers.
func (s *Space) Used() int64 { return s.used.Load() }

// NewBuffer returns an empty buffer that takes at most maxSize bytes.
// The caller must close it.
func (s *Space) NewBuffer(maxSize int64) *Buffer {
	return &Buffer{space: s, maxSize: maxSize}
}

// NewBufferFor is NewBuffer for a space that many owners share. So that none can
// fill it or its disk, an owner with several large bodies may hold only as many
// bytes as remain free.
func (s *Space) NewBufferFor(owner Owner, maxSize int64) *Buffer {
	return &Buffer{space: s, maxSize: maxSize, owner: owner}
}

// growShare changes what one buffer adds to its owner's share. It refuses if the
// owner has other large bodies and would then hold more than free.
func (s *Space) growShare(owner Owner, from, to, free int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	otherBodies := s.shares[owner] - from
	if otherBodies > 0 && otherBodies+to > free {
		return errors.New("its account holds as much as is still free")
	}
	s.shares[owner] = otherBodies + to
	return nil
}

// releaseShare takes a closed buffer's bytes out of its owner's share.
func (s *Space) releaseShare(owner Owner, size int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shares[owner] -= size
	if s.shares[owner] == 0 {
		delete(s.shares, owner)
	}
}

// gauge is a count that many goroutines raise, up to a limit.
type gauge struct{ atomic.Int64 }

// tryAdd adds n and returns true, unless that would pass the limit. It does not
// add first and undo after, since another caller could be refused in between.
func (g *gauge) tryAdd(n, limit int64) bool {
	for {
		old := g.Load()
		if old+n > limit {
			return false
		}
		swapped := g.CompareAndSwap(old, old+n)
		if swapped {
			return true
		}
	}
}

// block is pooled memory. The capacity of its data is blockSizes[class].
type block struct {
	data  []byte
	class int
	// lent is set once data has been handed out. Its holder may read it until
	// Close, so the block must not be reused when the body outgrows it.
	lent bool
}

var (
	blockSizes = [...]int64{4 << 10, AlwaysInMemory, 64 << 10, 256 << 10, MaxInMemory}
	blockPools [len(blockSizes)]sync.Pool
)

// takeBlock returns an empty block with room for size bytes, or nil if a body
// of that size belongs in a file.
func (s *Space) takeBlock(size int64) *block {
	for class, capacity := range blockSizes {
		if size > capacity {
			continue
		}
		if capacity > AlwaysInMemory {
			fits := s.memory.tryAdd(capacity, MemoryBudget)
			if !fits {
				return nil
			}
		}
		b, pooled := blockPools[class].Get().(*block)
		if pooled {
			return b
		}
		return &block{data: make([]byte, 0, capacity), class: class}
	}
	return nil
}

// releaseBlock gives b's share of the budget back and, unless it is lent, pools it.
func (s *Space) releaseBlock(b *block) {
	if capacity := blockSizes[b.class]; capacity > AlwaysInMemory {
		s.memory.Add(-capacity)
	}
	if !b.lent {
		b.data = b.data[:0]
		blockPools[b.class].Put(b)
	}
}
