package natsstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore/natstest"
)

// withStore opens an embedded store, uses it and closes it. It returns the problems that were found.
func withStore(t *testing.T, dir string, use func(*Store)) []problem.Problem {
	t.Helper()
	board := problem.NewBoard(zap.NewNop())
	s, err := Open(Config{DataDir: dir, Problems: board}, zap.NewNop())
	must(t, err)
	defer s.Close()
	awaitPrepared(t, s)
	use(s)
	return board.Open()
}

// addUsage stores messages with a header, and records the last in the witness.
func addUsage(t *testing.T, s *Store, count, size int) {
	t.Helper()
	for range count {
		ack, err := s.js.PublishMsg(t.Context(), &nats.Msg{Subject: s.subject("usage.1"), Header: nats.Header{"A": {"b"}}, Data: make([]byte, size)})
		must(t, err)
		must(t, s.embedded.witness.advance(roleUsage, ack.Sequence))
	}
}

func awaitCompressed(t *testing.T, stream streamDir) {
	t.Helper()
	natstest.Eventually(t, func() error {
		if _, compressed, err := stream.describe(1); !compressed {
			return errors.Join(errors.New("the first block is not compressed"), err)
		}
		return nil
	})
}

func TestEveryFlippedBitAndEveryCutOfABlockIsFound(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	withStore(t, dir, func(s *Store) { addUsage(t, s, 3, 10) })
	stream := newStreamDir(dir, "scanmeter_usage")
	block, err := os.ReadFile(stream.block(1))
	must(t, err)
	digest := checksum("scanmeter_usage-1")
	whole := scanRecords(block, digest)
	equal(t, "the sound block", fmt.Sprint(whole.highest, len(whole.rest)), "3 0")
	for bit := range 8 * len(block) {
		flipped := bytes.Clone(block)
		flipped[bit/8] ^= 1 << (bit % 8)
		if found := scanRecords(flipped, digest); len(found.rest) == 0 || found.highest == 3 {
			t.Errorf("bit %d was flipped, and the block passes", bit)
		}
	}
	for size := range len(block) {
		if found := scanRecords(block[:size], digest); found.highest == 3 || len(found.rest) > 0 && !found.unfinished {
			t.Errorf("cut to %d bytes: %+v", size, found)
		}
	}
}

func TestRemovingMessagesIsNotTakenForALoss(t *testing.T) {
	t.Parallel()
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	for round := range 12 {
		found := withStore(t, dir, func(s *Store) {
			w := takeOverWatching(s)
			for range 4 {
				addUsage(t, s, 1+random.IntN(4), random.IntN(900<<10))
				name := fmt.Sprint("file-", random.Uint64())
				_, err := s.JobFiles().Put(t.Context(), name, bytes.NewReader(make([]byte, random.IntN(3<<20))))
				must(t, err)
				w.lookAtAll(t.Context())
				last := infoOf(t, s, roleUsage).State.LastSeq
				switch random.IntN(5) {
				case 0:
					must(t, s.purge(t.Context(), roleUsage))
				case 1:
					must(t, s.purge(t.Context(), roleUsage, jetstream.WithPurgeSequence(last)))
				case 2:
					must(t, s.stream(roleUsage).DeleteMsg(t.Context(), last))
				}
				must(t, s.JobFiles().Delete(t.Context(), name))
				w.lookAtAll(t.Context())
			}
			must(t, s.embedded.failed())
		})
		if len(found) > 0 {
			t.Fatalf("round %d: %v", round, found)
		}
	}
}

func TestADamagedCompressedBlockIsSetAsideAndTheRestOpens(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	stream := newStreamDir(dir, "scanmeter_usage")
	withStore(t, dir, func(s *Store) {
		addUsage(t, s, 12, 900<<10)
		awaitCompressed(t, stream)
	})
	block, err := os.ReadFile(stream.block(1))
	must(t, err)
	block[len(block)/2] ^= 1
	must(t, os.WriteFile(stream.block(1), block, 0o600))
	must(t, os.Remove(stream.index())) // as after a crash, NATS must read the blocks

	found := withStore(t, dir, func(s *Store) { equal(t, "the last message", infoOf(t, s, roleUsage).State.LastSeq, 12) })
	if len(found) != 1 || !strings.Contains(found[0].What, "a file of stream scanmeter_usage is damaged") {
		t.Errorf("problems: %v", found)
	}
}

