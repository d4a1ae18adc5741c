package history

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// flood makes free failures, whose events take about 500 bytes each, and returns the id of the first.
func flood(t *testing.T, n *rig.Node, key string, count int) string {
	t.Helper()
	request := rig.Request{Key: key, Path: "/extract?fail", Header: http.Header{"X-Request-Id": {strings.Repeat("x", 120)}}}
	first := n.Post(key, "/extract?fail").Header.Get("X-Request-ID")
	rig.Parallel(count-1, 32, func(int) { n.Do(request) })
	awaitPublished(t, n)
	return first
}

func TestANodeNeverLowersTheLimitsAndTheCommandSaysWhatItDrops(t *testing.T) {
	t.Parallel()
	server := rig.StartNATS(t, 1)
	usual, low := site(t, ""), site(t, "retention 1h 1MiB\njob_space 2MiB")
	usual.Store, low.Store = server.Store(), server.Store()
	first := rig.Start(t, usual)
	key := first.Account("acme", "open")
	ids := charge(t, first, key, 3)
	free := flood(t, first, key, 2500)

	second := rig.Start(t, low)
	awaitStatus(t, second, "retention is 1h0m0s against 400d, the size of retention is 1.0 MiB against 4.0 GiB, job_space is 2.0 MiB against 4.0 GiB")
	second.Refused(t, "status", "--check")
	rig.Equal(t, "warnings and problems", [2]float64{second.Metric("scanmeter_warnings"), second.Metric("scanmeter_problems")}, [2]float64{1, 0})
	rig.Contains(t, "lowering beside a higher node", second.Refused(t, "lower-limits", "--confirm"), "is set higher")
	first.Stop()
	preview := rig.RunJSON[struct {
		Free   int `json:"free_events"`
		Others int `json:"other_events"`
		Done   bool
	}](second, "lower-limits")
	if preview.Free < 100 || preview.Others != 0 || preview.Done {
		t.Errorf("the preview is %+v", preview)
	}
	rig.Equal(t, "the oldest free receipt", receipt(second, key, free), http.StatusOK)

	rig.Contains(t, "lowering", second.Run("lower-limits", "--confirm"), "are lowered")
	awaitNoStatus(t, second, "lower than")
	rig.Equal(t, "the oldest free receipt", receipt(second, key, free), http.StatusNotFound)
	rig.Equal(t, "the oldest charge", receipt(second, key, ids[0]), http.StatusOK)
	rig.Contains(t, "the audit", second.Run("audit"), "agrees")

	first.Start()
	rig.Eventually(t, time.Minute, "the node has compared its defaults", func() bool { return strings.Contains(first.Log(), "below the defaults") })
	rig.Contains(t, "the status", first.Run("status"), "of 1.0 MiB", "of 2.0 MiB")
	upload := first.Do(rig.Request{Key: key, Path: "/edits", Body: make([]byte, 512<<10+1)})
	rig.Equal(t, "an upload of more than a quarter of the store's job_space", upload.Status, http.StatusRequestEntityTooLarge)
	usual.App += "retention 30d 8MiB"
	rig.Must(t, first.Reload(usual))
	awaitStatus(t, first, "of 8.0 MiB")
}

func TestALowNodeDoesNotSetTheCapThatNATSHadNoRoomFor(t *testing.T) {
	t.Parallel()
	server := rig.NewNATS(t, 1, "accounts { shared { jetstream { max_file: 64MB }, users: [{user: anyone, password: none}] } }\nno_auth_user: anyone")
	server.Start()
	usual, low := site(t, "job_space 2MiB"), site(t, "retention 400d 1MiB\njob_space 2MiB")
	usual.Store, low.Store = server.Store(), server.Store()
	first := rig.Start(t, usual)
	awaitStatus(t, first, "setting the size of stream scanmeter_usage")
	second := rig.Start(t, low)
	awaitStatus(t, second, "the size of retention is 1.0 MiB against no limit")
	first.Stop()
	second.Run("lower-limits", "--confirm")
	awaitStatus(t, second, "of 1.0 MiB")
}

func TestFreeFailuresCostNobodyACharge(t *testing.T) {
	t.Parallel()
	server := rig.StartNATS(t, 1)
	config := site(t, "retention 400d 1MiB")
	config.Store = server.Store()
	n := rig.Start(t, config)
	key, noisy := n.Account("acme", "open"), n.Account("noisy", "open")

	// A subscriber to one account's subject gets all of its events, free or not, once and in order.
	subject := fmt.Sprint("scanmeter.usage.", crc32.ChecksumIEEE([]byte("noisy"))%16)
	consumer, err := server.JetStream().CreateOrUpdateConsumer(t.Context(), "scanmeter_usage", jetstream.ConsumerConfig{Durable: "billing", MaxAckPending: 1, FilterSubject: subject})
	rig.Must(t, err)
	var received atomic.Int64
	var last int
	consuming, err := consumer.Consume(func(m jetstream.Msg) {
		var batch []struct{ ID, Subject string }
		if err := json.Unmarshal(m.Data(), &batch); err != nil {
			t.Error(err)
		}
		for _, e := range batch {
			var number int
			_, _ = fmt.Sscan(e.ID[strings.Index(e.ID, "-")+1:], &number)
			if number <= last {
				t.Errorf("event %s follows number %d", e.ID, last)
			}
			last = number
			if e.Subject == "noisy" {
				received.Add(1)
			}
		}
		_ = m.Ack()
	})
	rig.Must(t, err)
	defer consuming.Stop()

	var ids []string
	for sent := 1000; sent <= 3000; sent += 1000 {
		ids = append(ids, charge(t, n, key, 2)...)
		flood(t, n, noisy, 1000)
		rig.Eventually(t, time.Minute, "the subscriber has every event", func() bool { return received.Load() == int64(sent) })
	}
	file := filepath.Join(n.Dir, "backup.tgz")
	n.Run("backup", file)
	restored := rig.Start(t, site(t, "retention 400d 1MiB"))
	restored.Run("restore", file)

	for _, node := range []*rig.Node{n, restored} {
		for _, id := range ids {
			rig.Equal(t, "a receipt", receipt(node, key, id), http.StatusOK)
		}
		rig.Equal(t, "an id that was never used", receipt(node, key, "order-7"), http.StatusNotFound)
		node.Run("refund", ids[0], "--reason", "asked")
		wantDetail(t, node, "acme", len(ids)+1)
		rig.Contains(t, "the audit", node.Run("audit"), "agrees", "The events and the ledger agree.")
		rig.Equal(t, "problems", node.Metric("scanmeter_problems"), 0)
	}
}
