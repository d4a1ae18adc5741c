package cluster

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

var (
	faultCount = flag.Int("faults", 0, "how many faults the two TestThePromise tests strike together; 0 is a short run")
	faultSeed  = flag.Uint64("seed", 1, "the seed of their faults and clients")
)

// faultCounts is how many faults strike processes and links, one replica's storage, and an embedded store.
type faultCounts struct{ processes, replicas, embedded int }

// plannedFaults shares out -faults. A fault of a cluster waits for elections, so it takes several times
// as long as one of an embedded store. With these shares all three parts end at about the same time.
func plannedFaults() faultCounts {
	if *faultCount == 0 {
		return faultCounts{processes: 7, replicas: 2, embedded: len(storageKinds)}
	}
	eighth := max(1, *faultCount/8)
	return faultCounts{processes: eighth, replicas: eighth, embedded: max(0, *faultCount-2*eighth)}
}

const (
	size = 3
	// survivor is the node that is never restarted, so that a leak would show in its memory.
	survivor = 0
	// resumeWithin is the most that service may take to resume after the stream leader is killed.
	resumeWithin = 15 * time.Second
	// pastTheLease is longer than a settlement is awaited, and than a silent node keeps its holds.
	pastTheLease = 24 * time.Second
	logStream    = "scanmeter_log"
)

// kind is a way to go wrong. Its strike returns once the cause is gone.
type kind struct {
	name   string
	strike func(*world, *fault)
	// harmless kinds must cost no running request its answer.
	harmless bool
	// stops says that the node itself cannot answer meanwhile, and kills that it loses what it owes.
	stops, kills bool
	// oneServer kinds take one server of three away, which must give no client an error.
	oneServer bool
}

const leaderKilled = "stream leader killed"

// kinds come in this order first, briefly, and then shuffled.
var kinds = []kind{
	{name: "node killed", strike: (*world).killNode, stops: true, kills: true},
	{name: "node reloaded", strike: (*world).reloadNode, harmless: true},
	{name: leaderKilled, strike: (*world).killLeader, harmless: true, oneServer: true},
	{name: "node hears nothing from NATS", strike: func(w *world, f *fault) { w.cutNode(f, homeward) }},
	{name: "node paused", strike: (*world).pauseNode, stops: true},
	{name: "stream leader paused", strike: (*world).pauseLeader, oneServer: true},
	{name: "node's links reset", strike: (*world).resetNode, harmless: true},
	{name: "node cut off", strike: func(w *world, f *fault) { w.cutNode(f, bothWays) }},
	{name: "node stopped with SIGTERM", strike: (*world).stopNode, harmless: true, stops: true},
	{name: "stream leader cut off from its peers", strike: (*world).isolateLeader, oneServer: true},
	{name: "all of NATS killed", strike: (*world).killNATS},
	{name: "all of NATS paused", strike: (*world).pauseNATS},
}

// fault is one strike.
type fault struct {
	*kind
	node   int // or -1 for a fault of NATS, which touches all
	lasts  time.Duration
	struck time.Time
	// served is when every node had served again, and over when all replicas had caught up.
	served, over time.Time
}

func (f *fault) touches(r *record) bool {
	return (f.node < 0 || f.node == r.node) && r.sent.Before(f.over) && r.answered.After(f.struck)
}

// world is three nodes and three servers, with a relay on every link.
type world struct {
	t        *testing.T
	random   *rand.Rand
	nats     *rig.NATS
	js       jetstream.JetStream
	routes   [size][]*relay // to and from each server
	nodes    []*rig.Node
	links    [size][]*relay // of each node
	load     *load
	retriers *retriers
	faults   []*fault
}