func TestAnOldBlockThatIsDeletedUnderTheServerIsReported(t *testing.T) {
	t.Parallel()
	withStore(t, t.TempDir(), func(s *Store) {
		stream := s.embedded.streams[roleUsage]
		addUsage(t, s, 12, 900<<10)
		awaitCompressed(t, stream)
		_, size, err := stream.measure()
		must(t, err)
		equal(t, "the size of the records", uint64(size), infoOf(t, s, roleUsage).State.Bytes)
		must(t, os.Remove(stream.block(1)))
		natstest.Eventually(t, func() error {
			return says(fmt.Errorf("%v", s.config.Problems.Open()), "stream scanmeter_usage has lost messages")
		})
	})
}

func TestTheLogMovesOnToNewFilesAndIsLostWithItsNewest(t *testing.T) {
	t.Parallel()
	withStore(t, t.TempDir(), func(s *Store) {
		log := s.Log()
		for seq := range uint64(25) {
			must(t, log.Append(t.Context(), make([]byte, 900<<10)))
			if seq%12 == 11 {
				must(t, log.Trim(t.Context(), seq))
			}
			_, err := log.Last(t.Context())
			must(t, err)
		}
		stream := s.embedded.streams[roleLog]
		newest, _, err := stream.measure()
		must(t, err)
		equal(t, "the first file is trimmed away", newest > 1 && missing(stream.block(1)), true)
		must(t, os.Remove(stream.block(newest)))
		wantError(t, "an entry", s.embedded.confirm(26), ledger.ErrLost)
	})
}

func TestAStreamThatLostItsEndIsReportedUntilItsNoteIsDeleted(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	withStore(t, dir, func(s *Store) { addUsage(t, s, 3, 10) })
	must(t, os.Truncate(newStreamDir(dir, "scanmeter_usage").block(1), 0))
	var found []problem.Problem
	for range 2 {
		found = withStore(t, dir, func(*Store) {})
		if len(found) != 1 || !strings.Contains(found[0].What, "it had reached number 3, and its files end at 0") {
			t.Fatalf("problems: %v", found)
		}
	}
	must(t, os.Remove(string(found[0].Subject)))
	equal(t, "problems afterwards", len(withStore(t, dir, func(*Store) {})), 0)
}

// damageUsage changes the first block of a closed store's usage stream.
func damageUsage(t *testing.T, dir string, change func(block []byte)) {
	t.Helper()
	stream := newStreamDir(dir, "scanmeter_usage")
	block, err := os.ReadFile(stream.block(1))
	must(t, err)
	change(block)
	must(t, os.WriteFile(stream.block(1), block, 0o600))
	must(t, os.Remove(stream.index())) // as after a crash
}

func keptBlocks(t *testing.T, dir string) int {
	t.Helper()
	kept, err := filepath.Glob(filepath.Join(dir, damagedDir, "*.blk"))
	must(t, err)
	return len(kept)
}

func TestADamagedLengthOfTheFirstRecordIsNotTakenForHalfAWrite(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	withStore(t, dir, func(s *Store) { addUsage(t, s, 3, 10) })
	damageUsage(t, dir, func(block []byte) { block[2] ^= 16 })
	found := withStore(t, dir, func(*Store) {})
	equal(t, "copies", keptBlocks(t, dir), 1)
	if len(found) != 1 || !strings.Contains(found[0].What, "is damaged") || !strings.Contains(found[0].Remedy, "accept-loss") {
		t.Errorf("problems: %v", found)
	}
}

// flipInRecord changes one byte of a closed store's first block, whose records are of one size. NATS keeps its index.
func flipInRecord(t *testing.T, stream streamDir, record, at int, bits byte) {
	t.Helper()
	block, err := os.ReadFile(stream.block(1))
	must(t, err)
	block[(record-1)*len(firstRecord(block))+at] ^= bits
	must(t, os.WriteFile(stream.block(1), block, 0o600))
}

