package natsstore

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
)

const (
	// damagedDir, under data_dir, has a copy of each damaged file, and a note of each finding.
	// A note is a problem until the operator deletes it, so a restart does not hide it.
	damagedDir = "damaged"
	noteSuffix = ".txt"
	// unfinishedDir has, for each stream, the last block that ended in half a write. That is usual after a crash.
	unfinishedDir = "unfinished"
)

// inspection is what a stream's files hold before the server starts on them.
type inspection struct {
	highest      uint64 // the highest sequence in them
	size         int64  // of the blocks' records
	newestBlock  int
	unsound      int  // blocks that NATS may cut
	endIsDamaged bool // the newest block is damaged, and has a note
	hasSettings  bool
}

// inspect reads a stream's files while the server is stopped, and keeps those that are damaged.
// NATS never cuts a compressed block as it starts, and they are most of a large store.
// So unless thorough is set, they are read only to find the stream's end.
func (e *embedded) inspect(r role, thorough bool) (found inspection, err error) {
	dir := e.streams[r]
	indexes, err := dir.blocks()
	if err != nil {
		return found, err
	}
	for _, index := range indexes {
		found.newestBlock = max(found.newestBlock, index)
		size, compressed, err := dir.describe(index)
		if err != nil {
			return found, err
		}
		found.size += size
		if compressed && !thorough && found.highest > 0 && found.highest >= e.witness.reached(r) {
			continue
		}
		block, err := dir.scan(index)
		if err != nil {
			return found, err
		}
		found.highest = max(found.highest, block.highest)
		if len(block.rest) == 0 {
			continue
		}
		found.unsound++
		// If the block has no sound record, the stream's end is in an earlier one, and the caller judges that.
		cutsWitnessed := block.highest != 0 && block.highest < e.witness.reached(r)
		if block.unfinished && index == found.newestBlock && !cutsWitnessed {
			e.keepUnfinished(dir, index)
			continue
		}
		found.endIsDamaged = found.endIsDamaged || index == found.newestBlock
		if err := e.keepDamaged(dir, index, block, compressed); err != nil {
			return found, fmt.Errorf("keeping a copy of the damaged file %s: %w", dir.block(index), err)
		}
	}
	found.hasSettings, err = dir.hasSettings()
	if err == nil && !found.hasSettings {
		err = e.setSettingsAside(dir)
	}
	return found, err
}

// keepUnfinished copies a block in case its end is damage after all. Having no room for that must not stop the start.
func (e *embedded) keepUnfinished(dir streamDir, index int) {
	if err := copyFile(dir.block(index), filepath.Join(e.dir, unfinishedDir, dir.stream()+".blk")); err != nil {
		e.logger.Info("no copy was kept of a file that ends in half a write", zap.String("file", dir.block(index)), zap.Error(err))
	}
}

// keepDamaged copies a block and writes its note. NATS may leave the damage where it is, so
// the copy is named after it, and a later start that finds the copy reports nothing new.
func (e *embedded) keepDamaged(dir streamDir, index int, block blockScan, compressed bool) error {
	name := fmt.Sprintf("%s-%d-%08x", dir.stream(), index, crc32.ChecksumIEEE(block.rest[:min(len(block.rest), recordHead)]))
	kept := filepath.Join(e.dir, damagedDir, name+".blk")
	if missing(kept) {
		what := fmt.Sprintf("a file of stream %s is damaged, and what it held from byte %d on may be lost; it is kept as %s", dir.stream(), block.offset, kept)
		if err := e.note(name, what); err != nil {
			return err
		}
		if err := copyFile(dir.block(index), kept); err != nil {
			return err
		}
	}
	if compressed { // with it in place, NATS would not open the stream at all
		return os.Remove(dir.block(index))
	}
	return nil
}

// setSettingsAside moves what is left of a stream's configuration away. The stream is then
// created again over its blocks, and loses no message.
func (e *embedded) setSettingsAside(dir streamDir) error {
	for _, path := range dir.settings() {
		if missing(path) {
			continue
		}
		kept := filepath.Join(e.dir, damagedDir, dir.stream()+"-"+filepath.Base(path))
		if err := copyFile(path, kept); err != nil {
			return err
		}
		if err := os.Remove(path); err != nil {
			return err
		}
		e.logger.Warn("a stream's configuration is not whole, and is made again", zap.String("stream", dir.stream()), zap.String("kept", kept))
	}
	return nil
}

// note records a finding under a name.
func (e *embedded) note(name, what string) error {
	return writeFile(filepath.Join(e.dir, damagedDir, name+noteSuffix), strings.NewReader(what+"\n"))
}

// reportNotes makes the board show the notes that exist.
func (e *embedded) reportNotes() {
	folder := filepath.Join(e.dir, damagedDir)
	for path := range e.notes {
		if missing(path) {
			delete(e.notes, path)
			e.problems.Clear(problem.Subject(path))
		}
	}
	entries, _ := os.ReadDir(folder) // most stores have none, and the next look tries again
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		if e.notes[path] || !strings.HasSuffix(path, noteSuffix) {
			continue
		}
		what, err := os.ReadFile(path)
		if err != nil {
			continue
		}
		e.notes[path] = true
		e.problems.Report(problem.Problem{
			Subject: problem.Subject(path), What: strings.TrimSpace(string(what)),
			Remedy: "put data_dir back from a copy, or restore a backup into an empty one; or, to go on with what is left, delete " + path,
		})
	}
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	return writeFile(to, source)
}

// writeFile makes a file and its folder. The file has its name only once it is whole and synced.
func writeFile(path string, content io.Reader) error {
	if err := os.Mkdir(filepath.Dir(path), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	temp, err := os.OpenFile(path+".tmp", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = io.Copy(temp, content)
	if err := errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return err
	}
	return os.Rename(temp.Name(), path)
}
