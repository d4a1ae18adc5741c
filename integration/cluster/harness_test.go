package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

var (
	caddyBinary = flag.String("caddy", "", "a Caddy binary to test, in place of one built from this tree")
	natsBinary  = flag.String("nats-server", "", "a nats-server binary to test on, in place of the version in go.mod")
)

const (
	// outageWait is how much of an outage new requests wait out.
	outageWait = 15 * time.Second
	// atOnce is the most that an answer takes which waits for nothing, on a busy machine.
	atOnce = 2 * time.Second
	// patience bounds a wait that says nothing of the product.
	patience = time.Minute
	// manyPolls is a line of a plan. A test that waits for a job would use the default up in five seconds.
	manyPolls = "poll_rate 1000000"
)

func TestMain(m *testing.M) { rig.Main(m, 8) }

// newNATS is rig.NewNATS on the server that the flag names.
func newNATS(t *testing.T, count int, extra string) *rig.NATS {
	t.Helper()
	cluster := rig.NewNATS(t, count, extra)
	if *natsBinary != "" {
		for _, s := range cluster.Servers {
			s.Process = rig.NewProcess(t, filepath.Join(s.Dir, "nats.log"), func() *exec.Cmd { return exec.Command(*natsBinary, "-c", natsConfig(s)) })
		}
	}
	return cluster
}

func startNATS(t *testing.T, count int, extra string) *rig.NATS {
	t.Helper()
	cluster := newNATS(t, count, extra)
	cluster.Start()
	return cluster
}

func natsConfig(s *rig.NATSServer) string { return filepath.Join(s.Dir, "nats.conf") }

// configure replaces a server's configuration. jetStream goes into that block, and rest after it.
func configure(t *testing.T, s *rig.NATSServer, jetStream, rest string) {
	t.Helper()
	text := fmt.Sprintf("server_name: %s\nlisten: %s\njetstream {\nstore_dir: %q\nsync_interval: always\nmax_file_store: 64GB\n%s\n}\n%s\n", s.Name, s.Address, s.Dir, jetStream, rest)
	rig.Must(t, os.WriteFile(natsConfig(s), []byte(text), 0o600))
}

// config takes a request's account and plan from its headers, so that a test needs no keys.
func config(store string, backend *rig.Backend, plans ...string) rig.Config {
	c := rig.Config{
		Binary: *caddyBinary, Store: store, Backend: backend.Address, App: "plan open {\n" + manyPolls + "\n}\n",
		Handler: "public /health\naccount {http.request.header.X-Account} {http.request.header.X-Plan}\ndefault_plan open\n",
	}
	for _, plan := range plans {
		c.App += plan + "\n"
	}
	return c
}

// customer makes the requests of one account.
type customer struct{ account, plan string }

func (c customer) request(method, path string) rig.Request {
	return rig.Request{Method: method, Path: path, Header: http.Header{"X-Account": {c.account}, "X-Plan": {cmp.Or(c.plan, "open")}}}
}

func (c customer) post(n *rig.Node, path string) *rig.Response {
	return n.Do(c.request(http.MethodPost, path))
}

func (c customer) get(n *rig.Node, path string) *rig.Response {
	return n.Do(c.request(http.MethodGet, path))
}

// start makes a request in the background. Its status is 0 if no whole answer came.
func (c customer) start(n *rig.Node, path, clientID string) <-chan *rig.Response {
	answered := make(chan *rig.Response, 1)
	r := c.request(http.MethodPost, path)
	r.Header.Set("X-Request-ID", clientID)
	go func() {
		answer, err := n.Send(r)
		if err != nil {
			answer = &rig.Response{}
		}
		answered <- answer
	}()
	return answered
}

// standing is the scans that are charged and held.
type standing struct{ used, held int64 }

func (c customer) standing(t *testing.T, n *rig.Node) standing {
	t.Helper()
	answer := c.get(n, "/v1/quota")
	if answer.Status != http.StatusOK {
		t.Fatalf("GET /v1/quota: %d %s", answer.Status, answer.Body)
	}
	return standing{answer.JSON("data.used").Int(), answer.JSON("data.in_flight").Int()}
}

