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
	dir    string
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
func NewSpace(dir string, limit int64) *Space {
	s := &Space{dir: dir, shares: map[Owner]int64{}}
	s.limit.Store(limit)
	return s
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

// NewBufferFor is NewBuffer for one of many owners. Beyond a single body, an
// owner may hold only as much as it leaves free, so none can fill the space.
func (s *Space) NewBufferFor(owner Owner, maxSize int64) *Buffer {
	return &Buffer{space: s, maxSize: maxSize, owner: owner}
}

// reshare moves what one buffer counts towards its owner's share, unless that would be unfair.
func (s *Space) reshare(owner Owner, from, to int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	others := s.shares[owner] - from
	if to > from && others > 0 && others+to > s.limit.Load()-s.Used() {
		return false
	}
	if s.shares[owner] = others + to; others+to == 0 {
		delete(s.shares, owner)
	}
	return true
}

// gauge is a count that never passes the limit given to take, even briefly,
// so one refused caller cannot get another refused.
type gauge struct{ atomic.Int64 }

func (g *gauge) take(n, limit int64) bool {
	for {
		old := g.Load()
		if old+n > limit {
			return false
		}
		if g.CompareAndSwap(old, old+n) {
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
		if capacity > AlwaysInMemory && !s.memory.take(capacity, MemoryBudget) {
			return nil
		}
		if b, ok := blockPools[class].Get().(*block); ok {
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
