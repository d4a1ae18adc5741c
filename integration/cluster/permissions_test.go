package cluster

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// documentedPermissions is the block in the example nats.conf, changed for a domain as the manual says.
func documentedPermissions(t *testing.T, domain string) string {
	t.Helper()
	example, err := os.ReadFile(filepath.Join(rig.Root(), "docs", "deploy", "nats.conf"))
	rig.Must(t, err)
	block := regexp.MustCompile(`(?s)permissions \{.*?\}`).FindString(string(example))
	rig.Contains(t, "the example's permissions", block, "publish", "subscribe")
	if domain == "" {
		return block
	}
	return strings.NewReplacer(`"$JS.API.`, `"$JS.`+domain+`.API.`, `"$KV.`, `"$JS.`+domain+`.API.$KV.`).Replace(block)
}

func users(permissions string) string {
	return fmt.Sprintf("authorization { users: [{user: admin, password: admin}, {user: meter, password: meter\n%s\n}] }\n", permissions)
}

func TestTheDocumentedPermissionsAreEnoughForEverything(t *testing.T) {
	t.Parallel()
	t.Run("on the server", func(t *testing.T) {
		t.Parallel()
		hub := newNATS(t, 1, "")
		configure(t, hub.Servers[0], "domain: hub", users(documentedPermissions(t, "")))
		hub.Start()
		useEverything(t, hub, hub, "", "domain hub")
	})
	t.Run("through a leaf node", func(t *testing.T) {
		t.Parallel()
		hub, leaf, meeting := newNATS(t, 1, ""), newNATS(t, 1, ""), rig.Address(t)
		configure(t, hub.Servers[0], "domain: hub", users("")+"leafnodes { listen: "+meeting+" }")
		configure(t, leaf.Servers[0], "domain: edge", users(documentedPermissions(t, "hub"))+`leafnodes { remotes: [{url: "nats://admin:admin@`+meeting+`"}] }`)
		hub.Start()
		leaf.Start()
		useEverything(t, hub, leaf, "domain hub", "domain hub")
	})
}

func TestTheDocumentedPermissionsAreEnoughAtTheSizeCap(t *testing.T) {
	t.Parallel()
	server := startNATS(t, 1, users(documentedPermissions(t, "")))
	js := server.JetStream(nats.UserInfo("admin", "admin"))
	c := config(server.Store("user meter meter"), rig.NewBackend(t))
	c.Handler = "jobs /edits"
	n := rig.Start(t, c)
	key := n.Account("acme", "open")
	first := n.Post(key, "/extract").Header.Get("X-Request-ID")
	request := rig.Request{Key: key, Path: "/extract", Header: http.Header{"X-Request-Id": {strings.Repeat("x", 120)}}}
	rig.Parallel(2500, 32, func(int) { n.Do(request) })
	awaitQuiet(t, n)
	c.App += "retention 30d 1MiB"
	n.Stop()
	n = rig.Start(t, c)
	n.Run("lower-limits", "--confirm")
	rig.Parallel(500, 32, func(int) { n.Do(request) })
	awaitQuiet(t, n)

	usage := streamInfo(t, js, "scanmeter_usage").State
	rig.Equal(t, "the oldest messages have left the stream", usage.FirstSeq > 1, true)
	rig.Equal(t, "an archived receipt", n.Get(key, "/v1/receipts/"+first).JSON("data.outcome").String(), "charged")
	rig.Contains(t, "the audit", n.Run("audit"), "agrees")
	n.Run("backup", filepath.Join(n.Dir, "backup"))
	status := rig.RunJSON[struct {
		NATS struct {
			Streams []struct {
				Name  string
				Bytes uint64
			}
		}
	}](n, "status")
	sizes := map[string]uint64{}
	for _, stream := range status.NATS.Streams {
		sizes[stream.Name] = stream.Bytes
	}
	rig.Equal(t, "the archive counts towards the usage stream's cap", sizes["scanmeter_usage"] > usage.Bytes, true)
	if log := server.Servers[0].Log(); strings.Contains(log, "Violation") {
		t.Errorf("NATS refused something: %.300s", log[strings.Index(log, "Violation"):])
	}
}

