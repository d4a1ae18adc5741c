package natsstore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"
)

// soundRecord lays a message out as NATS does in the first block of the stream "s".
func soundRecord(seq uint64, subject string, content []byte) []byte {
	record := binary.LittleEndian.AppendUint32(nil, uint32(recordHead+len(subject)+len(content)+recordChecksum))
	record = binary.LittleEndian.AppendUint64(record, seq)
	record = binary.LittleEndian.AppendUint64(record, 1) // the time
	digest := checksum("s-1")
	digest.Write(slices.Concat(record[4:], []byte(subject), content))
	record = binary.LittleEndian.AppendUint16(record, uint16(len(subject)))
	return digest.Sum(slices.Concat(record, []byte(subject), content))
}

func FuzzAScanKeepsTheSoundRecordsAndStopsAtAChangedOne(f *testing.F) {
	f.Add([]byte("entry"), uint(0), byte(1), []byte(nil))
	f.Add([]byte("\r\n\r\n"), uint(3), byte(0x80), make([]byte, 40))
	f.Add([]byte(nil), uint(21), byte(0xff), []byte("\xff\xff\xff\xff and more than a head's bytes"))
	f.Fuzz(func(t *testing.T, content []byte, at uint, flip byte, tail []byte) {
		first, second := soundRecord(7, "a.b", content), soundRecord(8, "a.b", content)
		whole := scanRecords(slices.Concat(first, second, tail), checksum("s-1"))
		if whole.highest < 8 || whole.offset < 2*len(first) || whole.offset+len(whole.rest) != 2*len(first)+len(tail) {
			t.Errorf("with two sound records first: %+v", whole)
		}
		at %= uint(len(second))
		if at == recordHead-2 || at == recordHead-1 {
			return // NATS's checksum leaves the subject's length out, so only the content's own format shows such a change
		}
		second[at] ^= max(1, flip)
		rest := slices.Concat(second, tail)
		found := scanRecords(slices.Concat(first, rest), checksum("s-1"))
		if found.highest != 7 || found.offset != len(first) || !bytes.Equal(found.rest, rest) || len(firstRecord(rest)) == 0 {
			t.Errorf("with the second changed: %+v", found)
		}
	})
}

func FuzzAnyBlockFileIsSoundOrAFinding(f *testing.F) {
	record := soundRecord(7, "a.b", []byte("entry"))
	compressed := bytes.NewBuffer(binary.AppendUvarint([]byte(compressedMagic), uint64(len(record))))
	w := s2.NewWriter(compressed)
	_, err := w.Write(record[:len(record)-recordChecksum])
	if err := errors.Join(err, w.Close()); err != nil {
		f.Fatal(err)
	}
	for _, seed := range [][]byte{nil, record, append(compressed.Bytes(), record[len(record)-recordChecksum:]...), []byte(compressedMagic)} {
		f.Add(seed)
	}
	stream := newStreamDir(f.TempDir(), "s")
	f.Fuzz(func(t *testing.T, block []byte) {
		must(t, os.MkdirAll(filepath.Dir(stream.block(1)), 0o700))
		must(t, os.WriteFile(stream.block(1), block, 0o600))
		found, err := stream.scan(1)
		must(t, err)
		size, compressed, err := stream.describe(1)
		must(t, err)
		// The fuzzer cannot make up a checksum, so only the seeds' record is sound.
		isSound := len(found.rest) == 0
		if size < 0 || compressed != found.compressed || compressed && found.unfinished || isSound && len(block) > 0 && found.highest != 7 {
			t.Errorf("%q is described with %d bytes, and scanned as %+v", block, size, found)
		}
	})
}

func FuzzAWitnessIsReadAsItWasWrittenOrIsDamaged(f *testing.F) {
	f.Add(uint64(7), uint(0), byte(0))
	f.Add(uint64(1<<63), uint(witnessBytes-1), byte(1))
	dir := f.TempDir()
	path := filepath.Join(dir, witnessFile)
	f.Fuzz(func(t *testing.T, seq uint64, at uint, flip byte) {
		must(t, os.RemoveAll(path))
		var written, read witness
		must(t, written.open(dir))
		for r := range roles {
			must(t, written.reset(r, seq+uint64(r)))
		}
		written.close()
		content, err := os.ReadFile(path)
		must(t, err)
		content[at%uint(len(content))] ^= flip
		must(t, os.WriteFile(path, content, 0o600))

		err = read.open(dir)
		defer read.close()
		if flip == 0 {
			must(t, err)
			equal(t, "the sequences", read.seqs, written.seqs)
			return
		}
		wantError(t, "a changed byte", err, errWitnessDamaged)
		equal(t, "what it has learnt", read.seqs, [roles]uint64{})
	})
}
