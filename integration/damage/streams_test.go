package damage

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

const noStream, keepRunning = "NATS has no stream ", "keep this node running"

// startExternal returns a node on a single NATS server, with one charge whose event is published.
func startExternal(t *testing.T) (*rig.NATS, rig.Config, *rig.Node) {
	t.Helper()
	nats, config := rig.StartNATS(t, 1), site(rig.NewBackend(t).Address)
	config.Store = nats.Store()
	n := rig.Start(t, config)
	importAccounts(t, n, 1)
	wantServed(t, n, importedKey(0))
	n.Run("audit")
	return nats, config, n
}

// NATS writes a stream's settings and then their checksum. A server that dies in between keeps the old checksum.
func TestAStreamThatAnExternalServerStartsWithoutIsNamedAndComesBackWhole(t *testing.T) {
	t.Parallel()
	for _, stream := range []rig.Stream{rig.UsageStream, rig.SnapshotsStream, rig.JobsStream, rig.AnswersStream} {
		t.Run(string(stream), func(t *testing.T) {
			t.Parallel()
			nats, _, n := startExternal(t)
			server := nats.Servers[0]
			_, err := nats.JetStream().CreateConsumer(t.Context(), string(rig.UsageStream), jetstream.ConsumerConfig{Durable: "billing"})
			rig.Must(t, err)

			server.Kill()
			checksum := filepath.Join(stream.Dir(server.Dir), "meta.sum")
			rig.Must(t, os.WriteFile(checksum, []byte("0123456789abcdef"), 0o600))
			nats.Start()
			awaitReport(t, n, noStream+string(stream), keepRunning)
			wantServed(t, n, importedKey(0))

			logged := regexp.MustCompile(`checksums do not match "\w+" vs "(\w+)"`).FindStringSubmatch(server.Log())
			if logged == nil {
				t.Fatal("the server has not logged the right checksum")
			}
			rig.Must(t, os.WriteFile(checksum, []byte(logged[1]), 0o600))
			server.Stop()
			nats.Start()
			awaitNoReport(t, n, noStream)
			_, err = nats.JetStream().Consumer(t.Context(), string(rig.UsageStream), "billing")
			rig.Must(t, err)
			wantServed(t, n, importedKey(0))
			rig.Equal(t, "used", n.Used(importedKey(0)), 3)
			n.Run("audit")
		})
	}
}

func TestOneMoreNodeMakesADeletedStreamAgainAndTheTotalsStay(t *testing.T) {
	t.Parallel()
	for _, stream := range []rig.Stream{rig.UsageStream, rig.JobsStream, rig.AnswersStream} {
		t.Run(string(stream), func(t *testing.T) {
			t.Parallel()
			nats, config, n := startExternal(t)
			rig.Must(t, nats.JetStream().DeleteStream(t.Context(), string(stream)))
			awaitReport(t, n, noStream+string(stream), keepRunning)

			another := rig.Start(t, config)
			awaitNoReport(t, n, noStream)
			if stream == rig.UsageStream {
				awaitReport(t, n, "cannot all be read", "accept-loss")
				n.Run("accept-loss")
			}
			wantServed(t, n, importedKey(0))
			rig.Equal(t, "used", another.Used(importedKey(0)), 2)
			n.Run("audit")
		})
	}
}

// The manual's steps for a deleted stream start one more node, which could count from zero without the log.
func TestALostLogIsReportedInPlaceOfOtherMissingStreams(t *testing.T) {
	t.Parallel()
	nats, _, n := startExternal(t)
	js := nats.JetStream()
	rig.Must(t, js.DeleteStream(t.Context(), string(rig.UsageStream)))
	awaitReport(t, n, noStream+string(rig.UsageStream), keepRunning)

	rig.Must(t, js.DeleteStream(t.Context(), string(rig.LogStream)))
	awaitNoReport(t, n, noStream)
	rig.Slowly(t, patience, "the status says that the log is lost", func() bool { return strings.Contains(n.Run("status"), "the log is lost") })
}
