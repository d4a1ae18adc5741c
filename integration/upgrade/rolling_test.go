package upgrade

import (
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// nextRelease builds the binary with the tag nextversion. Its ledger has a further version, with a
// command that no binary without the tag can read. Its admin API sends that command at /bonus.
func nextRelease(t *testing.T) string {
	path := rig.Caddy(t) + "-next"
	build := exec.Command("go", "build", "-tags=nextversion", "-race="+strconv.FormatBool(rig.Race), "-ldflags=-w", "-o", path, "./cmd/caddy")
	build.Dir = rig.Root()
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building the next release: %v\n%s", err, output)
	}
	return path
}

func bonus(t *testing.T, n *rig.Node) *rig.Response {
	answer, err := n.AdminGet("/bonus?account=acme")
	rig.Must(t, err)
	return answer
}

// balancer keeps requests and jobs going to the nodes that are in its rotation. Any failure fails the test.
type balancer struct {
	t   *testing.T
	key string

	mu       sync.RWMutex // held for reading by each request
	rotation []*rig.Node

	sent, scans atomic.Int64
	jobs        []string
	stop        func()
}

func newBalancer(t *testing.T, key string, nodes []*rig.Node) *balancer {
	b := &balancer{t: t, key: key, rotation: slices.Clone(nodes)}
	var clients sync.WaitGroup
	var stopped atomic.Bool
	for client := range 4 {
		clients.Go(func() {
			for i := 0; !stopped.Load() && !t.Failed(); i++ {
				b.send(client == 0 && i%50 == 0 && len(b.jobs) < 40)
			}
		})
	}
	b.stop = func() {
		stopped.Store(true)
		clients.Wait()
	}
	t.Cleanup(b.stop)
	return b
}

func (b *balancer) send(job bool) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	number := b.sent.Add(1)
	n := b.rotation[int(number)%len(b.rotation)]
	if job {
		b.jobs = append(b.jobs, submit(b.t, n, b.key, fmt.Sprint("upload ", number)))
		b.scans.Add(2)
		return
	}
	if answer := n.Post(b.key, "/extract?sleep=5ms"); answer.Status != http.StatusOK {
		b.t.Errorf("a request got %d: %s", answer.Status, answer.Body)
	}
	b.scans.Add(1)
}

// flow waits until every node of the rotation has served further requests.
func (b *balancer) flow() {
	b.t.Helper()
	until := b.sent.Load() + 200
	rig.Eventually(b.t, patience, "requests are served", func() bool { return b.sent.Load() >= until })
}

// replace takes a node out of the rotation, restarts it with another binary, and puts it back once it is ready.
func (b *balancer) replace(n *rig.Node, binary string) {
	b.mu.Lock()
	b.rotation = slices.DeleteFunc(b.rotation, func(other *rig.Node) bool { return other == n })
	b.mu.Unlock()
	rig.Equal(b.t, "the exit code", n.Stop(), 0)
	n.Config.Binary = binary
	n.Start()
	b.mu.Lock()
	b.rotation = append(b.rotation, n)
	b.mu.Unlock()
	b.flow()
}

func nameOf(n *rig.Node) string { return fmt.Sprintf("(pid %d)", n.PID()) }

func TestAClusterIsUpgradedOneNodeAtATimeWithNoFailedRequest(t *testing.T) {
	t.Parallel()
	present, next := rig.Caddy(t), nextRelease(t)
	config := site(rig.StartNATS(t, 1).Store(), newBackend(t, atOnce).Address)
	nodes := rig.StartAll(t, 3, config)
	first, key := nodes[0], nodes[0].Account("acme", "large")
	active := statusOf(first).Version
	load := newBalancer(t, key, nodes)
	load.flow()

	// While another node is behind, a node can go back.
	load.replace(first, next)
	load.replace(first, present)

	for i, n := range nodes[:2] {
		load.replace(n, next)
		refusal, seen := bonus(t, n), statusOf(nodes[2])
		rig.Equal(t, "the new command is refused", refusal.Status != http.StatusOK, true)
		rig.Equal(t, "the active version", seen.Version, active)
		rig.Equal(t, "the nodes that are behind", len(seen.Behind), len(nodes)-1-i)
		for _, behind := range nodes[i+1:] {
			rig.Contains(t, "the refusal", string(refusal.Body), "upgrade or stop node", nameOf(behind))
			rig.Contains(t, "the status", fmt.Sprint(seen.Behind), nameOf(behind))
		}
		load.flow()
	}

	load.replace(nodes[2], next)
	for _, n := range nodes {
		rig.Equal(t, "the status of the new command", bonus(t, n).Status, http.StatusOK)
		seen := statusOf(n)
		rig.Equal(t, "the active version", seen.Version, active+1)
		rig.Equal(t, "the nodes that are behind", len(seen.Behind), 0)
	}

	// A node of the present release comes too late. It says so, and disturbs nobody.
	late := rig.NewNode(t, config)
	late.Launch()
	late.AwaitLoaded()
	rig.Eventually(t, patience, "the late node says why it refuses", func() bool {
		return strings.Contains(statusOf(late).Problem, "upgrade this node")
	})
	rig.Equal(t, "the late node's answer", late.Post(key, "/extract").Status, http.StatusServiceUnavailable)
	load.flow()

	load.stop()
	for _, job := range load.jobs {
		awaitSuccess(t, first, key, job)
	}
	for _, n := range nodes {
		rig.Equal(t, "used", n.Used(key), load.scans.Load())
	}
	rig.Equal(t, "granted", rig.RunJSON[struct{ Granted int }](first, "account", "show", "acme").Granted, len(nodes))
	wantSoundBooks(t, first)
	t.Logf("%d requests, of which %d were jobs", load.sent.Load(), len(load.jobs))
}
