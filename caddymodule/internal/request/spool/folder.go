package spool

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/disk"
)

const (
	folderSubject problem.Subject = "TMPDIR"
	// reportFor is the longest that one body which did not fit counts as a problem.
	reportFor = time.Minute
)

// Folder is where spaces keep their files. It tells the operator when it cannot take them.
type Folder struct {
	// Path is os.TempDir() if it is empty.
	Path     string
	Guard    *disk.Guard
	Problems *problem.Board

	mu         sync.Mutex
	failedAt   time.Time // when a write last failed; zero once that is over
	failedSize int64     // the size that its body had reached
}

// NewSpace returns a space that holds at most limit bytes, in memory and in the folder together.
func (f *Folder) NewSpace(limit int64) *Space {
	s := &Space{folder: f, shares: map[Owner]int64{}}
	s.limit.Store(limit)
	return s
}

func (f *Folder) path() string { return cmp.Or(f.Path, os.TempDir()) }

// write calls do, which adds some bytes to a body's file and brings it to size, and reports a failure.
func (f *Folder) write(added, size int64, do func() error) error {
	err := f.Guard.Write(f.path(), added, do)
	if err != nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.failedAt, f.failedSize = time.Now(), size
		f.report(err)
	}
	return err
}

func (f *Folder) report(cause error) {
	f.Problems.Report(problem.Problem{
		Subject: folderSubject,
		What:    fmt.Sprintf("the disk of TMPDIR (%s) does not take large uploads and answers: %v", f.path(), cause),
		Remedy:  "make room on it or mend it, or set TMPDIR to a folder on another disk",
	})
}

// Watch looks at the folder once a second until ctx ends. It reports a full disk
// before a body meets it, and clears the problem once bodies fit again.
func (f *Folder) Watch(ctx context.Context) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			f.look()
		}
	}
}

func (f *Folder) look() {
	f.mu.Lock()
	defer f.mu.Unlock()
	needed := int64(MaxInMemory)
	if time.Since(f.failedAt) < reportFor {
		needed = max(needed, f.failedSize)
	}
	err := f.Guard.Check(f.path(), needed)
	if err == nil && !f.failedAt.IsZero() {
		err = f.tryFile()
	}
	if err != nil {
		f.report(err)
		return
	}
	f.failedAt = time.Time{}
	f.Problems.Clear(folderSubject)
}

// tryFile makes a small file and discards it.
func (f *Folder) tryFile() error {
	trial, err := createFile(f.path(), []byte{0})
	if err != nil {
		return err
	}
	return trial.discard()
}
