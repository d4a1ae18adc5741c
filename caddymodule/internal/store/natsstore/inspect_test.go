package natsstore

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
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
			s.stop() // this test does the looking, at moments of its choice
			s.running.Wait()
			w := &watcher{Store: s, noted: map[string]bool{}}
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
	must(t, os.Remove(string(stream)+"/msgs/index.db")) // as after a crash, NATS must read the blocks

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
