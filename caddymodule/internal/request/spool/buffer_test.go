package spool

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/iotest"
)

const plenty = 1 << 30

func noise(n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8)}).Read(p)
	return p
}

func filled(t testing.TB, s *Space, content []byte) *Buffer {
	t.Helper()
	b := s.NewBuffer(plenty)
	t.Cleanup(func() { _ = b.Close() })
	write(t, b, content)
	return b
}

func write(t testing.TB, b *Buffer, p []byte) {
	t.Helper()
	if n, err := b.Write(p); n != len(p) || err != nil {
		t.Fatalf("Write of %d bytes = %d, %v", len(p), n, err)
	}
}

func wantRefused(t *testing.T, b *Buffer, p []byte, want error) {
	t.Helper()
	if n, err := b.Write(p); n != 0 || !errors.Is(err, want) {
		t.Fatalf("Write of %d bytes = %d, %v; want 0, %v", len(p), n, err, want)
	}
}

// wantContent reads b in each of the ways that it offers.
func wantContent(t *testing.T, b *Buffer, want []byte) {
	t.Helper()
	if b.Len() != int64(len(want)) {
		t.Fatalf("Len = %d, want %d", b.Len(), len(want))
	}
	if got, err := b.Bytes(); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("Bytes differs: %d bytes, %v", len(got), err)
	}
	if got, err := io.ReadAll(b.Reader()); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("Reader differs: %d bytes, %v", len(got), err)
	}
	var out bytes.Buffer
	if n, err := b.WriteTo(&out); err != nil || n != b.Len() || !bytes.Equal(out.Bytes(), want) {
		t.Fatalf("WriteTo differs: %d bytes, %v", n, err)
	}
}

func TestHoldsEverySizeAndLeavesNothing(t *testing.T) {
	sizes := []int{0, 1, 5 << 20}
	for _, edge := range blockSizes {
		sizes = append(sizes, int(edge), int(edge)+1)
	}
	for _, size := range sizes {
		for _, piece := range []int{1000, plenty} {
			t.Run(fmt.Sprintf("%d by %d", size, piece), func(t *testing.T) {
				dir := t.TempDir()
				s, content := NewSpace(dir, plenty), noise(size)
				b := s.NewBuffer(int64(size))
				for rest := content; len(rest) > 0; rest = rest[min(piece, len(rest)):] {
					write(t, b, rest[:min(piece, len(rest))])
				}
				wantRefused(t, b, []byte{0}, ErrTooLarge)
				wantContent(t, b, content)
				if inFile := b.file != nil; inFile != (size > MaxInMemory) || s.Used() != int64(size) {
					t.Errorf("in a file: %t, Used: %d", inFile, s.Used())
				}
				if err := errors.Join(b.Close(), b.Close()); err != nil {
					t.Fatal(err)
				}
				if names, _ := os.ReadDir(dir); len(names) != 0 || s.Used() != 0 || s.memory.Load() != 0 {
					t.Errorf("left behind: files %v, %d bytes, %d of memory", names, s.Used(), s.memory.Load())
				}
			})
		}
	}
}

func TestReaderSeeksAndReadsAt(t *testing.T) {
	content := noise(5000)
	if err := iotest.TestReader(filled(t, NewSpace("", plenty), content).Reader(), content); err != nil {
		t.Error(err)
	}
}

func TestCapIsSharedAndCanChange(t *testing.T) {
	s := NewSpace(t.TempDir(), 100)
	first, second := filled(t, s, noise(60)), filled(t, s, noise(39))
	wantRefused(t, second, noise(2), ErrFull)
	wantRefused(t, second, noise(8<<20), ErrFull)
	wantContent(t, second, noise(39))
	write(t, second, noise(1))

	s.SetLimit(50)
	wantContent(t, first, noise(60))
	wantRefused(t, second, noise(1), ErrFull)
	_ = first.Close()
	write(t, second, noise(10))
	if s.Used() != 50 {
		t.Errorf("Used = %d, want 50", s.Used())
	}
}

func TestDiskErrorsAreFullAndLoseNothing(t *testing.T) {
	s := NewSpace(filepath.Join(t.TempDir(), "missing"), plenty)
	b := filled(t, s, noise(MaxInMemory))
	wantRefused(t, b, noise(1), ErrFull)
	wantRefused(t, b, noise(1), fs.ErrNotExist)
	wantContent(t, b, noise(MaxInMemory))
	if s.Used() != MaxInMemory {
		t.Errorf("Used = %d, want %d", s.Used(), MaxInMemory)
	}
}