// relayRoutes puts a relay on every link between the servers, and returns those to and from each.
func relayRoutes(t *testing.T, nats *rig.NATS) (relays [size][]*relay) {
	var listen [size]string
	for i := range listen {
		listen[i] = rig.Address(t)
	}
	// Servers pass on each other's advertised address. This one is dead, so no route avoids the relays.
	nowhere := rig.Address(t)
	for i, s := range nats.Servers {
		routes := []string{"nats://" + listen[i]}
		for j := range size {
			if j != i {
				r := newRelay(t, listen[j])
				relays[i], relays[j], routes = append(relays[i], r), append(relays[j], r), append(routes, "nats://"+r.address)
			}
		}
		configure(t, s, "", fmt.Sprintf("cluster { name: test, no_advertise: true, advertise: %q, listen: %s, routes: [%s] }", nowhere, listen[i], strings.Join(routes, ", ")))
	}
	return relays
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, random: rand.New(rand.NewPCG(*faultSeed, 0)), nats: newNATS(t, size, "")}
	w.routes = relayRoutes(t, w.nats)
	w.load = newLoad(t)
	w.retriers = newRetriers(w.load)
	for i := range size {
		store := "nats"
		for _, s := range w.nats.Servers {
			r := newRelay(t, s.Address)
			w.links[i], store = append(w.links[i], r), store+" nats://"+r.address
		}
		w.nodes = append(w.nodes, rig.NewNode(t, w.retriers.addRoute(config(store, w.load.backend, tightPlan))))
	}
	w.nats.Start()
	w.js = w.nats.JetStream()
	for _, n := range w.nodes {
		n.Launch()
	}
	for _, n := range w.nodes {
		n.AwaitReady()
	}
	awaitReplicas(w.t, w.js)
	return w
}

func TestThePromiseHoldsUnderFaults(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	stop := w.load.start(w.nodes, w.retriers)
	defer stop()
	var memory []footprint
	deck := slices.Clone(kinds)
	for i := range plannedFaults().processes {
		f := &fault{kind: new(deck[i%len(deck)]), node: -1, lasts: time.Second + time.Duration(w.random.Int64N(int64(4*time.Second)))}
		if i >= len(deck) && w.random.IntN(3) == 0 {
			f.lasts = pastTheLease
		}
		w.strike(f)
		t.Logf("%3d %-37s node %2d, %5.1f s until all served", i+1, f.name, f.node, f.served.Sub(f.struck).Seconds())
		for _, n := range w.nodes {
			memory = append(memory, footprintOf(n))
		}
		if (i+1)%len(deck) == 0 {
			w.random.Shuffle(len(deck), func(a, b int) { deck[a], deck[b] = deck[b], deck[a] })
		}
	}
	stop()
	awaitQuiet(t, w.nodes...)

	a := newAudit(w)
	a.checkEvents()
	a.checkCharges()
	a.checkPurchases()
	a.checkCapacity()
	a.checkWaitsAndErrors()
	a.checkLinearizable()
	a.checkNodes()
	a.checkMemory(memory)
}

func (w *world) strike(f *fault) {
	w.faults = append(w.faults, f)
	f.strike(w, f)
	if f.served.IsZero() {
		f.served = w.load.awaitService(time.Now())
	}
	awaitReplicas(w.t, w.js)
	f.over = time.Now()
}

// begin deals the blow while every node has a success at the backend, and then lets those go on.
func (w *world) begin(f *fault, blow func()) {
	release := w.load.holdWitnesses()
	f.struck = time.Now()
	blow()
	release()
}

func (w *world) pickNode(f *fault, restarts bool) *rig.Node {
	f.node = w.random.IntN(size)
	if restarts {
		f.node = survivor + 1 + w.random.IntN(size-1)
	}
	return w.nodes[f.node]
}

func (w *world) leader() *rig.NATSServer { return w.nats.Leader(w.js, logStream) }

