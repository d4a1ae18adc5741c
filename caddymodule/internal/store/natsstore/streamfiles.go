package natsstore

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/compress/s2"
	"github.com/minio/highwayhash"
	"github.com/nats-io/nats-server/v2/server"
)

// This file reads the files of the embedded server, which has no way to check them
// without cutting them. Its tests hold it to the release of NATS that is built in.
//
// A stream's messages are records in numbered files, called blocks. A record is
// its length (4 bytes), sequence (8), time (8) and subject's length (2), then the subject,
// the headers' length (4) if it has headers, the content and a checksum (8).
const (
	recordHead     = 22
	recordChecksum = 8
	hasHeadersBit  = 1 << 31 // in a length
	deletionBits   = 3 << 62 // in a sequence
	tombstoneBit   = 1 << 62 // the one of them that marks a record of another's deletion
	// compressedMagic starts a compressed block. Its original size, an S2 stream and its last checksum follow.
	compressedMagic = "cmp\x01"
)

// streamDir is the folder of one stream of the embedded server.
type streamDir string

func newStreamDir(dataDir, stream string) streamDir {
	return streamDir(filepath.Join(dataDir, server.JetStreamStoreDir, server.DEFAULT_GLOBAL_ACCOUNT, "streams", stream))
}

// stream is the stream's name.
func (d streamDir) stream() string { return filepath.Base(string(d)) }

func (d streamDir) block(index int) string {
	return filepath.Join(string(d), "msgs", strconv.Itoa(index)+".blk")
}

// index is the file in which NATS sums up the blocks. Without it, NATS checks them as it starts.
func (d streamDir) index() string { return filepath.Join(string(d), "msgs", "index.db") }

// settings are the files with the stream's configuration, and with its checksum.
func (d streamDir) settings() [2]string {
	return [2]string{filepath.Join(string(d), server.JetStreamMetaFile), filepath.Join(string(d), server.JetStreamMetaFileSum)}
}

// blocks returns the blocks' numbers, newest first.
func (d streamDir) blocks() (indexes []int, err error) {
	entries, err := os.ReadDir(filepath.Dir(d.block(0)))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if index, err := strconv.Atoi(strings.TrimSuffix(entry.Name(), ".blk")); err == nil {
			indexes = append(indexes, index)
		}
	}
	slices.Sort(indexes)
	slices.Reverse(indexes)
	return indexes, err
}

// measure returns the number of the newest block, or 0, and the size of all blocks' records before compression.
func (d streamDir) measure() (newest int, size int64, err error) {
	indexes, err := d.blocks()
	for _, index := range indexes {
		blockSize, _, err := d.describe(index)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return 0, 0, err
		}
		newest, size = max(newest, index), size+blockSize
	}
	return newest, size, err
}

// missing reports whether a file is known not to exist. It needs no descriptor.
func missing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// checksum returns the hash that NATS uses for the file with the given key.
func checksum(key string) hash.Hash {
	sum := sha256.Sum256([]byte(key))
	digest, _ := highwayhash.New64(sum[:]) // it fails only for a key of another size
	return digest
}

// hasSettings reports whether the stream's configuration is there and whole. NATS passes over a stream without.
func (d streamDir) hasSettings() (bool, error) {
	var contents [2][]byte
	for i, path := range d.settings() {
		var err error
		contents[i], err = os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return false, err
		}
	}
	digest := checksum(d.stream())
	digest.Write(contents[0])
	return hex.EncodeToString(digest.Sum(nil)) == string(contents[1]), nil
}

// describe reads only a block's start, and returns the size of its records before compression.
func (d streamDir) describe(index int) (size int64, compressed bool, err error) {
	file, err := os.Open(d.block(index))
	if err != nil {
		return 0, false, err
	}
	defer file.Close()
	start, err := io.ReadAll(io.LimitReader(file, int64(len(compressedMagic)+binary.MaxVarintLen32)))
	if err != nil {
		return 0, false, err
	}
	if rest, compressed := bytes.CutPrefix(start, []byte(compressedMagic)); compressed {
		original, _ := binary.Uvarint(rest)
		return int64(original), true, nil
	}
	size, err = file.Seek(0, io.SeekEnd)
	return size, false, err
}

// blockScan is what reading a block has found.
type blockScan struct {
	highest uint64 // the highest sequence among the sound records
	offset  int    // where the sound records end
	rest    []byte // what follows them; empty if the block is sound
	stray   uint64 // the highest sequence that a damaged record claims out of turn, if no sound record reaches it
	// unfinished says that rest may be a write that a crash cut short.
	unfinished bool
	compressed bool
}

