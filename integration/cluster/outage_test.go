package cluster

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// wantUnavailable sends new requests at once, of an account that the node knows and of others.
// Each must get 503 within the given time.
func wantUnavailable(t *testing.T, n *rig.Node, within time.Duration) {
	t.Helper()
	requests := []rig.Request{
		acme.request(http.MethodPost, "/extract"), acme.request(http.MethodGet, "/v1/quota"), acme.request(http.MethodGet, "/v1/receipts/order-1"),
		customer{account: "newcomer"}.request(http.MethodPost, "/extract"),
	}
	rig.Parallel(len(requests), len(requests), func(i int) {
		begun := time.Now()
		answer := n.Do(requests[i])
		if took := time.Since(begun); answer.Code() != "service_unavailable" || answer.Header.Get("Retry-After") == "" || took > within {
			t.Errorf("%s: got %d %s after %v", requests[i].Path, answer.Status, answer.Body, took)
		}
	})
}

func TestWhileNATSIsStoppedRunningRequestsOutlastIt(t *testing.T) {
	t.Parallel()
	nats, backend := startNATS(t, 1, ""), rig.NewBackend(t)
	n := rig.Start(t, config(nats.Store(), backend))
	acme.post(n, "/extract")
	running := acme.start(n, "/extract?hold=a", "running")
	awaitRunning(t, backend, 1)

	nats.Servers[0].Stop()
	backend.Release("a")
	awaitOutage(t, n)
	rig.Equal(t, "a success was delivered before its charge", len(running), 0)
	nats.Start()

	rig.Equal(t, "the running request", (<-running).Status, http.StatusOK)
	awaitQuiet(t, n)
	rig.Equal(t, "standing", acme.standing(t, n), standing{used: 2})
	rig.Equal(t, "backend calls", backend.Calls(), 2)
	n.Run("audit")
}

func TestOnceNATSHasBeenStoppedForFifteenSecondsNewRequestsGet503AtOnce(t *testing.T) {
	t.Parallel()
	nats, backend := startNATS(t, 1, ""), rig.NewBackend(t)
	n := rig.Start(t, config(nats.Store(), backend))
	acme.post(n, "/extract")
	nats.Servers[0].Stop()
	awaitOutage(t, n)
	time.Sleep(outageWait / 2) // a request waits for the rest of the outage's first 15 s, and not for 15 s of its own
	wantUnavailable(t, n, outageWait/2+atOnce)
	wantUnavailable(t, n, atOnce)

	nats.Start()
	n.AwaitReady()
	rig.Equal(t, "status", acme.post(n, "/extract").Status, http.StatusOK)
	awaitQuiet(t, n)
	rig.Equal(t, "standing", acme.standing(t, n), standing{used: 2})
	rig.Equal(t, "backend calls", backend.Calls(), 2)
}

func TestWhileNATSIsPausedNewRequestsGet503AndALateChargeIsRefunded(t *testing.T) {
	t.Parallel()
	nats, backend := startNATS(t, 1, ""), rig.NewBackend(t)
	n := rig.Start(t, config(nats.Store(), backend))
	acme.post(n, "/extract")
	awaitQuiet(t, n)
	running := acme.start(n, "/extract?hold=a", "running")
	awaitRunning(t, backend, 1)

	bystander := nats.JetStream().Conn()
	nats.Servers[0].Pause()
	rig.Eventually(t, patience, "the signal has taken effect", func() bool { return bystander.FlushTimeout(100*time.Millisecond) != nil })
	backend.Release("a")
	wantUnavailable(t, n, outageWait+atOnce)
	wantUnavailable(t, n, atOnce)
	rig.Equal(t, "the running request", (<-running).Code(), "service_unavailable")
	nats.Servers[0].Resume()

	awaitQuiet(t, n)
	rig.Equal(t, "standing", acme.standing(t, n), standing{used: 1})
	// It is free instead if a lease renewal, and not its charge, was the batch in flight.
	if verdict := acme.verdict(n, "running"); verdict != "refunded answer_withheld" && verdict != "free answer_withheld" {
		t.Errorf("its receipt says %s", verdict)
	}
	n.Run("audit")
}

