package export

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"
	"github.com/tidwall/gjson"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
	"github.com/scanmeter/scanmeter/integration/stripetest"
)

func TestAPriceListIsBilledThroughReloads(t *testing.T) {
	s := newShop(t)
	n := rig.Start(t, s.config(""))
	acme, trial, prepaid, unknown := customer(n, "acme", "monthly"), customer(n, "trial", "trial"), customer(n, "prepaid", "prepaid"), n.Account("unknown", "monthly")
	n.Run("grant", "prepaid", "50", "--reason", "a pack", "--expires", "never")
	charge(t, n, acme, 1)
	rig.Contains(t, "the error", n.Refused(t, "export", "list", "stripe"), "there is no export stripe")

	// This reload fails after the app has started or before, as Caddy starts its apps in any order.
	broken := s.config(s.stripe("STRIPE_KEY"))
	broken.Site = "scanmeter\n}\nhttp://:" + s.address[strings.LastIndex(s.address, ":")+1:] + " {\nbind 127.0.0.1"
	rig.Contains(t, "the reload's error", fmt.Sprint(n.Reload(broken)), "address already in use")
	rig.Eventually(t, time.Minute, "no export is left", func() bool { return strings.Contains(n.Run("export", "status"), "There is no export") })

	rig.Must(t, n.Reload(s.config(s.stripe("STRIPE_KEY"))))
	disputed := charge(t, n, acme, 2)
	for _, key := range []string{acme, trial, prepaid, unknown} {
		charge(t, n, key, 4)
	}
	n.Post(acme, "/extract?fail")
	n.Run("refund", disputed, "--reason", "disputed")
	drain(t, n)
	rig.Equal(t, "billed", s.Total("cus_acme"), 4)
	admitted := gjson.Get(n.Run("receipt", disputed, "--json"), "admitted_at").Time().Truncate(time.Second)
	for _, e := range s.Events() {
		rig.Equal(t, "the customer", e.Customer, "cus_acme")
		if e.Value < 0 {
			rig.Equal(t, "the correction's time", e.Timestamp.Unix(), admitted.Unix())
		}
	}

	rig.Must(t, n.Reload(s.config(s.stripe("STRIPE_KEY", "only overage"))))
	charge(t, n, acme, 8)
	n.Run("account", "delete", "acme", "--yes")
	drain(t, n)
	rig.Equal(t, "billed with the overage of a deleted account", s.Total("cus_acme"), 4+3)

	rig.Contains(t, "the error", n.Refused(t, "export", "forget", "stripe"), "first remove export stripe")
	rig.Must(t, n.Reload(s.config("")))
	charge(t, n, unknown, 1)
	rig.Contains(t, "the status", n.Run("status"), "stripe: not in this node's configuration")
	rig.Contains(t, "the error", n.Refused(t, "export", "forget", "stripe"), "1 unread event", "--yes")
	rig.Eventually(t, time.Minute, "the export is forgotten", func() bool {
		_, err := n.Try("export", "forget", "stripe", "--yes")
		return err == nil
	})
	rig.Contains(t, "the exports", n.Run("export", "status"), "There is no export")
}