// useEverything runs two nodes, with a line more in the nats block of each, that connect to entry and keep their streams in hub.
func useEverything(t *testing.T, hub, entry *rig.NATS, first, second string) {
	backend := rig.NewBackend(t)
	start := func(line string) *rig.Node {
		c := config(entry.Store("user meter meter", line), backend)
		c.Handler, c.App = "jobs /edits", c.App+"retention 30d"
		return rig.Start(t, c)
	}
	busy, absent := start(first), start(second)
	js, key := hub.JetStream(nats.UserInfo("admin", "admin")), absent.Account("acme", "open")
	busy.Key("acme")

	absent.Pause()
	var used int64
	for range 3 {
		used += bringOnSnapshot(t, js, func() { rig.Equal(t, "status", busy.Post(key, "/extract").Status, http.StatusOK) })
	}
	rig.Eventually(t, patience, "the log is trimmed, and two snapshots are kept", func() bool {
		return streamInfo(t, js, logStream).State.FirstSeq > 1 && streamInfo(t, js, snapshotStream).State.NumSubjects == 4
	})
	absent.Resume()
	rig.Eventually(t, patience, "the node that was away past the trim serves", func() bool { return absent.Get(key, "/v1/quota").Status == http.StatusOK })
	rig.Equal(t, "used", absent.Used(key), used)

	job := "/edits/" + busy.Do(rig.Request{Key: key, Path: "/edits", Body: []byte("page")}).JSON("id").String()
	rig.Eventually(t, patience, "the job has succeeded", func() bool { return absent.Get(key, job).JSON("status").String() == "succeeded" })
	rig.Equal(t, "its result", absent.Get(key, job+"/result").JSON("success").Bool(), true)
	rig.Eventually(t, patience, "its upload is deleted", func() bool { return streamInfo(t, js, "OBJ_scanmeter_jobs").State.NumSubjects == 2 })

	id := absent.Post(key, "/extract").Header.Get("X-Request-ID")
	awaitQuiet(t, busy, absent)
	rig.Equal(t, "a receipt", busy.Get(key, "/v1/receipts/"+id).JSON("data.outcome").String(), "charged")
	busy.Run("audit")
	backup := filepath.Join(busy.Dir, "backup")
	absent.Run("backup", backup)
	rig.Eventually(t, patience, "the limits are set", func() bool {
		return streamInfo(t, js, "scanmeter_usage").Config.MaxAge.Hours() == 30*24 && streamInfo(t, js, "OBJ_scanmeter_jobs").Config.MaxBytes > 0
	})
	absent.Run("status", "--check")

	busy.Stop()
	absent.Stop()
	for name := range js.StreamNames(t.Context()).Name() {
		rig.Must(t, js.DeleteStream(t.Context(), name))
	}
	busy.Start()
	busy.Run("restore", backup)
	absent.Start()
	rig.Equal(t, "used after a restore", absent.Used(key), used+2)
	if log := entry.Servers[0].Log(); strings.Contains(log, "Violation") {
		t.Errorf("NATS refused something: %.300s", log[strings.Index(log, "Violation"):])
	}
}

const snapshotStream = "OBJ_scanmeter_snapshots"

func streamInfo(t *testing.T, js jetstream.JetStream, name string) *jetstream.StreamInfo {
	t.Helper()
	stream, err := js.Stream(t.Context(), name)
	rig.Must(t, err)
	return stream.CachedInfo()
}

// bringOnSnapshot pads the log, with messages that the ledger passes over, to just short of the
// 4 MiB at which a snapshot is due. It then makes requests until one is stored, and returns how many.
func bringOnSnapshot(t *testing.T, js jetstream.JetStream, request func()) (requests int64) {
	t.Helper()
	before := streamInfo(t, js, snapshotStream).State.LastSeq
	for range 8 {
		_, err := js.Publish(t.Context(), "scanmeter.log", make([]byte, (512-12)<<10))
		rig.Must(t, err)
	}
	rig.Eventually(t, patience, "a snapshot is stored", func() bool {
		for range 5 {
			request()
			requests++
		}
		return streamInfo(t, js, snapshotStream).State.LastSeq >= before+2
	})
	return requests
}

func TestAMissingPermissionIsNamedInTheLog(t *testing.T) {
	t.Parallel()
	server := startNATS(t, 1, users(`permissions { publish: "scanmeter.>" }`))
	n := rig.NewNode(t, config(server.Store("user meter meter"), rig.NewBackend(t)))
	n.Launch()
	rig.Eventually(t, patience, "the log says why", func() bool { return strings.Contains(n.Log(), "lacks a permission") })
	rig.Contains(t, "the log", n.Log(), "Permissions Violation for Publish to", "$JS.API.STREAM.INFO.scanmeter_log")
}
