package natsstore

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore/natstest"
)

func TestTheRoomForAnswersRisesOnlyOnRequestAndFallsWithJobSpace(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx, files := t.Context(), s.AnswerFiles()
		size := func() int64 { return infoOf(t, s, roleAnswers).Config.MaxBytes }
		free, err := files.Free(ctx, 4<<20)
		must(t, err)
		equal(t, "free in a bucket that nothing had reserved", free, 4<<20)
		must(t, files.Reserve(ctx, 8<<20, false))
		equal(t, "the size after a larger default", size(), 4<<20)
		must(t, files.Reserve(ctx, 8<<20, true))
		equal(t, "the size after a raise", size(), 8<<20)
		must(t, s.SetLimits(ctx, Limits{JobBytes: 16 << 20}))
		equal(t, "the size after jobs got more", size(), 8<<20)
		must(t, s.SetLimits(ctx, Limits{JobBytes: 2 << 20}))
		equal(t, "the size after job_space was lowered", size(), 2<<20)

		_, err = files.Put(ctx, "answer", strings.NewReader("content"))
		must(t, err)
		free, err = files.Free(ctx, 1<<20)
		must(t, err)
		equal(t, "free under a node's lower size", free, 1<<20-int64(infoOf(t, s, roleAnswers).State.Bytes))
		equal(t, "messages among the jobs' files", infoOf(t, s, roleJobs).State.Msgs, 0)
	})
}

func TestAnswersLeaveTheDiskThatJobsMayNeed(t *testing.T) {
	t.Parallel()
	s := openPrepared(t, Config{DataDir: t.TempDir()})
	// share is the part of the disk that answers may take, rounded, since other tests write to it too.
	share := func() string {
		free, err := s.AnswerFiles().Free(t.Context(), 1<<55)
		must(t, err)
		room, _ := s.Guard().Room(s.config.DataDir)
		return fmt.Sprintf("1/%.0f", float64(room)/float64(free))
	}
	equal(t, "the share without jobs", share(), "1/2")
	must(t, s.SetLimits(t.Context(), Limits{JobBytes: 1 << 55}))
	equal(t, "the share of a disk smaller than job_space", share(), "1/4")
}

func TestAWitnessFromBeforeKeptAnswersIsRead(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	var data []byte
	for seq := range uint64(5) {
		data = binary.BigEndian.AppendUint64(data, 10+seq)
	}
	must(t, os.WriteFile(filepath.Join(dir, witnessFile), binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)), 0o600))
	var w witness
	defer w.close()
	must(t, w.open(dir))
	equal(t, "the sequences", w.seqs, [roles]uint64{10, 11, 12, 13, 14, 0})
}

func TestEveryAnswerIsListedAndCanBeReadByAnyClient(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx, files := t.Context(), s.AnswerFiles()
		var names []string
		for i := range 20 {
			names = append(names, fmt.Sprintf("answer_%02d", i))
			_, err := files.Put(ctx, names[i], strings.NewReader("content"))
			must(t, err)
		}
		must(t, files.Delete(ctx, names[0]))
		listed, err := files.List(ctx)
		must(t, err)
		slices.Sort(listed)
		equal(t, "the names", fmt.Sprint(listed), fmt.Sprint(names[1:]))

		plain, err := s.js.ObjectStore(ctx, s.name(roleAnswers))
		must(t, err)
		content, err := plain.GetString(ctx, names[1])
		must(t, err)
		equal(t, "the content", content, "content")
	})
}

func TestAStartingNodeWaitsForTheBucketOfAnswersToTakeWrites(t *testing.T) {
	t.Parallel()
	config := Config{URLs: natstest.URLs(), Namespace: natstest.Namespace()}
	other := openPrepared(t, config)
	// Nobody listens for writes to a stream without a leader, nor to one that has other subjects.
	sound := infoOf(t, other, roleAnswers).Config
	deaf := sound
	deaf.Subjects = []string{other.subject("elsewhere")}
	_, err := other.js.UpdateStream(t.Context(), deaf)
	must(t, err)

	// A node that does not wait is prepared within this time, without the bucket, and then refuses the answer below.
	s := open(t, config)
	select {
	case <-s.prepared:
	case <-time.After(2 * attemptWithin):
	}
	_, err = other.js.UpdateStream(t.Context(), sound)
	must(t, err)
	awaitPrepared(t, s)
	_, err = s.AnswerFiles().Put(t.Context(), "answer", strings.NewReader("content"))
	must(t, err)
}