func TestAWrongKeyStallsAndARefusedCustomerIsListed(t *testing.T) {
	s := newShop(t)
	s.Misbehave(func(e stripetest.Event) stripetest.Fault {
		return map[string]stripetest.Fault{"cus_typo": stripetest.Refuse, "cus_gone": stripetest.Refuse}[e.Customer]
	})
	n := rig.Start(t, s.config(s.stripe("WRONG_KEY")))
	for _, name := range []string{"typo", "gone", "acme"} {
		charge(t, n, customer(n, name, "monthly"), 3)
	}
	awaitMetric(t, n, "export_failures_total", 1)
	awaitMetric(t, n, "warnings", 1)
	shown := n.Refused(t, "status", "--check") + n.Run("status") + n.Run("status", "--json")
	rig.Contains(t, "the status", shown, "export stripe is", "401 Unauthorized; check that key is valid", "failing")

	rig.Must(t, n.Reload(s.config(s.stripe("STRIPE_KEY"))))
	drain(t, n)
	rig.Equal(t, "billed", s.Total("cus_acme"), 3)
	rig.Equal(t, "the metric", n.Metric("scanmeter_export_listed", `export="stripe"`), 2)
	rig.Contains(t, "the list", n.Run("export", "list", "stripe"), "+3 for cus_typo, as scanmeter-", "No such customer", "refused: the receiver will not take it")
	listed := rig.RunJSON[[]unsent](n, "export", "list", "stripe")
	for want, args := range map[string][]string{
		"in one way":                {"retry", "stripe"},
		"lists no item 999999":      {"dismiss", "stripe", fmt.Sprint(listed[0].Item), "999999"},
		"not the number of an item": {"dismiss", "stripe", "all"},
		"must be one of too_old":    {"dismiss", "stripe", "--reason", "old"},
		`must be "stripe" or`:       {"list", "paddle"},
	} {
		rig.Contains(t, "the error", n.Refused(t, append([]string{"export"}, args...)...), want)
	}
	s.Misbehave(nil)
	rig.Contains(t, "the answer", n.Run("export", "dismiss", "stripe", fmt.Sprint(listed[1].Item)), "Dismissed 1 item")
	rig.Contains(t, "the answer", n.Run("export", "retry", "stripe", "--reason", "refused"), "Queued 1 item")
	drain(t, n)
	rig.Equal(t, "billed", [2]int64{s.Total("cus_typo"), s.Total("cus_gone")}, [2]int64{3, 0})
	rig.Eventually(t, time.Minute, "the warnings are gone", func() bool { return n.Metric("scanmeter_warnings") == 0 })
	n.Stop()
	wantNoSecret(t, n, shown)
}

// wantNoSecret looks through some output, and through the node's log and store.
func wantNoSecret(t *testing.T, n *rig.Node, output string) {
	t.Helper()
	rig.Must(t, filepath.WalkDir(n.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := os.ReadFile(path)
		for _, secret := range []string{stripetest.Key, wrongKey, token} {
			rig.Equal(t, "a secret is in the output or in "+path, strings.Contains(output+string(content), secret), false)
		}
		return err
	}))
}

func TestTwoNodesBillOnceThroughKill9RateLimitsAndLostAnswers(t *testing.T) {
	s := newShop(t)
	config := s.config(s.stripe("STRIPE_KEY"))
	config.Global, config.Store = "", rig.StartNATS(t, 1).Store()
	nodes := rig.StartAll(t, 2, config)
	names := []string{"a", "b", "c"}
	var keys []string
	for _, name := range names {
		keys = append(keys, customer(nodes[0], name, "monthly"))
	}
	load := func(on ...*rig.Node) {
		rig.Parallel(120, 8, func(i int) { charge(t, on[i%len(on)], keys[i%3], 2) })
	}
	s.Misbehave(stripetest.Always(stripetest.Hang))
	load(nodes...)
	rig.Eventually(t, time.Minute, "something has arrived", func() bool { return len(s.Events()) > 0 })
	owner := rig.RunJSON[[]status](nodes[0], "export", "status")[0].Node
	at := slices.IndexFunc(nodes, func(n *rig.Node) bool { return strings.HasSuffix(owner, fmt.Sprintf("(pid %d)", n.PID())) })
	if at < 0 {
		t.Fatalf("the export is with %q", owner)
	}
	nodes[at].Kill()

	faults := []stripetest.Fault{stripetest.RateLimit, stripetest.LoseAnswer, stripetest.None, stripetest.FailLate, stripetest.RateLimit, stripetest.None, stripetest.LoseAnswer}
	s.Misbehave(func(stripetest.Event) (fault stripetest.Fault) {
		if len(faults) > 0 {
			fault, faults = faults[0], faults[1:]
		}
		return fault
	})
	survivor := nodes[1-at]
	load(survivor)
	drain(t, survivor)
	for _, name := range names {
		rig.Equal(t, "billed to "+name, s.Total("cus_"+name), 160)
	}
	rig.Equal(t, "listed", survivor.Metric("scanmeter_export_listed"), 0)
}

