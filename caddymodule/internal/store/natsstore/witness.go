package natsstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"sync"
)

const (
	witnessFile = "scanmeter.witness"
	// witnessBytes is the file's size: a sequence for each stream, and a CRC-32 of them.
	witnessBytes = 8*int(roles) + 4
	// shortWitnessBytes is its size in a store from before kept answers, which had one stream less.
	shortWitnessBytes = 8*int(roleAnswers) + 4
)

var errWitnessDamaged = errors.New("its checksum is wrong")

// witness records how far each stream of an embedded store has gone. Without it, a stream
// that has lost its end looks like one that never went further.
//
// A sequence is written once its message is durable, and the file is not synced. So it
// survives the death of the process, and after a power loss it may be behind, but is never ahead.
type witness struct {
	mu   sync.Mutex
	file *os.File
	seqs [roles]uint64
}

// open opens or creates the file, and adds what it says to what is known already.
// After errWitnessDamaged the witness is usable, and has learnt nothing.
func (w *witness) open(dir string) error {
	w.close()
	w.mu.Lock()
	defer w.mu.Unlock()
	file, err := os.OpenFile(filepath.Join(dir, witnessFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	w.file = file
	var data [witnessBytes]byte
	size, err := file.ReadAt(data[:], 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if data == [witnessBytes]byte{} { // a new file
		return nil
	}
	recorded := roles
	if size == shortWitnessBytes {
		recorded = roleAnswers
	}
	if crc32.ChecksumIEEE(data[:8*recorded]) != binary.BigEndian.Uint32(data[8*recorded:]) {
		return errWitnessDamaged
	}
	for r := range recorded {
		w.seqs[r] = max(w.seqs[r], binary.BigEndian.Uint64(data[8*r:]))
	}
	return nil
}

func (w *witness) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.file != nil {
		_ = w.file.Close() // every write has reported its own error
	}
}

// reached returns the highest sequence that a stream is known to have stored.
func (w *witness) reached(r role) uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.seqs[r]
}

// advance records that a stream has stored a sequence.
func (w *witness) advance(r role, seq uint64) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if seq <= w.seqs[r] {
		return nil
	}
	w.seqs[r] = seq
	return w.write()
}

// reset records a sequence that may be lower than the last, once the loss has been reported.
func (w *witness) reset(r role, seq uint64) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seqs[r] = seq
	return w.write()
}

func (w *witness) write() error {
	data := make([]byte, 0, witnessBytes)
	for _, seq := range w.seqs {
		data = binary.BigEndian.AppendUint64(data, seq)
	}
	data = binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
	if _, err := w.file.WriteAt(data, 0); err != nil {
		return fmt.Errorf("recording how far the streams have gone: %w", err)
	}
	return nil
}
