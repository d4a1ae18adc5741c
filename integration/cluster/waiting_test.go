package cluster

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// maxWaiters is how many requests of one account wait out an outage on a node.
const maxWaiters = 256

// keyedConfig is a node that issues its own keys and takes jobs.
func keyedConfig(store string, backend *rig.Backend) rig.Config {
	c := config(store, backend)
	c.Handler = "jobs /edits"
	return c
}

func awaitOutage(t *testing.T, n *rig.Node) {
	t.Helper()
	rig.Eventually(t, patience, "the node is not ready", func() bool { return n.Get("", "/readyz").Status == http.StatusServiceUnavailable })
}

func TestEveryKindOfRequestWaitsOutAShortOutage(t *testing.T) {
	t.Parallel()
	nats, backend := startNATS(t, 1, ""), rig.NewBackend(t)
	n := rig.Start(t, keyedConfig(nats.Store(), backend))
	settings := config(nats.Store(), backend)
	settings.Handler = "shadow"
	shadow := rig.Start(t, settings)
	cached, uncached := n.Account("acme", "open"), n.Account("newcomer", "open")
	n.Post(cached, "/extract")
	nats.Servers[0].Kill()
	awaitOutage(t, n)

	var clients sync.WaitGroup
	wait := func(r rig.Request, want int) {
		clients.Go(func() { rig.Equal(t, "status of "+r.Path, n.Do(r).Status, want) })
	}
	for _, key := range []string{cached, uncached} {
		wait(rig.Request{Key: key, Path: "/extract", Body: make([]byte, 1<<20)}, http.StatusOK)
		wait(rig.Request{Key: key, Path: "/v1/quota", Method: http.MethodGet}, http.StatusOK)
		wait(rig.Request{Key: key, Path: "/edits", Body: []byte("page")}, http.StatusAccepted)
	}
	wait(rig.Request{Key: strings.Repeat("wrong", 8), Path: "/extract"}, http.StatusUnauthorized)
	// Had this one waited too, the others' time would be up before NATS is back.
	rig.Equal(t, "status in shadow mode", shadow.Post(uncached, "/extract").Status, http.StatusOK)
	time.Sleep(4 * time.Second) // the outage, which is longer than any one look-up
	nats.Start()
	clients.Wait()
	rig.Eventually(t, patience, "the requests and jobs are charged", func() bool { return n.Used(cached) == 3 && n.Used(uncached) == 2 })
	rig.Equal(t, "backend calls", backend.Calls(), 6)
}

func TestAnAccountsWaitersAreBoundedAndThoseThatLeaveMakeRoom(t *testing.T) {
	t.Parallel()
	nats, backend := startNATS(t, 1, ""), rig.NewBackend(t)
	n, other := rig.Start(t, config(nats.Store(), backend)), customer{account: "other"}
	acme.post(n, "/extract")
	other.post(n, "/extract")
	nats.Servers[0].Kill()
	awaitOutage(t, n)

	const tooMany = 10
	var refused atomic.Int64
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	for range maxWaiters + tooMany {
		r := acme.request(http.MethodPost, "/extract")
		r.Context, r.Body = ctx, []byte("page")
		go func() {
			if answer, err := n.Send(r); err == nil && answer.Code() == "service_unavailable" {
				refused.Add(1)
			}
		}()
	}
	rig.Eventually(t, patience, "those past the bound are refused", func() bool { return refused.Load() >= tooMany })
	bystander := other.start(n, "/extract", "bystander")
	leave()
	rig.Eventually(t, outageWait, "the others have stopped waiting", func() bool {
		return n.Metric("scanmeter_decisions_total", `outcome="client_left"`) == maxWaiters
	})
	late := acme.start(n, "/extract", "late")
	nats.Start()

	rig.Equal(t, "another account's request", (<-bystander).Status, http.StatusOK)
	rig.Equal(t, "a request after the others left", (<-late).Status, http.StatusOK)
	awaitQuiet(t, n)
	rig.Equal(t, "standing", acme.standing(t, n), standing{used: 2})
	rig.Equal(t, "backend calls", backend.Calls(), 4)
}