func TestARestoredExportWaitsForTheOperatorAndRepeatsNothing(t *testing.T) {
	s := newShop(t)
	config := s.config(s.stripe("STRIPE_KEY"))
	old := rig.Start(t, config)
	key := customer(old, "acme", "monthly")
	s.Misbehave(stripetest.Always(stripetest.RateLimit))
	charge(t, old, key, 1)
	awaitMetric(t, old, "export_failures_total", 1)
	rig.Must(t, old.Reload(s.config(""))) // so that the next charge is unread in the backup
	charge(t, old, key, 2)
	backup := filepath.Join(old.Dir, "backup.tgz")
	old.Run("backup", backup)
	s.Misbehave(nil)
	rig.Must(t, old.Reload(config))
	charge(t, old, key, 4)
	drain(t, old)
	old.Kill()

	n := rig.Start(t, config)
	requests := s.Requests()
	n.Run("restore", backup)
	charge(t, n, key, 8)
	awaitMetric(t, n, "export_listed", 1)
	rig.Equal(t, "the metric", n.Metric("scanmeter_export_paused"), 1)
	rig.Contains(t, "the check", n.Refused(t, "status", "--check"), "export resume stripe")
	n.Kill()
	n.Start()
	rig.Equal(t, "requests while paused", s.Requests(), requests)
	rig.Contains(t, "the answer", n.Run("export", "resume", "stripe"), "stripe")
	drain(t, n)
	rig.Equal(t, "billed", s.Total("cus_acme"), 15)
	listed := rig.RunJSON[[]unsent](n, "export", "dismiss", "stripe", "--all")
	rig.Equal(t, "what was listed", fmt.Sprint(len(listed), listed[0].Reason, listed[0].Scans), "1restored2")
}

func TestCloudEventsArePostedInOrderThroughKill9(t *testing.T) {
	s := newShop(t)
	var mu sync.Mutex
	var ids []string // without repeats, which a receiver knows by their ids
	requests := 0
	receiver := rig.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler) // the node was killed while it sent this batch, and must send it again
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		mu.Lock()
		defer mu.Unlock()
		requests++
		// OpenMeter compares the whole content type.
		rig.Equal(t, "the request", r.URL.Path+" "+r.Header.Get("Content-Type")+" "+r.Header.Get("Authorization"), "/api/v1/events application/cloudevents-batch+json Bearer "+token)
		batch, err := cehttp.NewEventsFromHTTPRequest(r)
		rig.Equal(t, "reading the batch", err, nil)
		if requests == 1 {
			http.Error(w, r.Header.Get("Authorization"), http.StatusTooManyRequests)
			return
		}
		for _, e := range batch {
			rig.Equal(t, "the event is valid", e.Validate(), nil)
			if !slices.Contains(ids, e.ID()) {
				ids = append(ids, e.ID())
			}
		}
		if requests == 2 {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(http.StatusNoContent)
	}))
	n := rig.Start(t, s.config("export cloudevents http://"+receiver+"/api/v1/events?t={env.TOKEN} {\nheader Authorization \"Bearer {env.TOKEN}\"\n}"))
	key := n.Account("acme", "monthly")
	rig.Parallel(1200, 16, func(int) { charge(t, n, key, 1) })
	awaitMetric(t, n, "export_failures_total", 2)
	n.Post(key, "/extract?fail")
	charge(t, n, key, 1)
	shown := n.Run("status")
	n.Kill()
	n.Start()
	drain(t, n)
	var want []string
	for line := range strings.Lines(n.Run("events")) {
		want = append(want, gjson.Get(line, "event.id").String())
	}
	mu.Lock()
	defer mu.Unlock()
	rig.Equal(t, "all events have come, in order", len(ids) > 1200 && slices.Equal(ids, want), true)
	n.Stop()
	wantNoSecret(t, n, shown)
}
