package rig

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// Stream is the name of one of Scanmeter's streams, in the default namespace.
type Stream string

// The streams.
const (
	LogStream       Stream = "scanmeter_log"
	SnapshotsStream Stream = "OBJ_scanmeter_snapshots"
	DirectoryStream Stream = "KV_scanmeter_directory"
	UsageStream     Stream = "scanmeter_usage"
	JobsStream      Stream = "OBJ_scanmeter_jobs"
	AnswersStream   Stream = "OBJ_scanmeter_answers"
)

// Dir is the stream's folder in a store: a node's data_dir, or a NATSServer's Dir.
func (s Stream) Dir(store string) string {
	return filepath.Join(store, "jetstream", "$G", "streams", string(s))
}

// Blocks returns the files that hold the stream's messages, oldest first. It leaves out empty ones.
func (s Stream) Blocks(t T, store string) []string {
	t.Helper()
	blocks, err := filepath.Glob(filepath.Join(s.Dir(store), "msgs", "*.blk"))
	Must(t, err)
	blocks = slices.DeleteFunc(blocks, func(path string) bool { return FileSize(t, path) == 0 })
	slices.SortFunc(blocks, func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) })
	return blocks
}

// LastBlock returns the file that holds the stream's newest messages.
func (s Stream) LastBlock(t T, store string) string {
	t.Helper()
	blocks := s.Blocks(t, store)
	if len(blocks) == 0 {
		t.Fatalf("stream %s has no messages", s)
	}
	return blocks[len(blocks)-1]
}

// FileSize returns a file's length.
func FileSize(t T, path string) int64 {
	t.Helper()
	info, err := os.Stat(path)
	Must(t, err)
	return info.Size()
}

// FlipBit changes one bit of the byte at an offset. A negative offset counts from the file's end.
func FlipBit(t T, path string, offset int64) {
	t.Helper()
	if offset < 0 {
		offset += FileSize(t, path)
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	Must(t, err)
	defer file.Close()
	var b [1]byte
	_, err = file.ReadAt(b[:], offset)
	Must(t, err)
	b[0] ^= 1
	_, err = file.WriteAt(b[:], offset)
	Must(t, err)
}

// CutEnd removes a file's last bytes, or all of them if it has no more.
func CutEnd(t T, path string, bytes int64) {
	t.Helper()
	Must(t, os.Truncate(path, max(0, FileSize(t, path)-bytes)))
}

// Disk is a small file system of a test's own.
type Disk struct {
	Dir string
	t   T
}

// Fill takes all the room that is left.
func (d *Disk) Fill() {
	d.t.Helper()
	filler, err := os.OpenFile(filepath.Join(d.Dir, "filler"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	Must(d.t, err)
	defer filler.Close()
	for chunk := make([]byte, 1<<20); err == nil; {
		_, err = filler.Write(chunk)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		d.t.Fatalf("filling the disk: %v", err)
	}
}

// Free gives back what Fill took.
func (d *Disk) Free() {
	d.t.Helper()
	Must(d.t, os.Remove(filepath.Join(d.Dir, "filler")))
}
