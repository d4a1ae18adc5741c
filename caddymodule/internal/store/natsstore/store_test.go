package natsstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/jobs"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore/natstest"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

func TestAnEntryIsReadExactlyAsItWasEchoed(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx, log, echoes := t.Context(), s.Log(), make(chan quota.Record, 3)
		_, err := log.Last(ctx)
		wantError(t, "the end of a new log", err, ledger.ErrMissing)
		log.Follow(func(rec quota.Record) { echoes <- rec }, func() {})
		natstest.Eventually(t, func() error { // until the subscription has reached the leader
			must(t, log.Append(ctx, []byte("first")))
			select {
			case <-echoes:
				return nil
			case <-time.After(time.Second):
				return errors.New("no echo")
			}
		})
		large := bytes.Repeat([]byte{0xff}, leastPayload-4<<10)
		log.Send(large)
		echo := <-echoes
		for string(echo.Data) == "first" { // an echo that came too late for the loop above
			echo = <-echoes
		}
		last, err := log.Last(ctx)
		must(t, err)
		equal(t, "the last entry is the echo", last.Seq == echo.Seq && last.Time == echo.Time && bytes.Equal(last.Data, large) && bytes.Equal(echo.Data, large), true)

		must(t, log.Trim(ctx, last.Seq))
		_, err = log.Read(ctx, last.Seq-1)
		wantError(t, "a trimmed entry", err, ledger.ErrMissing)
		_, err = log.Read(ctx, last.Seq)
		must(t, err)
	})
}

// winners runs attempts at once, and counts those that did not fail with lost.
func winners(t *testing.T, lost error, attempt func(i int) error) int64 {
	var won atomic.Int64
	var running sync.WaitGroup
	for i := range 8 {
		running.Go(func() {
			if err := attempt(i); err == nil {
				won.Add(1)
			} else {
				wantError(t, "a write that lost", err, lost)
			}
		})
	}
	running.Wait()
	return won.Load()
}

func TestOfWritersThatRaceOneWins(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx := t.Context()
		for round := range uint64(10) {
			_, revision, err := s.Directory().Get(ctx, 7)
			must(t, err)
			equal(t, "writers of a page", winners(t, directory.ErrStale, func(i int) error { return s.Directory().Put(ctx, 7, []byte{byte(i)}, revision) }), 1)
			equal(t, "publishers", winners(t, events.ErrOvertaken, func(i int) error {
				_, err := s.Usage().Append(ctx, events.Message{Shard: events.Shard(i), Data: []byte("[]")}, round)
				return err
			}), 1)
		}
		must(t, errors.Join(s.Log().ClaimHistory(ctx, 5), s.Log().ClaimHistory(ctx, 6)))
		history, err := s.Log().History(ctx)
		must(t, err)
		equal(t, "the log's name", history, 5)
	})
}

func content(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func readFile(t *testing.T, files jobs.Files, name string) ([]byte, error) {
	reader, _, err := files.Open(t.Context(), name)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}

func TestFilesAreReadBackByUsAndByAPlainClient(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		plain, err := s.js.ObjectStore(t.Context(), s.name(roleJobs))
		must(t, err)
		for _, size := range []int{0, 1, chunkSize, 2*chunkSize + 1} {
			name, want := fmt.Sprint("file_", size), content(size)
			_, err := s.JobFiles().Put(t.Context(), name, bytes.NewReader(want))
			must(t, err)
			ours, err := readFile(t, s.JobFiles(), name)
			must(t, err)
			theirs, err := plain.GetBytes(t.Context(), name)
			must(t, err)
			equal(t, name+" is whole", bytes.Equal(ours, want) && bytes.Equal(theirs, want), true)
			must(t, s.JobFiles().Delete(t.Context(), name))
		}
		equal(t, "messages left", infoOf(t, s, roleJobs).State.Msgs, 0)
	})
}

func TestAFileThatIsCutShortOrDamagedNeverReadsAsWhole(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx, files := t.Context(), s.JobFiles()
		_, err := files.Put(ctx, "damaged", bytes.NewReader(content(3*chunkSize)))
		must(t, err)
		must(t, s.stream(roleJobs).DeleteMsg(ctx, 2))
		_, err = files.Put(ctx, "short", io.MultiReader(bytes.NewReader(content(chunkSize+1)), iotest.ErrReader(io.ErrUnexpectedEOF)))
		wantError(t, "a source that broke off", err, io.ErrUnexpectedEOF)

		names, err := files.List(ctx)
		must(t, err)
		slices.Sort(names)
		equal(t, "the files to sweep", fmt.Sprint(names), "[damaged short]")
		for _, name := range append(names, "absent") {
			_, err := readFile(t, files, name)
			wantError(t, name, err, jobs.ErrNoFile)
		}
	})
}

func TestEventsLeaveByAgeAndBySize(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx := t.Context()
		must(t, s.SetLimits(ctx, Limits{Retention: time.Hour, EventBytes: 64 << 10}))
		for after := range uint64(10) {
			_, err := s.Usage().Append(ctx, events.Message{Data: append([]byte("[{"), content(20<<10)...)}, after)
			must(t, err)
		}
		state, err := s.Usage().State(ctx)
		must(t, err)
		equal(t, "the messages that fit", [2]uint64{state.First, state.Last}, [2]uint64{8, 10})

		must(t, s.SetLimits(ctx, Limits{Retention: 200 * time.Millisecond, EventBytes: 64 << 10}))
		natstest.Eventually(t, func() error {
			_, err := s.Usage().Next(ctx, events.AnyShard, 1)
			return says(err, events.ErrEnd.Error())
		})
	})
}