// verdict is the outcome and reason on a receipt, or the code of the refusal.
func (c customer) verdict(n *rig.Node, id string) string {
	answer := c.get(n, "/v1/receipts/"+id)
	return cmp.Or(answer.Code(), answer.JSON("data.outcome").String()+" "+answer.JSON("data.reason").String())
}

func awaitRunning(t *testing.T, backend *rig.Backend, count int64) {
	t.Helper()
	rig.Eventually(t, patience, fmt.Sprint(count, " requests are at the backend"), func() bool { return backend.Running() == count })
}

// status is what "caddy scanmeter status --json" prints.
type status struct {
	Ready       bool     `json:"ready"`
	Problem     string   `json:"problem"`
	Warnings    []string `json:"warnings"`
	Applied     uint64   `json:"applied_entry"`
	Holds       int      `json:"holds"`
	Unpublished int      `json:"events_unpublished"`
	NATS        struct {
		Streams []struct {
			Name     string `json:"name"`
			Replicas int    `json:"replicas"`
			Current  int    `json:"current_replicas"`
		} `json:"streams"`
	} `json:"nats"`
}

// sound reports whether "status --check" passes.
func (s status) sound() bool { return s.Ready && len(s.Warnings) == 0 }

func (s status) warns(of string) bool {
	return slices.ContainsFunc(s.Warnings, func(warning string) bool { return strings.Contains(warning, of) })
}

func statusOf(n *rig.Node) status { return rig.RunJSON[status](n, "status") }

// awaitStatus returns the first status of which something holds.
func awaitStatus(t *testing.T, n *rig.Node, what string, holds func(status) bool) status {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(300 * time.Millisecond) {
		if s := statusOf(n); holds(s) {
			return s
		} else if time.Now().After(deadline) {
			t.Fatalf("still not true: %s: %+v", what, s)
		}
	}
}

// awaitQuiet waits until nothing is held or unpublished, and the nodes have applied the same entries.
func awaitQuiet(t *testing.T, nodes ...*rig.Node) {
	t.Helper()
	rig.Eventually(t, patience, "the nodes have come to rest", func() bool {
		applied := map[uint64]bool{}
		for _, n := range nodes {
			s := statusOf(n)
			applied[s.Applied] = true
			if !s.Ready || s.Holds+s.Unpublished > 0 {
				time.Sleep(200 * time.Millisecond)
				return false
			}
		}
		return len(applied) == 1
	})
}

// usageEvent is a CloudEvent with its payload decoded.
type usageEvent struct {
	event.Event
	data struct {
		Scans    int64  `json:"scans"`
		Used     int64  `json:"used"`
		Request  string `json:"request_id"`
		ClientID string `json:"client_request_id"`
		Reason   string `json:"reason"`
	}
}

// readEvents reads a usage stream to its end as a subscriber would: with a consumer and the CloudEvents SDK.
func readEvents(t *testing.T, js jetstream.JetStream, namespace string) (all []usageEvent) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	consumer, err := js.CreateConsumer(ctx, namespace+"_usage", jetstream.ConsumerConfig{FilterSubject: namespace + ".usage.>", AckPolicy: jetstream.AckNonePolicy})
	rig.Must(t, err)
	messages, err := consumer.Messages(jetstream.PullExpiry(5*time.Second), jetstream.WithMessagesErrOnMissingHeartbeat(false)) // so a lost pull is sent again
	rig.Must(t, err)
	defer messages.Stop()
	for i := range consumer.CachedInfo().NumPending {
		m, err := messages.Next(jetstream.NextContext(ctx))
		if err != nil {
			t.Fatalf("after %d of %d messages of usage: %v", i, consumer.CachedInfo().NumPending, err)
		}
		rig.Equal(t, "content type", m.Headers().Get("Content-Type"), event.ApplicationCloudEventsBatchJSON)
		var batch []event.Event
		rig.Must(t, json.Unmarshal(m.Data(), &batch))
		for _, e := range batch {
			decoded := usageEvent{Event: e}
			rig.Must(t, errors.Join(e.Validate(), e.DataAs(&decoded.data)))
			all = append(all, decoded)
		}
	}
	return all
}