// scan checks every record of a block.
func (d streamDir) scan(index int) (blockScan, error) {
	data, err := os.ReadFile(d.block(index))
	if err != nil {
		return blockScan{}, err
	}
	records, compressed := data, bytes.HasPrefix(data, []byte(compressedMagic))
	if compressed {
		records, err = decompress(data)
		if err != nil {
			return blockScan{rest: data, compressed: true}, nil //nolint:nilerr // the block is damaged, which is a finding
		}
	}
	digest := checksum(fmt.Sprintf("%s-%d", d.stream(), index))
	found := scanRecords(records, digest)
	found.stray = straySequence(found.rest, found.highest, digest)
	found.unfinished, found.compressed = found.unfinished && !compressed, compressed
	return found, nil
}

func decompress(block []byte) ([]byte, error) {
	_, sizeBytes := binary.Uvarint(block[len(compressedMagic):])
	start, end := len(compressedMagic)+sizeBytes, len(block)-recordChecksum
	if sizeBytes <= 0 || end < start {
		return nil, io.ErrUnexpectedEOF
	}
	records, err := io.ReadAll(s2.NewReader(bytes.NewReader(block[start:end])))
	return append(records, block[end:]...), err
}

// cutRecord splits data at the length that its first record claims, which may be damaged.
// ok is false if data ends before that length, or within the record's head.
func cutRecord(data []byte) (record, rest []byte, ok bool) {
	if len(data) < recordHead {
		return nil, data, false
	}
	length := int(binary.LittleEndian.Uint32(data) &^ hasHeadersBit)
	if length > len(data) {
		return nil, data, false
	}
	return data[:length], data[length:], true
}

func scanRecords(data []byte, digest hash.Hash) blockScan {
	found := blockScan{rest: data}
	for {
		record, rest, ok := cutRecord(found.rest)
		if !ok {
			break
		}
		if !isSound(record, digest) {
			// After a power loss, some file systems show an unfinished write as zeros.
			found.unfinished = len(bytes.TrimLeft(found.rest, "\x00")) == 0
			return found
		}
		found.highest = max(found.highest, binary.LittleEndian.Uint64(record[4:])&^deletionBits)
		found.offset, found.rest = found.offset+len(record), rest
	}
	found.unfinished = len(found.rest) > 0
	return found
}

// straySequence follows the records' lengths past any damage, as NATS does. It returns the highest sequence
// that a damaged record claims out of turn, or 0 if a sound record reaches it. previous is the sequence before data.
func straySequence(data []byte, previous uint64, digest hash.Hash) uint64 {
	var sound, damaged uint64
	for {
		record, rest, ok := cutRecord(data)
		if !ok || len(record) < recordHead {
			break
		}
		seq := binary.LittleEndian.Uint64(record[4:])
		switch {
		case seq&tombstoneBit != 0: // NATS passes over it
		case isSound(record, digest):
			previous = seq &^ deletionBits
			sound = max(sound, previous)
		default:
			previous++
			if seq&^deletionBits > previous {
				damaged = max(damaged, seq&^deletionBits)
			}
		}
		data = rest
	}
	if damaged <= sound {
		return 0
	}
	return damaged
}

// firstRecord returns the record that data starts with. If its length is
// damaged, it returns enough bytes to tell that record from another.
func firstRecord(data []byte) []byte {
	if record, _, ok := cutRecord(data); ok && len(record) >= recordHead+recordChecksum {
		return record
	}
	return data[:min(len(data), 256)]
}

// isSound checks one record against its checksum, which leaves the lengths out.
func isSound(record []byte, digest hash.Hash) bool {
	if len(record) < recordHead+recordChecksum {
		return false
	}
	hasHeaders := binary.LittleEndian.Uint32(record)&hasHeadersBit != 0
	subjectEnd := recordHead + int(binary.LittleEndian.Uint16(record[recordHead-2:]))
	contentStart, contentEnd := subjectEnd, len(record)-recordChecksum
	if hasHeaders {
		contentStart += 4
	}
	if contentStart > contentEnd {
		return false
	}
	if hasHeaders { // their length must lead to the empty line that ends them
		headersEnd := int64(contentStart) + int64(binary.LittleEndian.Uint32(record[subjectEnd:]))
		if headersEnd > int64(contentEnd) || !bytes.HasSuffix(record[:headersEnd], []byte("\r\n\r\n")) {
			return false
		}
	}
	digest.Reset()
	digest.Write(record[4 : recordHead-2])
	digest.Write(record[recordHead:subjectEnd])
	digest.Write(record[contentStart:contentEnd])
	return bytes.Equal(digest.Sum(nil), record[contentEnd:])
}