func TestFailedWriteToFileLosesNothing(t *testing.T) {
	content := noise(2 << 20)
	name := filepath.Join(t.TempDir(), "read-only")
	if err := os.WriteFile(name, append(content, "half a write"...), 0o600); err != nil {
		t.Fatal(err)
	}
	readOnly, err := os.Open(name)
	if err != nil {
		t.Fatal(err)
	}
	s := NewSpace(t.TempDir(), plenty)
	b := filled(t, s, content)
	_ = b.file.discard()
	b.file = &file{File: readOnly}

	wantRefused(t, b, noise(100), ErrFull)
	wantContent(t, b, content)
	if s.Used() != int64(len(content)) {
		t.Errorf("Used = %d, want %d", s.Used(), len(content))
	}
}

func TestSpentMemoryBudgetSpillsAllButSmallBodies(t *testing.T) {
	s, large := NewSpace(t.TempDir(), plenty), noise(MaxInMemory)
	var last *Buffer
	for range MemoryBudget / MaxInMemory {
		if last = filled(t, s, large); last.file != nil {
			t.Fatal("a body went to a file within the budget")
		}
	}
	if filled(t, s, noise(AlwaysInMemory)).file != nil {
		t.Error("a small body went to a file")
	}
	early := filled(t, s, noise(AlwaysInMemory+1))
	if early.file == nil {
		t.Error("a body stayed in memory past the budget")
	}
	wantContent(t, early, noise(AlwaysInMemory+1))
	_ = last.Close()
	if filled(t, s, large).file != nil {
		t.Error("a closed buffer's memory did not return to the budget")
	}
}

func TestBytesStayValidWhileTheBodyGrows(t *testing.T) {
	s, content := NewSpace(t.TempDir(), plenty), noise(4<<20)
	b := filled(t, s, nil)
	var views [][]byte
	for _, size := range []int{100, 5000, 2 << 20, 4 << 20} {
		write(t, b, content[b.Len():size])
		view, err := b.Bytes()
		if err != nil {
			t.Fatal(err)
		}
		views = append(views, view)
		filled(t, s, make([]byte, 100))
		filled(t, s, make([]byte, 5000))
	}
	for _, view := range views {
		if !bytes.Equal(view, content[:len(view)]) {
			t.Errorf("the view of %d bytes changed", len(view))
		}
	}
}

func TestClosedBufferGivesErrorsAndNeverAnotherBody(t *testing.T) {
	s := NewSpace(t.TempDir(), plenty)
	for _, size := range []int{2000, 2 << 20} {
		b := filled(t, s, bytes.Repeat([]byte("a"), size))
		r := b.Reader()
		var readers sync.WaitGroup
		reading := make(chan struct{})
		started := sync.OnceFunc(func() { close(reading) })
		readers.Go(func() {
			for p := make([]byte, 2000); ; {
				n, err := r.ReadAt(p, 0)
				started()
				if bytes.Count(p[:n], []byte("a")) != n {
					t.Error("read another buffer's bytes")
				}
				if err != nil {
					if !errors.Is(err, ErrClosed) {
						t.Errorf("ReadAt = %v, want ErrClosed", err)
					}
					return
				}
			}
		})
		<-reading
		_ = b.Close()
		filled(t, s, bytes.Repeat([]byte("b"), size))
		readers.Wait()

		wantRefused(t, b, noise(1), ErrClosed)
		if _, err := b.Bytes(); !errors.Is(err, ErrClosed) {
			t.Errorf("Bytes = %v, want ErrClosed", err)
		}
		if _, err := b.WriteTo(io.Discard); !errors.Is(err, ErrClosed) {
			t.Errorf("WriteTo = %v, want ErrClosed", err)
		}
	}
}

func TestParallelWritersFillTheCapExactly(t *testing.T) {
	const limit = 100_000
	s := NewSpace(t.TempDir(), limit)
	var writers sync.WaitGroup
	var buffers []*Buffer
	for range 16 {
		b := filled(t, s, nil)
		buffers = append(buffers, b)
		writers.Go(func() {
			for p := noise(10); ; {
				if _, err := b.Write(p); err != nil {
					return
				}
			}
		})
	}
	writers.Wait()
	var total int64
	for _, b := range buffers {
		total += b.Len()
	}
	if total != limit || s.Used() != limit {
		t.Errorf("held %d, Used %d, want %d", total, s.Used(), limit)
	}
}

func BenchmarkHoldAndDeliver(b *testing.B) {
	for _, size := range []int{2 << 10, 512 << 10, 8 << 20} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			s, piece := NewSpace(b.TempDir(), plenty), noise(min(size, 32<<10))
			b.SetBytes(int64(size))
			b.ReportAllocs()
			for b.Loop() {
				buf := s.NewBuffer(plenty)
				for range size / len(piece) {
					if _, err := buf.Write(piece); err != nil {
						b.Fatal(err)
					}
				}
				_, _ = buf.WriteTo(io.Discard)
				_ = buf.Close()
			}
		})
	}
}