func TestLosingAnyOneOfThreeServersGivesNoClientAnError(t *testing.T) {
	t.Parallel()
	nats, backend := startNATS(t, size, ""), rig.NewBackend(t)
	n, js := rig.Start(t, keyedConfig(nats.Store(), backend)), nats.JetStream()
	var keys []string
	for _, s := range nats.Servers {
		keys = append(keys, n.Account("of-"+s.Name, "open"))
	}
	watcher := n.Account("watcher", "open")
	receipt := "/v1/receipts/" + n.Post(watcher, "/extract").Header.Get("X-Request-ID")
	accepted := n.Do(rig.Request{Key: watcher, Path: "/edits", Body: []byte("page")})
	rig.Equal(t, "the job's status", accepted.Status, http.StatusAccepted)
	job := accepted.Header.Get("Location")
	rig.Eventually(t, patience, "the job has a result", func() bool { return n.Get(watcher, job+"/result").Status == http.StatusOK })
	awaitQuiet(t, n)

	// One server after the other, so every stream loses its leader, and the node its connection.
	charged := int64(2)
	for i, s := range nats.Servers {
		requests := []struct {
			rig.Request
			want  int
			costs int64 // to the watcher
		}{
			{rig.Request{Key: keys[i], Path: "/extract"}, http.StatusOK, 0}, // a key that is not cached
			{rig.Request{Key: watcher, Path: "/extract"}, http.StatusOK, 1},
			{rig.Request{Key: watcher, Path: "/edits", Body: []byte("page")}, http.StatusAccepted, 1},
			{rig.Request{Key: watcher, Path: receipt, Method: http.MethodGet}, http.StatusOK, 0},
			{rig.Request{Key: watcher, Path: job + "/result", Method: http.MethodGet}, http.StatusOK, 0},
			{rig.Request{Key: watcher, Path: "/v1/notifications", Method: http.MethodPut, Body: fmt.Appendf(nil, `{"thresholds": [%d]}`, 100+i)}, http.StatusOK, 0},
		}
		awaitReplicas(t, js)
		s.Kill()
		killed := time.Now()
		answers, waits := make([]*rig.Response, len(requests)), make([]time.Duration, len(requests))
		var clients sync.WaitGroup
		for at, r := range requests {
			clients.Go(func() {
				answers[at] = n.Do(r.Request)
				waits[at] = time.Since(killed)
			})
		}
		for _, stream := range allStreams {
			nats.Leader(js, string(stream))
		}
		elections := time.Since(killed)
		clients.Wait()
		for at, r := range requests {
			switch answer := answers[at]; {
			case answer.Status == r.want:
				charged += r.costs
			case answer.Status == http.StatusServiceUnavailable && min(elections, waits[at]) > outageWait-2*time.Second:
				t.Logf("%s got 503, as it may after a split vote: NATS took %v to elect its leaders", r.Path, elections)
			default:
				t.Errorf("%s %s: got %d %s", r.Method, r.Path, answer.Status, answer.Body)
			}
		}
		nats.Start()
	}
	rig.Eventually(t, patience, "all is charged", func() bool { return n.Used(watcher) == charged })
}

func TestWithOneURLANodeLeavesAServerThatIsCutOffFromItsPeers(t *testing.T) {
	t.Parallel()
	nats, backend := newNATS(t, size, ""), rig.NewBackend(t)
	routes := relayRoutes(t, nats)
	nats.Start()
	balancer := newRelay(t, nats.Servers[0].Address)
	settings := config("nats nats://"+balancer.address, backend)
	running, starting := rig.Start(t, settings), rig.NewNode(t, settings)
	acme.post(running, "/extract")
	awaitReplicas(t, nats.JetStream())

	cut(routes[0], bothWays)
	starting.Launch()
	rig.Eventually(t, patience, "the starting node has connected", func() bool { return strings.Contains(starting.Log(), "connected to NATS") })
	balancer.retarget(nats.Servers[1].Address)
	for _, n := range []*rig.Node{running, starting} {
		n.AwaitListening()
		rig.Eventually(t, patience, "the node serves", func() bool { return acme.post(n, "/extract").Status == http.StatusOK })
	}
	rig.Equal(t, "standing", acme.standing(t, starting), standing{used: 3})
}

// Such a leader stores nothing, but may answer reads for longer than clients wait.
func TestANodeLeavesALeaderThatIsCutOffAndStillAnswersReads(t *testing.T) {
	t.Parallel()
	nats, backend := newNATS(t, size, ""), rig.NewBackend(t)
	routes := relayRoutes(t, nats)
	nats.Start()
	js, balancer := nats.JetStream(), newRelay(t, nats.Servers[0].Address)
	n := rig.Start(t, config("nats nats://"+balancer.address, backend))
	awaitReplicas(t, js)
	leader := slices.Index(nats.Servers, nats.Leader(js, logStream))
	balancer.retarget(nats.Servers[leader].Address)
	balancer.reset()
	rig.Equal(t, "a request through the leader", acme.post(n, "/extract").Status, http.StatusOK)

	balancer.retarget(nats.Servers[(leader+1)%size].Address)
	dials := func() int { return strings.Count(n.Log(), "takes no entries through this server") }
	before := dials()
	cut(routes[leader], bothWays)
	var waiting sync.WaitGroup
	waiting.Go(func() { acme.post(n, "/extract") })
	rig.Eventually(t, patience, "the node dials again while its reads are answered", func() bool { return dials() > before })
	waiting.Wait()
	rig.Eventually(t, patience, "the node serves", func() bool { return acme.post(n, "/extract").Status == http.StatusOK })
}
