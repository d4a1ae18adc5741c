package sim

import (
	"flag"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const (
	// replayedSeeds is the most that are run twice, to see that they take the same course.
	replayedSeeds = 10
	// maxFailedSeeds lets a long run go on past a rare violation.
	maxFailedSeeds = 10
	// progressEvery is how many seeds pass between two lines of progress.
	progressEvery = 1000
	// gcPercent lets the heap grow to many times the few megabytes that a run keeps, so that collecting costs little.
	gcPercent = 1000
)

var (
	seeds = flag.Uint64("seeds", defaultSeeds, "how many seeds to run")
	from  = flag.Uint64("from", 1, "the first seed")
	story = flag.Bool("story", false, "print every fault, entry and answer")
)

// simulate runs one seed to its end or its first violation.
func simulate(seed uint64) (w *world, err error) {
	w = newWorld(seed)
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case violation:
			err = fmt.Errorf("at %v: %s", w.now, cause)
		default:
			err = fmt.Errorf("at %v: panic: %v\n%s", w.now, cause, debug.Stack())
		}
	}()
	w.run()
	return w, nil
}

// simulateAll runs the seeds on all cores, and adds up what they met. It gives up once maxFailedSeeds have failed.
func simulateAll(t *testing.T) (met map[string]int) {
	met = map[string]int{}
	var (
		workers sync.WaitGroup
		begun   atomic.Uint64
		failed  atomic.Uint64
		mu      sync.Mutex // guards met and passed
		passed  uint64
		start   = time.Now()
	)
	work := func() {
		for i := begun.Add(1); i <= *seeds && failed.Load() < maxFailedSeeds; i = begun.Add(1) {
			seed := *from + i - 1
			w, err := simulate(seed)
			if err != nil {
				t.Errorf("seed %d %v\nreplay: go test ./caddymodule/internal/core/ledger/sim -run Promises -from %d -seeds 1 -v -story", seed, err, seed)
				failed.Add(1)
				continue
			}
			mu.Lock()
			for name, n := range w.met {
				met[name] += n
			}
			passed++
			if passed%progressEvery == 0 {
				t.Logf("%d of %d seeds passed in %v", passed, *seeds, time.Since(start).Round(time.Second))
			}
			mu.Unlock()
		}
	}
	for range runtime.GOMAXPROCS(0) {
		workers.Go(work)
		if *story { // two stories at once could not be told apart
			break
		}
	}
	workers.Wait()
	return met
}

func TestThePromisesHoldUnderFaults(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(gcPercent))
	met := simulateAll(t)
	if t.Failed() {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(met)) {
		t.Logf("%9d  %s", met[name], name)
	}
	for _, name := range slices.Concat(required, rare) {
		if met[name] == 0 && (*seeds >= manySeeds || *seeds >= defaultSeeds && slices.Contains(required, name)) {
			t.Errorf("no seed met %q", name)
		}
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	var previous uint32
	for seed := *from; seed < *from+min(*seeds, replayedSeeds); seed++ {
		first, _ := simulate(seed)
		second, _ := simulate(seed)
		if first.digest.Sum32() != second.digest.Sum32() || !maps.Equal(first.met, second.met) {
			t.Errorf("seed %d took two different courses", seed)
		}
		if first.digest.Sum32() == previous {
			t.Errorf("seed %d took the course of the one before", seed)
		}
		previous = first.digest.Sum32()
	}
}
