package node_test

import (
	"context"
	"fmt"
	"io/fs"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/node"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
	"github.com/scanmeter/scanmeter/integration/porttest"
)

// These run under "go run ./integration/bench", which prints the lines that start with "report:".

// The window is short because years of decisions are made in a minute here, and would else all still count in it.
var roomyTerms = &quota.Terms{Plan: "large", Rate: quota.Rate{Limit: 1 << 29, Per: 100 * time.Millisecond}, Included: quota.MaxScans}

func must(b testing.TB, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func openReady(b testing.TB, config natsstore.Config) *node.Node {
	b.Helper()
	n, err := node.Open(config, zap.NewNop())
	must(b, err)
	must(b, n.AwaitReady(time.Minute))
	return n
}

// chargeOnce makes two decisions, and returns how many it made.
func chargeOnce(b testing.TB, l *ledger.Ledger, account quota.AccountID) int64 {
	id := uuid.Must(uuid.NewV7())
	admitted, _ := l.Do(&quota.Admit{Request: id, Account: account, Terms: roomyTerms, Reserve: 1}, ledger.SettleWithin)
	if admitted.Outcome == quota.Backlogged {
		time.Sleep(10 * time.Millisecond)
		return 0
	}
	if settled, _ := l.Do(&quota.Settle{Request: id, Cost: 1}, ledger.SettleWithin); settled.Outcome != quota.Charged {
		b.Errorf("a request was %v, then %v", admitted.Outcome, settled.Outcome)
	}
	return 2
}

// crowd has callers repeat a step until enough says so, and returns the steps' sum.
func crowd(callers int, enough func(done int64) bool, step func(done int64) int64) int64 {
	var done atomic.Int64
	var running sync.WaitGroup
	for range callers {
		running.Go(func() {
			for !enough(done.Load()) {
				done.Add(step(done.Load()))
			}
		})
	}
	running.Wait()
	return done.Load()
}

func middle(values []float64) string {
	slices.Sort(values)
	return fmt.Sprintf("%.1f (%.1f–%.1f)", values[len(values)/2], values[0], values[len(values)-1])
}

func threeServers(b *testing.B) (urls []string) {
	var routes []*url.URL
	for range 3 {
		routes = append(routes, &url.URL{Scheme: "nats", Host: porttest.Address(b).String()})
	}
	for i, route := range routes {
		port, _ := strconv.Atoi(route.Port())
		s, err := server.NewServer(&server.Options{
			ServerName: "n" + strconv.Itoa(i), Host: "127.0.0.1", Port: -1, NoSigs: true, JetStream: true, StoreDir: b.TempDir(), SyncAlways: true,
			Cluster: server.ClusterOpts{Name: "bench", Host: "127.0.0.1", Port: port}, Routes: routes,
		})
		must(b, err)
		s.Start()
		b.Cleanup(s.Shutdown)
		if !s.ReadyForConnections(time.Minute) {
			b.Fatal("a server did not start")
		}
		urls = append(urls, s.ClientURL())
	}
	return urls
}

func BenchmarkDecisionsAgainstCompareAndSwap(b *testing.B) {
	urls, ctx := threeServers(b), context.Background()
	n := openReady(b, natsstore.Config{URLs: urls})
	defer n.Close()
	conn, err := nats.Connect(strings.Join(urls, ","))
	must(b, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	must(b, err)
	counter, err := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "counter", Replicas: 3})
	must(b, err)
	_, err = counter.PutString(ctx, "used", "0")
	must(b, err)

	rate := func(step func(int64) int64) float64 {
		begun := time.Now()
		return float64(crowd(64, func(int64) bool { return time.Since(begun) > 3*time.Second }, step)) / time.Since(begun).Seconds()
	}
	var swaps, decisions, ratios []float64
	for i := range 5 {
		swaps = append(swaps, rate(func(int64) int64 {
			entry, err := counter.Get(ctx, "used")
			if err != nil {
				return 0
			}
			used, _ := strconv.Atoi(string(entry.Value()))
			if _, err := counter.Update(ctx, "used", []byte(strconv.Itoa(used+1)), entry.Revision()); err != nil {
				return 0
			}
			return 1
		}))
		decisions = append(decisions, rate(func(int64) int64 { return chargeOnce(b, n.Ledger, "one") }))
		ratios = append(ratios, decisions[i]/swaps[i])
		must(b, events.AwaitPublished(ctx, n.Ledger, n.Ledger.LastEvent()))
	}
	b.Logf("report: KV get and compare-and-swap  %s decisions/s", middle(swaps))
	b.Logf("report: ledger, with its events      %s decisions/s", middle(decisions))
	b.Logf("report: ledger / compare-and-swap: %s", middle(ratios))
}

func diskUse(b *testing.B, dir, part string) (bytes int64) {
	must(b, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !strings.Contains(path, part) {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			bytes += info.Size()
		}
		return err
	}))
	return bytes
}

func BenchmarkRestart(b *testing.B) {
	config := natsstore.Config{DataDir: b.TempDir()}
	var made int64
	var first float64
	for _, goal := range []int64{100_000, 1_000_000, 10_000_000} {
		// Each goal is approached in steps, to time several restarts.
		const steps = 7
		var times []float64
		for step := range int64(steps) {
			n := openReady(b, config)
			target := goal - (steps-1-step)*10_000
			made += crowd(256, func(done int64) bool { return made+done >= target }, func(done int64) int64 {
				return chargeOnce(b, n.Ledger, quota.AccountID("customer-"+strconv.FormatInt(done/2%1000, 10)+"@example.com"))
			})
			must(b, events.AwaitPublished(context.Background(), n.Ledger, n.Ledger.LastEvent()))
			n.Close()
			begun := time.Now()
			n = openReady(b, config)
			times = append(times, time.Since(begun).Seconds()*1000)
			n.Close()
		}
		report := middle(times)
		if first == 0 {
			first = times[steps/2]
		}
		b.Logf("report: after %8d decisions: restart %s ms, ratio %.2f; log and snapshots %.1f MiB; %.0f bytes per event", goal, report, times[steps/2]/first,
			float64(diskUse(b, config.DataDir, "_log")+diskUse(b, config.DataDir, "_snapshots"))/(1<<20), float64(diskUse(b, config.DataDir, "_usage"))/float64(made/2))
	}
}
