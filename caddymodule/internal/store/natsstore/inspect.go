package natsstore

import (
	"bytes"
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
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/disk"
)

const (
	// damagedDir, under data_dir, has a copy of each damaged file, and a note of each finding.
	// A note is a problem until the operator deletes it, so a restart does not hide it.
	damagedDir = "damaged"
	noteSuffix = ".txt"
)

// depth is how many of a stream's blocks an inspection reads. At any depth it reads enough to find the stream's end.
type depth int

const (
	// newestBlock is for a restart under a running node, which must be quick. A failed write harms no other block.
	newestBlock depth = iota
	// plainBlocks leaves out the compressed ones. They are most of a large store, and NATS never cuts one as it starts.
	plainBlocks
	allBlocks
)

// inspection is what a stream's files hold before the server starts on them.
type inspection struct {
	highest      uint64 // the highest sequence in them
	size         int64  // of the blocks' records
	unsound      int    // blocks that NATS may cut
	endIsDamaged bool   // the newest block is damaged, and has a note
	hasSettings  bool
}

// inspect reads a stream's files while the server is stopped, and keeps those that are damaged.
func (e *embedded) inspect(r role, read depth) (found inspection, err error) {
	dir, reached := e.streams[r], e.witness.reached(r)
	indexes, err := dir.blocks()
	if err != nil {
		return found, err
	}
	unsound := map[int]blockScan{}
	for _, index := range indexes {
		size, compressed, err := dir.describe(index)
		if err != nil {
			return found, err
		}
		found.size += size
		endIsFound := found.highest > 0 && found.highest >= reached
		if endIsFound && (read == newestBlock || read == plainBlocks && compressed) {
			continue
		}
		block, err := dir.scan(index)
		if err != nil {
			return found, err
		}
		found.highest = max(found.highest, block.highest)
		if len(block.rest) > 0 {
			block.rest = bytes.Clone(firstRecord(block.rest)) // so that the block's content is not held in memory
			unsound[index] = block
		}
	}
	found.unsound = len(unsound)
	for index, block := range unsound {
		isNewest := index == indexes[0]
		if isNewest && block.unfinished && found.highest >= reached {
			continue // half a write is usual after a crash, and nothing that was stored is missing
		}
		found.endIsDamaged = found.endIsDamaged || isNewest
		if err := e.keepDamaged(dir, index, block); err != nil {
			return found, fmt.Errorf("keeping a copy of the damaged file %s: %w", dir.block(index), err)
		}
		// While NATS has its index it believes a sequence beyond the stream's end, and marks every number up to it as
		// deleted. That can take all memory, and hides new messages. Without the index it only cuts the block.
		if block.stray > max(found.highest, reached) && !block.compressed && !missing(dir.index()) {
			if err := os.Remove(dir.index()); err != nil {
				return found, err
			}
		}
	}
	found.hasSettings, err = dir.hasSettings()
	if err == nil && !found.hasSettings {
		err = e.setSettingsAside(dir)
	}
	return found, err
}

// keepDamaged copies a block and writes its note. NATS may leave the damage where it is, so the copy is
// named after the damaged record's place and content, and a later start that finds the copy reports nothing new.
func (e *embedded) keepDamaged(dir streamDir, index int, block blockScan) error {
	name := fmt.Sprintf("%s-%d-%d-%08x", dir.stream(), index, block.offset, crc32.ChecksumIEEE(block.rest))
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
	if block.compressed { // with it in place, NATS would not open the stream at all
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

// remedies has, for each stream, the step that recovers from a loss of its messages and costs the least.
var remedies = [roles]string{
	roleLog: "if the node refuses to serve, put the data back from a copy, or restore a backup into an empty store",
	roleSnapshots: `a node that serves stores a new snapshot by itself, and "accept-loss" settles any usage events that "status" reports as lost; ` +
		"only if it refuses to serve, put the data back from a copy, or restore a backup into an empty store",
	roleDirectory: `run "restore --repair FILE" with the newest backup, which keeps all usage`,
	roleUsage:     `the totals are not harmed; if "status" reports lost usage events, run "accept-loss"`,
	roleJobs:      `run "restore --repair FILE" with a backup that has the jobs' files, which keeps all usage`,
	roleAnswers:   `run "restore --repair FILE" with a backup that has the kept answers, or wait until they expire`,
}

// remedyFor returns the remedy for a note, whose name starts with that of its stream.
func (e *embedded) remedyFor(note string) string {
	for r, dir := range e.streams {
		if strings.HasPrefix(note, dir.stream()+"-") {
			return remedies[r]
		}
	}
	return `run "audit"` // the note is about the witness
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
			Remedy: e.remedyFor(entry.Name()) + "; then, or to go on with what is left, delete " + path,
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
	return disk.Replace(path, func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	})
}
