package main

import (
	"bufio"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

var bulkAccounts = flag.Int("accounts", 1_000_000, `how many accounts "million" imports`)

const (
	// probers is how many clients send requests beside a command. Each pauses for probePause after every answer.
	probers    = 4
	probePause = 20 * time.Millisecond
	// quietFor is how long they are timed with no command running. It is about as long as a command takes.
	quietFor = 15 * time.Second
)

// million runs the commands that go through every account. It prints the worst request
// during each beside the worst with none running, and the peak memory beside that after a restart.
func million(r *run) {
	node := rig.Start(r, metered(rig.Serve(r, http.HandlerFunc(answerSuccess))))
	key := node.Account("probe", "large")
	month := time.Now().UTC().Format("2006-01")
	imported := runProbed(r, node, key, "import", writeAccounts(r, node.Dir, *bulkAccounts))

	node.Stop()
	node.Start()
	rig.Equal(r, "the first request after the restart", node.Post(key, "").Status, http.StatusOK)
	restarted := memory(r, node, "VmRSS")
	awaitIdle(r, node) // a node that starts reads its whole directory, which must not count as no work
	// Go collects garbage at least every two minutes, so the worst request of an idle node is one that meets a collection.
	var live float64
	quiet := probe(r, node, key, func() { time.Sleep(quietFor) })
	collecting := probe(r, node, key, func() { live = liveHeap(r, node) / mebibyte })
	worst := max(quiet.worst, collecting.worst)
	r.Logf("%d accounts, each with a key and usage; after a restart %.0f MiB resident, and a live heap of %.0f MiB", *bulkAccounts, restarted, live)
	r.Logf("%-9s %5.1f s   p99 %4.0f ms   worst %4.0f ms, and %.0f ms during a garbage collection   the disk's worst %4.0f ms",
		"none", quiet.took.Seconds(), quiet.p99, quiet.worst, collecting.worst, max(quiet.worstSync, collecting.worstSync))

	report := func(name string, p probed) {
		r.Logf("%-9s %5.1f s   p99 %4.0f ms   worst %4.0f ms (%4.1f × none)   the disk's worst %4.0f ms   peak %4.0f MiB (%.1f × restart)   node's CPU %4.1f s   command's peak %4.0f MiB",
			name, p.took.Seconds(), p.p99, p.worst, p.worst/worst, p.worstSync, p.peak, p.peak/restarted, p.cpu, p.commandPeak)
	}
	report("import", imported)
	report("listing", runProbed(r, node, key, "account", "list"))
	report("statement", runProbed(r, node, key, "statement", "--month", month))
	report("audit", runProbed(r, node, key, "audit"))
	report("backup", runProbed(r, node, key, "backup", filepath.Join(node.Dir, "backup"))) // it starts with a snapshot
}

// awaitIdle waits for a second in which the node takes less than a twentieth of a core.
func awaitIdle(r *run, node *rig.Node) {
	rig.Eventually(r, 5*time.Minute, "the node is idle", func() bool {
		before := nodeSeconds(r, node)
		time.Sleep(time.Second)
		return nodeSeconds(r, node)-before < 0.05
	})
}

func nodeSeconds(r *run, node *rig.Node) float64 { return cpuTime(r, node.Process) / 1e6 }

// writeAccounts returns the path of a file to import. Its usage gives every account a place in the ledger.
func writeAccounts(r *run, dir string, count int) string {
	file, err := os.Create(filepath.Join(dir, "accounts.csv"))
	rig.Must(r, err)
	out := bufio.NewWriter(file)
	fmt.Fprintln(out, "account,plan,key,used")
	for i := range count {
		// The stride keeps the ids from being in order.
		fmt.Fprintf(out, "customer-%07d@example.com,large,key_%043d,%d\n", i*7919%count, i, 1+i%1000)
	}
	rig.Must(r, out.Flush())
	rig.Must(r, file.Sync()) // or the ledger's syncs would wait for it during the import
	rig.Must(r, file.Close())
	return file.Name()
}

// probed is what was measured while some work ran.
type probed struct {
	took       time.Duration
	p99, worst float64 // of the requests, in milliseconds
	worstSync  float64 // of an unrelated file, which shows the pauses of the disk itself
	peak       float64 // the node's resident memory, in MiB
	cpu        float64 // the node's, in seconds
	// commandPeak is the resident memory of the command's own process, in MiB.
	commandPeak float64
}

// runProbed is probe for a command, whose output it drops.
func runProbed(r *run, node *rig.Node, key string, args ...string) probed {
	var stderr bytes.Buffer
	command := node.Command(slices.Concat([]string{"scanmeter"}, args, []string{"--address", node.Admin()})...)
	command.Stderr = &stderr
	p := probe(r, node, key, func() {
		if err := command.Run(); err != nil {
			r.Errorf("%s: %v: %s", args[0], err, &stderr)
		}
	})
	p.commandPeak = float64(command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
	return p
}

// probe sends requests for as long as work runs.
func probe(r *run, node *rig.Node, key string, work func()) (p probed) {
	unrelated, err := os.Create(filepath.Join(node.Dir, "unrelated"))
	rig.Must(r, err)
	defer unrelated.Close()
	done, latencies := make(chan struct{}), make([][]float64, probers)
	var clients sync.WaitGroup
	for i := range latencies {
		clients.Go(func() {
			latencies[i] = timeUntil(done, func() { rig.Equal(r, "a request's status", node.Post(key, "").Status, http.StatusOK) })
		})
	}
	clients.Go(func() {
		p.worstSync = slices.Max(timeUntil(done, func() {
			_, err := unrelated.WriteString("a line\n")
			rig.Must(r, errors.Join(err, unrelated.Sync()))
		}))
	})
	cpu, before, begun := nodeSeconds(r, node), memory(r, node, "VmRSS"), time.Now()
	p.peak = before + peakGrowth(r, node, "VmRSS", work)
	p.took = time.Since(begun)
	close(done)
	clients.Wait()
	p.cpu = nodeSeconds(r, node) - cpu
	all := slices.Concat(latencies...)
	slices.Sort(all)
	p.p99, p.worst = all[len(all)*99/100], all[len(all)-1]
	return p
}

// timeUntil repeats a step, with pauses, until done is closed. It returns how many milliseconds each took.
func timeUntil(done <-chan struct{}, step func()) (times []float64) {
	for {
		begun := time.Now()
		step()
		times = append(times, time.Since(begun).Seconds()*1000)
		select {
		case <-done:
			return times
		case <-time.After(probePause):
		}
	}
}
