package cluster

import (
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// This file is the second half of the fault test: faults of disks and files. Damage
// cannot be taken back, so each fault gets a store of its own, in a trial.

// sideBySide is how many trials run at once on each kind of store. They mostly wait.
const sideBySide = 4

// storageKind is a way for storage to go wrong.
type storageKind struct {
	name string
	// strike deals the blow, and returns once the cause is gone and the processes run again.
	strike func(*trial)
	// damages says that stored data may be gone. The other kinds must cost nothing, and need no restart of the node.
	damages bool
	// needsDisk and needsLimits say what the system must let the test do.
	needsDisk, needsLimits bool
}

var storageKinds = []storageKind{
	{name: "bit flipped after kill -9", strike: (*trial).flipBit, damages: true},
	{name: "disk full", strike: (*trial).fillDisk, needsDisk: true},
	{name: "descriptors used up", strike: (*trial).limitDescriptors, needsLimits: true},
	{name: "file cut after kill -9", strike: (*trial).cutFile, damages: true},
	{name: "folder lost after kill -9", strike: (*trial).loseFolder, damages: true},
	{name: "folder lost while running", strike: (*trial).loseFolderWhileRunning, damages: true},
	{name: "kill -9 alone", strike: func(tr *trial) { tr.crash(func() {}) }},
}

// outcome is how a trial ended. A wrong answer is none of them: it fails the test.
type outcome string

const (
	exact         outcome = "exact"
	exactReported outcome = "exact, with a warning"
	partRefused   outcome = "part refused loudly"
	allRefused    outcome = "all refused loudly"
	failed        outcome = "FAILED"
)

func TestThePromiseHoldsUnderStorageFaults(t *testing.T) {
	t.Parallel()
	possible := possibleKinds(t)
	for _, store := range []struct {
		name            string
		servers, trials int
	}{{"embedded", 0, plannedFaults().embedded}, {"cluster", size, plannedFaults().replicas}} {
		t.Run(store.name, func(t *testing.T) {
			t.Parallel()
			var figures tally
			rig.Parallel(store.trials, sideBySide, func(i int) {
				kind := possible[i%len(possible)]
				t.Run(fmt.Sprint(i+1), func(t *testing.T) {
					tr := newTrial(t, kind, store.servers, rand.New(rand.NewPCG(*faultSeed, uint64(i))))
					defer figures.add(tr)
					tr.run()
				})
			})
			figures.print(t)
		})
	}
}

// possibleKinds returns the kinds that this system allows. The rig logs which it leaves out.
func possibleKinds(t *testing.T) []storageKind {
	idle := startNATS(t, 1, "").Servers[0]
	defer idle.Kill()
	hasDisk, hasLimits := rig.SmallDisk(t, diskSize) != nil, idle.LimitDescriptors(0) != nil
	return slices.DeleteFunc(slices.Clone(storageKinds), func(k storageKind) bool {
		return k.needsDisk && !hasDisk || k.needsLimits && !hasLimits
	})
}

// tally is the figures of many trials.
type tally struct {
	mu                          sync.Mutex
	outcomes                    map[string]map[outcome]int // by kind
	slowest                     map[string]time.Duration   // by kind
	trials, requests, delivered int64
}

func (f *tally) add(tr *trial) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.outcomes == nil {
		f.outcomes, f.slowest = map[string]map[outcome]int{}, map[string]time.Duration{}
	}
	name := tr.kind.name
	if f.outcomes[name] == nil {
		f.outcomes[name] = map[outcome]int{}
	}
	if tr.t.Failed() {
		tr.outcome = failed
	}
	f.outcomes[name][tr.outcome]++
	f.slowest[name] = max(f.slowest[name], tr.recovery)
	f.trials++
	f.requests += tr.requests.Load()
	f.delivered += tr.delivered()
	tr.t.Logf("%s (%s): %s", name, tr.target, tr.outcome)
}

func (f *tally) print(t *testing.T) {
	t.Logf("faults: %d; requests: %d; successes delivered: %d", f.trials, f.requests, f.delivered)
	for _, name := range slices.Sorted(maps.Keys(f.outcomes)) {
		var parts []string
		for _, o := range slices.Sorted(maps.Keys(f.outcomes[name])) {
			parts = append(parts, fmt.Sprintf("%d %s", f.outcomes[name][o], o))
		}
		if slowest := f.slowest[name]; slowest > 0 {
			parts = append(parts, fmt.Sprintf("served again at most %.1f s after the cause was gone", slowest.Seconds()))
		}
		t.Logf("%-26s %s", name, strings.Join(parts, "; "))
	}
}

// lasts is how long a fault that passes goes on.
func (tr *trial) lasts() time.Duration {
	return 200*time.Millisecond + time.Duration(tr.random.Int64N(int64(1500*time.Millisecond)))
}