func TestWhatAKilledNodeHeldIsFreeAgainWithinThirtySeconds(t *testing.T) {
	t.Parallel()
	nats, backend := startNATS(t, 1, ""), rig.NewBackend(t)
	nodes := rig.StartAll(t, 2, config(nats.Store(), backend, "plan three {\nscans 3\n}"))
	doomed, other, c := nodes[0], nodes[1], customer{account: "acme", plan: "three"}
	for i := range 3 {
		c.start(doomed, "/extract?hold=a", fmt.Sprint("lost-", i))
	}
	awaitRunning(t, backend, 3)
	doomed.Kill()
	killed := time.Now()
	rig.Equal(t, "standing", c.standing(t, other), standing{held: 3})
	rig.Equal(t, "a lost request", c.verdict(other, "lost-0"), "pending in_progress")

	// No traffic is needed to age the lease, so only the node's metrics are asked.
	for other.Metric("scanmeter_holds") != 0 && time.Since(killed) < 30*time.Second {
		time.Sleep(250 * time.Millisecond)
	}
	rig.Equal(t, "standing", c.standing(t, other), standing{})
	rig.Equal(t, "a lost request", c.verdict(other, "lost-0"), "free node_lost")
	for range 3 {
		rig.Equal(t, "status", c.post(other, "/extract").Status, http.StatusOK)
	}
	rig.Equal(t, "a fourth", c.post(other, "/extract").Code(), "quota_exhausted")
}

func TestExhaustedStorageIsWarnedOfRefusesFreeAndRecoversWithRoom(t *testing.T) {
	t.Parallel()
	nats, backend := newNATS(t, 1, ""), rig.NewBackend(t)
	server := nats.Servers[0]
	allow := func(size string) {
		configure(t, server, "", fmt.Sprintf("accounts { shared { jetstream { max_file: %s }, users: [{user: anyone, password: none}] } }\nno_auth_user: anyone", size))
	}
	allow("1MB")
	nats.Start()
	n := rig.Start(t, config(nats.Store(), backend))
	rig.Equal(t, "status", acme.post(n, "/extract").Status, http.StatusOK)
	s := awaitStatus(t, n, "it warns that the events' cap does not fit", func(s status) bool { return s.warns("setting the size of stream scanmeter_usage") })
	rig.Equal(t, "a warning of storage", s.warns("full"), false)

	// Another tenant of the account takes the room.
	js := nats.JetStream()
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "tenant"})
	rig.Must(t, err)
	_, err = js.Publish(t.Context(), "tenant", make([]byte, 850<<10))
	rig.Must(t, err)
	awaitStatus(t, n, "it warns of storage", func(s status) bool { return s.Ready && s.warns("storage is 83% full") })
	for size := 128 << 10; size > 0; {
		if _, err := js.Publish(t.Context(), "tenant", make([]byte, size)); err != nil {
			size /= 2
		}
	}

	wantUnavailable(t, n, outageWait+atOnce)
	awaitStatus(t, n, "it says why it is not ready", func(s status) bool { return strings.Contains(s.Problem, "resource limits exceeded") })
	allow("1GB")
	server.Signal(syscall.SIGHUP)
	awaitQuiet(t, n)
	rig.Equal(t, "status", acme.post(n, "/extract").Status, http.StatusOK)
	rig.Equal(t, "standing", acme.standing(t, n), standing{used: 2})
	rig.Equal(t, "backend calls", backend.Calls(), 2)
}

func TestADeletedLogStopsRunningAndStartingNodes(t *testing.T) {
	t.Parallel()
	nats, backend := startNATS(t, 1, ""), rig.NewBackend(t)
	n := rig.Start(t, config(nats.Store(), backend))
	acme.post(n, "/extract")
	awaitQuiet(t, n)
	wantRefusal := func(reason string) {
		t.Helper()
		rig.Eventually(t, patience, "the log says "+reason, func() bool {
			_, alarms, _ := strings.Cut(n.Log(), "refusing to serve")
			return strings.Contains(alarms, reason)
		})
		n.AwaitLoaded()
		wantUnavailable(t, n, atOnce)
		rig.Contains(t, "the problem", statusOf(n).Problem, reason, "restore a backup")
	}
	js := nats.JetStream()
	rig.Must(t, js.DeleteStream(t.Context(), logStream))
	wantRefusal("has been deleted")

	n.Kill()
	rig.Must(t, js.DeleteStream(t.Context(), "KV_scanmeter_directory")) // which has the log's name
	n.Launch()
	wantRefusal("which this log never made")
	rig.Equal(t, "backend calls", backend.Calls(), 1)
}
