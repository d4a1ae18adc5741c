package disk

import (
	"context"
	"flag"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

var (
	rounds = flag.Int("rounds", 3, "how many faults an embedded store meets under load")
	seed   = flag.Uint64("seed", 1, "fixes the faults' lengths and the uploads' sizes")
)

// load is clients that send requests and jobs, and what came of those.
type load struct {
	// certain counts the successes and accepted jobs, and doubtful what may or may not have been charged.
	certain, doubtful atomic.Int64
	// jobs has the accepted jobs' paths. One client sends them all.
	jobs []string
}

// send repeats a request until ctx ends.
func (l *load) send(ctx context.Context, s *site, pause time.Duration, request func() rig.Request) {
	for ; ctx.Err() == nil; time.Sleep(pause) {
		answer, err := s.Send(request())
		switch {
		case err != nil:
			l.doubtful.Add(1)
			time.Sleep(100 * time.Millisecond)
		case answer.Status == http.StatusOK:
			l.certain.Add(1)
		case answer.Status == http.StatusAccepted:
			l.certain.Add(1)
			l.jobs = append(l.jobs, answer.Header.Get("Location"))
		case answer.Status != http.StatusServiceUnavailable && answer.Status != http.StatusBadGateway:
			s.t.Errorf("a wrong answer: %d %s", answer.Status, answer.Body)
		}
	}
}

func TestFaultsUnderLoadLeaveTheCountExactAndRaiseNoFalseAlarm(t *testing.T) {
	t.Parallel()
	disk, store := rig.SmallDisk(t, 256<<20), ""
	if disk != nil {
		store = "data_dir " + disk.Dir + "/data"
	}
	s := start(t, store)
	random := rand.New(rand.NewPCG(*seed, 0))
	var slowest time.Duration
	for round := range *rounds {
		var l load
		var clients sync.WaitGroup
		ctx, stop := context.WithCancel(t.Context())
		for range 4 {
			clients.Go(func() { l.send(ctx, s, time.Millisecond, func() rig.Request { return rig.Request{Key: s.key} }) })
		}
		upload := make([]byte, random.IntN(600<<10))
		clients.Go(func() {
			l.send(ctx, s, 50*time.Millisecond, func() rig.Request { return rig.Request{Key: s.key, Path: "/jobs", Body: upload} })
		})
		rig.Eventually(t, recoverWithin, "the load is served", func() bool { return l.certain.Load() > 50 })

		length := time.Duration(200+random.IntN(1500)) * time.Millisecond
		switch {
		case round%3 == 0 && disk != nil:
			disk.Fill()
			time.Sleep(length)
			disk.Free()
		case round%3 == 1:
			if lift := s.LimitDescriptors(0); lift != nil {
				time.Sleep(length)
				lift()
			}
		default:
			s.Kill()
			s.Launch()
		}
		over, before := time.Now(), l.certain.Load()
		rig.Eventually(t, recoverWithin, "the node serves again", func() bool { return l.certain.Load() > before+10 })
		slowest = max(slowest, time.Since(over))
		stop()
		clients.Wait()
		rig.Eventually(t, time.Minute, "all holds have ended", func() bool { return s.Metric("scanmeter_ready") == 1 && s.Metric("scanmeter_holds") == 0 })

		// A job whose call met the fault may have failed, and is free.
		var failedJobs int64
		for _, path := range l.jobs {
			if s.Get(s.key, path).JSON("status").String() == "failed" {
				failedJobs++
			}
		}
		charged, certain := s.Used(s.key)-s.delivered, l.certain.Load()-failedJobs
		if charged < certain || charged > certain+l.doubtful.Load() {
			t.Fatalf("round %d: %d charged, for %d certain and %d doubtful", round, charged, certain, l.doubtful.Load())
		}
		s.delivered += charged
	}
	s.wantExact()
	s.wantNoAlarm()
	t.Logf("%d faults, %d charges; the slowest recovery took %v", *rounds, s.delivered, slowest.Round(10*time.Millisecond))
}