// crash kills the process that has the store, under load, and starts it again after damage has run.
func (tr *trial) crash(damage func()) {
	stop := tr.startLoad()
	tr.keeper.Kill()
	if tr.nats == nil {
		stop()
	}
	damage()
	tr.keeper.Launch()
	tr.causeGone.Store(new(time.Now()))
	stop()
	tr.giveKeeperTheLead()
}

func (tr *trial) flipBit() {
	tr.crash(func() {
		path := tr.pickFile()
		offset := tr.random.Int64N(rig.FileSize(tr.t, path))
		tr.target += fmt.Sprintf(", byte %d of %d", offset, rig.FileSize(tr.t, path))
		rig.FlipBit(tr.t, path, offset)
	})
}

func (tr *trial) cutFile() {
	tr.crash(func() {
		path := tr.pickFile()
		whole := rig.FileSize(tr.t, path)
		lost := []int64{1, 1 + tr.random.Int64N(whole), 1 + tr.random.Int64N(whole), whole}[tr.random.IntN(4)]
		tr.target += fmt.Sprintf(", %d of %d bytes", lost, whole)
		rig.CutEnd(tr.t, path, lost)
	})
}

// loseFolder leaves data_dir itself alone: a node that starts without one cannot know that it had one.
func (tr *trial) loseFolder() {
	tr.crash(func() { tr.removeOneOf(tr.folders()) })
}

func (tr *trial) loseFolderWhileRunning() {
	stop := tr.startLoad()
	lost := tr.removeOneOf(append(tr.folders(), tr.store))
	stop()
	if tr.nats == nil && (tr.stream != rig.SnapshotsStream || tr.hasSnapshot || lost == tr.store) {
		// Open files can still be read and written, so no answer would show the loss.
		rig.Eventually(tr.t, resumeWithin, "the node reports the loss", func() bool { return !tr.node.Alive() || !statusOf(tr.node).sound() })
	}
	if tr.nats == nil && (tr.stream == rig.LogStream || !strings.Contains(lost, string(tr.stream))) {
		rig.Eventually(tr.t, resumeWithin, "the node delivers no success, since it cannot keep the charge", func() bool {
			return tr.extract(tr.accounts[0]).Status != http.StatusOK
		})
	}
	tr.giveKeeperTheLead()
}

func (tr *trial) fillDisk() {
	stop := tr.startLoad()
	tr.disk.Fill()
	tr.askDuring(tr.lasts(), func() {
		tr.disk.Free()
		tr.restartServer()
	})
	stop()
}

func (tr *trial) limitDescriptors() {
	if tr.nats == nil {
		tr.node.Kill() // so that nothing is cached, and no file is open
		tr.node.Start()
	}
	// The clients connect first, since the node may take no connection afterwards.
	rig.Parallel(32, 32, func(int) { tr.node.Get("", "/health?sleep=20ms") })
	limit := uint64(tr.random.IntN(80))
	tr.target = fmt.Sprint("limit ", limit)
	stop := tr.startLoad()
	lift := tr.keeper.LimitDescriptors(limit)
	tr.askDuring(tr.lasts(), func() {
		lift()
		tr.restartServer()
	})
	stop()
}

// askDuring asks every question while a fault lasts, and then calls end. Answers may come after that.
func (tr *trial) askDuring(lasts time.Duration, end func()) {
	var asking sync.WaitGroup
	asking.Go(func() { tr.askAll() })
	asking.Go(func() { tr.tryBackup() })
	time.Sleep(lasts)
	end()
	tr.causeGone.Store(new(time.Now()))
	asking.Wait()
}

// restartServer does what an operator must after a server of a cluster could not write: NATS keeps that error.
func (tr *trial) restartServer() {
	if tr.nats != nil {
		tr.keeper.Kill()
		tr.keeper.Launch()
	}
}

// pickFile returns a block of the trial's stream, or one time in four any file of the store. It is not empty.
func (tr *trial) pickFile() string {
	files := tr.stream.Blocks(tr.t, tr.store)
	if tr.random.IntN(4) == 0 || len(files) == 0 {
		files = nil
		rig.Must(tr.t, filepath.WalkDir(tr.store, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() && rig.FileSize(tr.t, path) > 0 {
				files = append(files, path)
			}
			return err
		}))
	}
	return tr.pick(files)
}

// folders are those that hold the trial's stream.
func (tr *trial) folders() []string {
	dir := tr.stream.Dir(tr.store)
	return []string{filepath.Join(dir, "msgs"), dir, dir, filepath.Join(tr.store, "jetstream")}
}

// removeOneOf moves the folder away first, because a process that runs may still be writing to it.
func (tr *trial) removeOneOf(folders []string) (removed string) {
	removed = tr.pick(folders)
	aside := tr.store + ".lost"
	rig.Must(tr.t, os.Rename(removed, aside))
	rig.Eventually(tr.t, patience, "the folder is gone", func() bool { return os.RemoveAll(aside) == nil })
	return removed
}

func (tr *trial) pick(paths []string) string {
	path := paths[tr.random.IntN(len(paths))]
	tr.target, _ = filepath.Rel(filepath.Dir(tr.store), path)
	return path
}