func TestRetentionHoldsWhereNATSHasNoRoomForTheCap(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		must(t, says(s.SetLimits(t.Context(), Limits{Retention: time.Hour, EventBytes: 1 << 61}), "setting the size of stream"))
		equal(t, "the age limit", infoOf(t, s, roleUsage).Config.MaxAge, time.Hour)
	})
}

func TestASmallerJobSpaceDeletesNothingAndRefusesMore(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx, files := t.Context(), s.JobFiles()
		_, err := files.Put(ctx, "kept", bytes.NewReader(content(2*chunkSize)))
		must(t, err)
		must(t, s.SetLimits(ctx, Limits{JobBytes: chunkSize}))
		_, err = files.Put(ctx, "more", bytes.NewReader(content(4*chunkSize)))
		must(t, says(err, "maximum bytes"))
		_, err = readFile(t, files, "kept")
		must(t, err)
	})
}

func TestStoresThatOpenTogetherMakeOneSetOfStreamsWithThreeReplicas(t *testing.T) {
	t.Parallel()
	config := Config{URLs: natstest.URLs(), Namespace: natstest.Namespace()}
	var stores []*Store
	for range 6 {
		stores = append(stores, open(t, config))
	}
	for _, s := range stores {
		awaitPrepared(t, s)
		for r := range roles {
			info := s.stream(r).CachedInfo()
			equal(t, info.Config.Name+": replicas", info.Config.Replicas, 3)
			equal(t, info.Config.Name+": created", info.Created, stores[0].stream(r).CachedInfo().Created)
		}
	}
}

func TestEventsAreCompressedOnlyWhereThatCannotDamageThem(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		equal(t, "compressed", infoOf(t, s, roleUsage).Config.Compression != jetstream.NoCompression, s.config.Embedded())
	})
}

func TestAStreamThatIsNotAsWeMadeItIsRefusedUntilItIsMended(t *testing.T) {
	t.Parallel()
	s := openPrepared(t, Config{URLs: natstest.URLs(), Namespace: natstest.Namespace()})
	sound := infoOf(t, s, roleLog).Config
	for reason, change := range map[string]func(*jetstream.StreamConfig){
		"is not Scanmeter's":    func(c *jetstream.StreamConfig) { c.Metadata = nil },
		quota.ErrNewer.Error():  func(c *jetstream.StreamConfig) { c.Metadata = map[string]string{formatKey: "2"} },
		"switch allow_direct":   func(c *jetstream.StreamConfig) { c.AllowDirect = true },
		"must republish to":     func(c *jetstream.StreamConfig) { c.RePublish = nil },
		"must keep its entries": func(c *jetstream.StreamConfig) { c.MaxAge = time.Hour },
	} {
		changed := sound
		change(&changed)
		_, err := s.js.UpdateStream(t.Context(), changed)
		must(t, err)
		late := open(t, s.config)
		natstest.Eventually(t, func() error { return says(preparation(t, late), reason) })
		_, err = s.js.UpdateStream(t.Context(), sound)
		must(t, err)
		awaitPrepared(t, late)
	}
}

func TestAReadIsAnsweredSoonAfterAnElectionAndByASlowServer(t *testing.T) {
	for name, server := range map[string]struct{ electedAfter, takes, wantWithin time.Duration }{
		"an election":   {electedAfter: 500 * time.Millisecond, wantWithin: 900 * time.Millisecond},
		"a slow server": {takes: 1500 * time.Millisecond, wantWithin: 1500 * time.Millisecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			begun := time.Now()
			_, err := firstAnswer(t.Context(), func(ctx context.Context) (bool, error) {
				var reply <-chan time.Time
				if time.Since(begun) >= server.electedAfter {
					reply = time.After(server.takes)
				}
				select {
				case <-reply:
					return true, nil
				case <-ctx.Done():
					return false, ctx.Err()
				}
			})
			must(t, err)
			equal(t, name+": in time", time.Since(begun) <= server.wantWithin, true)
		})
	}
}

func TestAFolderServesOneProcessAtATime(t *testing.T) {
	t.Parallel()
	config := Config{DataDir: t.TempDir()}
	open(t, config)
	_, err := Open(config, zap.NewNop())
	must(t, says(err, "in use by another process"))
}

func TestAServerThatIsTooOldOrTooStrictIsRefused(t *testing.T) {
	for _, version := range []string{"2.11.12", "2.11.17", "2.12.4", "2.14.0", "2.15.3-RC.1", "3.0.0"} {
		must(t, checkServer(version, 1<<20))
	}
	for _, version := range []string{"1.14.20", "2.9.25", "2.10.27", "2.11.0", "2.11.9", "2.11.11", "2.12.0", "2.12.3"} {
		must(t, says(checkServer(version, 1<<20), "NATS "+version+", which can lose stored entries; upgrade it to 2.11.12"))
	}
	must(t, says(checkServer("2.15.3", 512<<10), "max_payload"))
}

func TestAnAllowanceCountsEveryReplica(t *testing.T) {
	tier := jetstream.Tier{Store: 240, Limits: jetstream.AccountLimits{MaxStore: 100}}
	equal(t, "with tiers", allowance(&jetstream.AccountInfo{Tiers: map[string]jetstream.Tier{"R3": tier}}, 3), Fill{Bytes: 240, Limit: 300})
	equal(t, "without", allowance(&jetstream.AccountInfo{Tier: tier}, 3), Fill{Bytes: 240, Limit: 100})
}