// awaitReplicas keeps the next fault from meeting a cluster that has lost its spare server.
func awaitReplicas(t *testing.T, js jetstream.JetStream) {
	rig.Eventually(t, 2*patience, "every stream has three current replicas", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		for _, name := range allStreams {
			stream, err := js.Stream(ctx, string(name))
			if err != nil || currentReplicas(stream) != size {
				time.Sleep(100 * time.Millisecond)
				return false
			}
		}
		return true
	})
}

var allStreams = []rig.Stream{rig.LogStream, rig.SnapshotsStream, rig.DirectoryStream, rig.UsageStream, rig.JobsStream, rig.AnswersStream}

// currentReplicas counts a stream's leader and those that are up to date with it.
func currentReplicas(stream jetstream.Stream) int {
	group := stream.CachedInfo().Cluster
	if group.Leader == "" {
		return 0
	}
	count := 1
	for _, peer := range group.Replicas {
		if peer.Current && !peer.Offline {
			count++
		}
	}
	return count
}

func cut(relays []*relay, ways direction) {
	for _, r := range relays {
		r.cut(ways)
	}
}

// killNode aims at the worst moment: after a charge is stored, and before the node has heard of it.
func (w *world) killNode(f *fault) {
	n := w.pickNode(f, true)
	w.begin(f, func() { cut(w.links[f.node], homeward) })
	time.Sleep(f.lasts / 100)
	n.Kill()
	cut(w.links[f.node], 0)
	n.Start()
}

func (w *world) stopNode(f *fault) {
	n := w.pickNode(f, true)
	w.begin(f, func() { n.Signal(syscall.SIGTERM) })
	rig.Equal(w.t, "exit code", n.Wait(), 0)
	n.Start()
}

func (w *world) reloadNode(f *fault) {
	n := w.pickNode(f, false)
	w.begin(f, func() { rig.Must(w.t, n.Reload(n.Config)) })
}

func (w *world) pauseNode(f *fault) {
	n := w.pickNode(f, false)
	w.begin(f, n.Pause)
	time.Sleep(f.lasts)
	n.Resume()
}

func (w *world) resetNode(f *fault) {
	w.pickNode(f, false)
	w.begin(f, func() {
		for _, r := range w.links[f.node] {
			r.reset()
		}
	})
}

func (w *world) cutNode(f *fault, ways direction) {
	w.pickNode(f, false)
	w.begin(f, func() { cut(w.links[f.node], ways) })
	time.Sleep(f.lasts)
	cut(w.links[f.node], 0)
}

// killLeader starts the server again only once the other two serve.
func (w *world) killLeader(f *fault) {
	w.begin(f, w.leader().Kill)
	f.served = w.load.awaitService(time.Now())
	w.nats.Start()
}

func (w *world) pauseLeader(f *fault) {
	leader := w.leader()
	w.begin(f, leader.Pause)
	w.outlastElection(f)
	leader.Resume()
}

func (w *world) isolateLeader(f *fault) {
	routes := w.routes[slices.Index(w.nats.Servers, w.leader())]
	w.begin(f, func() { cut(routes, bothWays) })
	w.outlastElection(f)
	cut(routes, 0)
}

// outlastElection lets a long fault last until all nodes serve without the old leader.
// A short one may end before, during or after the election.
func (w *world) outlastElection(f *fault) {
	if f.lasts == pastTheLease {
		f.served = w.load.awaitService(time.Now())
	} else {
		time.Sleep(2 * f.lasts)
	}
}

func (w *world) everyServer(do func(*rig.NATSServer)) func() {
	return func() {
		for _, s := range w.nats.Servers {
			do(s)
		}
	}
}

func (w *world) killNATS(f *fault) {
	w.begin(f, w.everyServer((*rig.NATSServer).Kill))
	time.Sleep(f.lasts)
	w.nats.Start()
}

func (w *world) pauseNATS(f *fault) {
	w.begin(f, w.everyServer((*rig.NATSServer).Pause))
	time.Sleep(f.lasts)
	w.everyServer((*rig.NATSServer).Resume)()
}
