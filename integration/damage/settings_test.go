package damage

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// NATS writes a stream's settings and then their checksum. A server that dies in between keeps the old checksum.
func TestAStreamThatAnExternalServerPassesOverIsNamedAndComesBackWhole(t *testing.T) {
	t.Parallel()
	nats := rig.StartNATS(t, 1)
	server, config := nats.Servers[0], site(rig.NewBackend(t).Address)
	config.Store = nats.Store()
	nodes := rig.StartAll(t, 2, config)
	n, restarted := nodes[0], nodes[1]
	importAccounts(t, n, 1)
	wantServed(t, n, importedKey(0))
	n.Run("audit") // which waits for the charge's event
	_, err := nats.JetStream().CreateConsumer(t.Context(), string(rig.UsageStream), jetstream.ConsumerConfig{Durable: "billing"})
	rig.Must(t, err)

	server.Kill()
	dir := rig.UsageStream.Dir(server.Dir)
	settings, checksum := filepath.Join(dir, "meta.inf"), filepath.Join(dir, "meta.sum")
	rig.Must(t, os.WriteFile(checksum, []byte("0123456789abcdef"), 0o600))
	nats.Start()
	awaitReport(t, n, "NATS has no stream scanmeter_usage", "delete the meta.inf")
	rig.Contains(t, "the server's log", server.Log(), "checksums do not match")
	wantStatus(t, "a request meanwhile", n.Post(importedKey(0), "/extract"), http.StatusOK)

	rig.Must(t, os.Remove(settings))
	rig.Must(t, os.Remove(checksum))
	restarted.Stop()
	restarted.Start()
	awaitNoReport(t, n, "NATS has no stream")
	server.Stop()
	nats.Start()
	_, err = nats.JetStream().Consumer(t.Context(), string(rig.UsageStream), "billing")
	rig.Must(t, err)
	wantServed(t, n, importedKey(0))
	rig.Equal(t, "used", n.Used(importedKey(0)), 3)
	n.Run("audit")
	rig.Eventually(t, patience, "no warning is left", func() bool { return warnings(n) == "" })
}