func TestAStreamReportsAndTakesNewMessagesWhicheverByteOfARecordsHeadIsDamaged(t *testing.T) {
	t.Parallel()
	sound := t.TempDir()
	withStore(t, sound, func(s *Store) { addUsage(t, s, 4, 10) })
	for _, afterOtherDamage := range []bool{false, true} {
		for at := range recordHead {
			dir := t.TempDir()
			must(t, os.CopyFS(dir, os.DirFS(sound)))
			stream := newStreamDir(dir, "scanmeter_usage")
			flipInRecord(t, stream, 3, at, 1)
			if afterOtherDamage {
				flipInRecord(t, stream, 2, recordHead+1, 1)
			}
			found := withStore(t, dir, func(s *Store) {
				addUsage(t, s, 1, 10)
				if _, err := s.stream(roleUsage).GetMsg(t.Context(), infoOf(t, s, roleUsage).State.LastSeq); err != nil {
					t.Errorf("byte %d, after other damage %t: the new message: %v", at, afterOtherDamage, err)
				}
			})
			if !strings.Contains(fmt.Sprint(found), "a file of stream scanmeter_usage is damaged") {
				t.Errorf("byte %d, after other damage %t: problems: %v", at, afterOtherDamage, found)
			}
		}
	}
}

func TestASequenceThatIsDamagedIntoTheStreamsNextHidesNoNewMessage(t *testing.T) {
	t.Parallel()
	const last = 6
	for _, record := range []int{3, last} {
		dir := t.TempDir()
		withStore(t, dir, func(s *Store) { addUsage(t, s, last, 10) })
		flipInRecord(t, newStreamDir(dir, "scanmeter_usage"), record, 4, byte(record^(last+1)))
		found := withStore(t, dir, func(s *Store) {
			addUsage(t, s, 1, 10)
			_, err := s.stream(roleUsage).GetMsg(t.Context(), infoOf(t, s, roleUsage).State.LastSeq)
			wantError(t, fmt.Sprint("the new message, after damage to record ", record), err, nil)
		})
		equal(t, "problems", len(found), 1)
	}
}

func TestALogEntryWhoseSubjectsLengthIsDamagedIsNotRead(t *testing.T) {
	t.Parallel()
	for bit := range 4 {
		dir := t.TempDir()
		withStore(t, dir, func(s *Store) {
			for range 3 {
				must(t, s.Log().Append(t.Context(), bytes.Repeat([]byte("entry"), 20)))
			}
		})
		flipInRecord(t, newStreamDir(dir, "scanmeter_log"), 2, recordHead-2, 1<<bit)
		withStore(t, dir, func(s *Store) {
			_, err := s.Log().Read(t.Context(), 2)
			wantError(t, "the entry", err, ledger.ErrLost)
		})
	}
}

func TestEachZeroedRecordHeadGetsACopyOfItsOwn(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for range 2 {
		withStore(t, dir, func(s *Store) { addUsage(t, s, 3, 10) })
		damageUsage(t, dir, func(block []byte) { clear(block[len(block)-len(firstRecord(block)):][:recordHead]) })
	}
	equal(t, "problems", len(withStore(t, dir, func(*Store) {})), 2)
	equal(t, "copies", keptBlocks(t, dir), 2)
}

func TestARestartReadsOnlyTheNewestBlock(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	var e *embedded
	withStore(t, dir, func(s *Store) {
		e = s.embedded
		_, err := s.JobFiles().Put(t.Context(), "large", bytes.NewReader(make([]byte, 10<<20)))
		must(t, err)
	})
	must(t, os.Truncate(e.streams[roleJobs].block(1), 100))
	for read, want := range map[depth]int{newestBlock: 0, plainBlocks: 1} {
		found, err := e.inspect(roleJobs, read)
		must(t, err)
		equal(t, "unsound blocks", found.unsound, want)
	}
}

func TestAWriteThatWasLostWithItsConnectionRaisesNoAlarm(t *testing.T) {
	t.Parallel()
	withStore(t, t.TempDir(), func(s *Store) {
		info, earlier := infoOf(t, s, roleDirectory), s.connection()
		must(t, s.conn.ForceReconnect())
		natstest.Eventually(t, func() error {
			if s.connection() == earlier {
				return errors.New("not connected again")
			}
			return nil
		})
		w := &watcher{Store: s}
		w.last[roleDirectory] = info
		for sentOn, want := range map[uint64]int{earlier: 0, s.connection(): 1} {
			s.noteWrite(roleDirectory, sentOn, context.DeadlineExceeded)
			w.checkWrites(roleDirectory, info)
			equal(t, "problems", len(s.config.Problems.Open()), want)
		}
	})
}
