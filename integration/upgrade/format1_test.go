package upgrade

import (
	"bytes"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

const (
	logStream      = "scanmeter_log"
	snapshotStream = "OBJ_scanmeter_snapshots"
)

func stream(t *testing.T, js jetstream.JetStream, name string) jetstream.StreamState {
	t.Helper()
	found, err := js.Stream(t.Context(), name)
	rig.Must(t, err)
	return found.CachedInfo().State
}

// killAtEntry kills a running node at the first entry that it sends and match accepts. It does not wait for that.
func killAtEntry(t *testing.T, server *rig.NATS, n *rig.Node, match func(entry []byte) bool) {
	conn := server.JetStream().Conn()
	kill := sync.OnceFunc(func() { n.Signal(syscall.SIGKILL) }) // once, or it would strike the next run too
	_, err := conn.Subscribe("scanmeter.log", func(m *nats.Msg) {
		if match(m.Data) {
			kill()
		}
	})
	rig.Must(t, err)
	rig.Must(t, conn.Flush())
}

// external starts a NATS server on a sample's folder.
func external(t *testing.T, name string) *rig.NATS {
	server := rig.NewNATS(t, 1, "")
	unpack(t, name, filepath.Join(server.Servers[0].Dir, "jetstream"))
	server.Start()
	return server
}

// wantWhole checks that all of a sample is there, that its jobs run and are charged once, and that the node goes on from it.
func wantWhole(t *testing.T, n *rig.Node, name string) {
	t.Helper()
	s := readSample(t, name)
	for upload, job := range s.Jobs {
		awaitSuccess(t, n, workerKey, job)
		rig.Equal(t, "the upload that the backend got", n.Get(workerKey, job+"/result").JSON("upload").String(), upload)
	}
	rig.Equal(t, "the jobs' scans", n.Used(workerKey), int64(2*(s.Done+len(s.Jobs))))
	rig.Equal(t, "the requests' scans", n.Used(busyKey), busyUsed+s.Padded)
	rig.Equal(t, "the credits", rig.RunJSON[struct{ Credits int64 }](n, "account", "show", "busy").Credits, s.Granted)
	rig.Equal(t, "an old receipt's scans", rig.RunJSON[struct{ Scans int }](n, "receipt", s.Charge).Scans, 3)
	rig.Eventually(t, patience, "nothing is held", func() bool { return statusOf(n).Holds == 0 })
	rig.Eventually(t, patience, "the newest version is active", func() bool { return statusOf(n).Version == newestVersion })
	for _, sold := range s.Sales {
		sold.wantKept(t, n)
	}
	if s.Sales != nil {
		wantExported(t, n, s.Sales, strings.HasSuffix(name, "/backup"))
	}

	rig.Equal(t, "a new request", n.Post(busyKey, "/extract?pages=10").Status, http.StatusOK)
	n.Run("refund", s.Charge, "--reason", "disputed")
	n.Kill()
	n.Start()
	rig.Equal(t, "the requests' scans after a restart", n.Used(busyKey), busyUsed+s.Padded+10-3)
	wantSoundBooks(t, n)
}

func TestEmbeddedStoresOfFormatOneOpenWhole(t *testing.T) {
	if *oldBinary != "" {
		writeFormatOne(t)
	}
	for _, name := range []string{"stopped", "killed", "restored"} {
		t.Run(name, func(t *testing.T) {
			n := rig.NewNode(t, site("", newBackend(t, atOnce).Address))
			unpack(t, "format1/"+name, n.DataDir())
			n.Start()
			wantWhole(t, n, "format1/"+name)
		})
	}
}

func restoreBackup(t *testing.T, n *rig.Node, folder string) {
	n.Run("restore", backupIn(t, folder))
	wantWhole(t, n, folder+"/backup")
}

func TestABackupOfFormatOneIsRestoredWhole(t *testing.T) {
	restoreBackup(t, rig.Start(t, site("", newBackend(t, atOnce).Address)), "format1")
}

func TestARestoreThatTheOldReleaseDidNotFinishCanBeRunAgain(t *testing.T) {
	n := rig.NewNode(t, site(external(t, "format1/unfinished").Store(), newBackend(t, atOnce).Address))
	n.Launch()
	n.AwaitLoaded()
	rig.Eventually(t, patience, "the node has joined", func() bool { return statusOf(n).Version == newestVersion })
	rig.Contains(t, "the problem", statusOf(n).Problem, "a restore has begun and not finished")
	restoreBackup(t, n, "format1")
}

// The sample's node was killed, so its job and its hold come free only when its lease has run out.
func TestAnExternalStoreOfFormatOneOpensWholeThroughCrashes(t *testing.T) {
	t.Parallel()
	server := external(t, "format1/external")
	js := server.JetStream()
	n := rig.NewNode(t, site(server.Store(), newBackend(t, atOnce).Address))

	// The first crash comes with the very entry that ends format 1, and the others one and two entries into a run.
	for entries := range 3 {
		seen := 0
		n.Launch()
		killAtEntry(t, server, n, func([]byte) bool { seen++; return seen > entries })
		rig.Equal(t, "the exit code, which a killed node lacks", n.Wait(), -1)
	}
	// What a crash leaves of the first snapshot in the new format: a piece of it, and no description.
	_, err := js.Publish(t.Context(), fmt.Sprint("$O.scanmeter_snapshots.C.after-", stream(t, js, logStream).LastSeq), []byte("SMS\x02\xb0"))
	rig.Must(t, err)

	n.Start()
	wantWhole(t, n, "format1/external")

	// The old release stops at an entry whose fourth byte is not 1.
	log, err := js.Stream(t.Context(), logStream)
	rig.Must(t, err)
	last, err := log.GetLastMsgForSubject(t.Context(), "scanmeter.log")
	rig.Must(t, err)
	rig.Equal(t, "the last entry is marked as format 2", bytes.HasPrefix(last.Data, []byte("SML\x02")), true)
}

func TestAnEmbeddedStoreOfFormatOneOpensWholeThroughCrashes(t *testing.T) {
	var holding, reached atomic.Bool
	holding.Store(true)
	n := rig.NewNode(t, site("", newBackend(t, func(r *http.Request) {
		if holding.Load() {
			reached.Store(true)
			<-r.Context().Done()
		}
	}).Address))
	unpack(t, "format1/killed", n.DataDir())
	opened := func() bool { return strings.Contains(n.Log(), "the ledger is reachable") }
	for _, moment := range []func(){
		func() { rig.Eventually(t, patience, "the old log has been read", opened) },
		n.AwaitReady,
		func() { rig.Eventually(t, patience, "a job has reached the backend", reached.Load) },
	} {
		n.Launch()
		moment()
		n.Kill()
	}
	holding.Store(false)
	n.Start()
	wantWhole(t, n, "format1/killed")
}
