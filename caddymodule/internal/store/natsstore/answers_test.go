package natsstore

import (
	"encoding/binary"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"
	"testing"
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
	must(t, s.SetLimits(t.Context(), Limits{JobBytes: 1 << 55}))
	free, err := s.AnswerFiles().Free(t.Context(), 1<<20)
	must(t, err)
	equal(t, "there is room on a disk smaller than job_space", free > 0, false)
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
