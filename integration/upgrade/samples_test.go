package upgrade

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// The files in testdata/format1 were written by a binary built from commit 7cf98ea, those in version2
// by one from 0a86576, version3 from d9f0e8b, and version4 from b3737b2. They are never rewritten:
//
//	go test ./integration/upgrade -run TestEmbeddedStoresOfFormatOne -write-samples-with /path/to/that/caddy
//	go test ./integration/upgrade -run TestStoresOfVersionTwo -write-samples-with /path/to/that/caddy
//	go test ./integration/upgrade -run TestStoresOfVersionThree -write-samples-with /path/to/that/caddy
//	go test ./integration/upgrade -run TestStoresOfVersionFour -write-samples-with /path/to/that/caddy
//
// Each is the same history (see fill), ended in another way.
var oldBinary = flag.String("write-samples-with", "", "first write the test's folder in testdata, which must not exist, with this binary")

const (
	samples = "testdata"

	// The keys of two accounts.
	busyKey   = "sample-key-of-busy"
	workerKey = "sample-key-of-worker"

	// busyUsed is what fill leaves charged: an opening balance of 7, then 3 pages, 5 pages that are refunded, and 4 pages.
	busyUsed = 14
)

// sample is what a store's writer noted of it.
type sample struct {
	Charge  string            // the id of the request of 3 pages
	Jobs    map[string]string // the paths of jobs that had not ended, by their uploads
	Done    int               // the jobs that had succeeded
	Padded  int64             // further scans of busy's, which brought on snapshots
	Granted int64             // to busy, and not used
	Sales   []sales           `json:",omitempty"` // from version 4: those before the snapshot, and those after
}

func readSample(t *testing.T, name string) (s sample) {
	content, err := os.ReadFile(filepath.Join(samples, name+".json"))
	rig.Must(t, err)
	rig.Must(t, json.Unmarshal(content, &s))
	return s
}

func (s sample) write(t *testing.T, name string) {
	content, err := json.MarshalIndent(s, "", "  ")
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(filepath.Join(samples, name+".json"), append(content, '\n'), 0o644))
}

// writer is a node of the old release, whose backend can hold jobs back.
type writer struct {
	*rig.Node
	t       *testing.T
	backend *rig.Backend
	proceed chan struct{} // lets one job finish
}

func newWriter(t *testing.T, store string) *writer {
	w := &writer{t: t, proceed: make(chan struct{}, 1)}
	w.backend = newBackend(t, func(r *http.Request) {
		select {
		case <-w.proceed:
		case <-r.Context().Done():
		}
	})
	config := site(store, w.backend.Address)
	config.Binary = *oldBinary
	w.Node = rig.Start(t, config)
	return w
}

// fill makes a history with a snapshot in the middle. It ends with one job done, one running and two queued.
func (w *writer) fill(snapshot func() (scans int64)) sample {
	accounts := filepath.Join(w.Dir, "accounts.csv")
	rig.Must(w.t, os.WriteFile(accounts, fmt.Appendf(nil, "account,plan,key,used\nbusy,large,%s,7\nworker,single,%s,\n", busyKey, workerKey), 0o600))
	w.Run("import", accounts)
	s := sample{Charge: w.Post(busyKey, "/extract?pages=3").Header.Get("X-Request-ID"), Jobs: map[string]string{}, Done: 1, Granted: 6}
	w.Run("grant", "busy", fmt.Sprint(s.Granted), "--reason", "goodwill")
	refunded := w.Post(busyKey, "/extract?pages=5").Header.Get("X-Request-ID")
	sells := statusOf(w.Node).Version >= 4
	if sells {
		exportTo(w.t, w.Node, refuseAll)
		s.Sales = append(s.Sales, w.sell("early"))
	}
	s.Padded = snapshot()

	if sells {
		s.Sales = append(s.Sales, w.sell("late"))
	}
	w.Run("refund", refunded, "--reason", "blurred")
	w.Post(busyKey, "/extract?pages=4")
	w.proceed <- struct{}{}
	awaitSuccess(w.t, w.Node, workerKey, submit(w.t, w.Node, workerKey, "done"))
	for _, upload := range []string{"running", "second", "third"} {
		s.Jobs[upload] = submit(w.t, w.Node, workerKey, upload)
	}
	rig.Eventually(w.t, patience, "a job runs", func() bool { return w.backend.Running() == 1 })
	return s
}

// restart makes an embedded node take a snapshot, which it does when it stops with enough of a log.
func (w *writer) restart() int64 {
	const requests = 250
	for range requests {
		w.Post(busyKey, "/extract")
	}
	w.Stop()
	w.Start()
	return requests
}

// killInMidRequest leaves a hold that nobody will end.
func (w *writer) killInMidRequest() {
	go w.Send(rig.Request{Key: busyKey, Path: "/extract?hold=ever"}) //nolint:errcheck // it fails with its node
	rig.Eventually(w.t, patience, "a request runs", func() bool { return w.backend.Running() == 2 })
	w.Kill()
}

func backupIn(t *testing.T, folder string) string {
	path, err := filepath.Abs(filepath.Join(samples, folder, "backup.tgz"))
	rig.Must(t, err)
	return path
}

// writeKilled makes a folder with a backup, and the embedded store of the node that took it and was then killed.
func writeKilled(t *testing.T, folder string) sample {
	rig.Must(t, os.Mkdir(filepath.Join(samples, folder), 0o755))
	w := newWriter(t, "")
	s := w.fill(w.restart)
	w.Run("backup", backupIn(t, folder))
	w.killInMidRequest()
	pack(t, w.DataDir(), folder+"/killed")
	s.write(t, folder+"/killed")
	s.write(t, folder+"/backup")
	return s
}

func writeFormatOne(t *testing.T) {
	s, backup := writeKilled(t, "format1"), backupIn(t, "format1")
	s.write(t, "format1/restored")

	// The backup's own snapshot lies in this log, in pieces.
	w := newWriter(t, "")
	w.Run("restore", backup)
	rig.Eventually(t, patience, "a job runs", func() bool { return w.backend.Running() == 1 })
	w.Kill()
	pack(t, w.DataDir(), "format1/restored")

	w = newWriter(t, "")
	s = w.fill(w.restart)
	w.Signal(syscall.SIGTERM)
	rig.Eventually(t, patience, "it is stopping", func() bool { return strings.Count(w.Log(), "servers shutting down") == 2 })
	w.proceed <- struct{}{}
	rig.Equal(t, "the exit code", w.Wait(), 0)
	delete(s.Jobs, "running")
	s.Done++
	s.write(t, "format1/stopped")
	pack(t, w.DataDir(), "format1/stopped")

	writeExternal(t, "format1/external")
	writeUnfinishedRestore(t, backup)
}

// writeExternal leaves a NATS server's folder, with two snapshots and a trimmed log.
func writeExternal(t *testing.T, name string) {
	server := rig.StartNATS(t, 1)
	w, js := newWriter(t, server.Store()), server.JetStream()
	s := w.fill(func() (scans int64) {
		for range 2 {
			// Messages that the ledger passes over bring the log to just short of the 4 MiB at which a snapshot is due.
			for range 8 {
				_, err := js.Publish(t.Context(), "scanmeter.log", make([]byte, (512-12)<<10))
				rig.Must(t, err)
			}
			for before := stream(t, js, snapshotStream).LastSeq; stream(t, js, snapshotStream).LastSeq == before; scans++ {
				w.Post(busyKey, "/extract")
			}
		}
		rig.Eventually(t, patience, "the log is trimmed", func() bool { return stream(t, js, logStream).FirstSeq > 1 })
		return scans
	})
	w.killInMidRequest()
	server.Servers[0].Stop()
	s.write(t, name)
	pack(t, filepath.Join(server.Servers[0].Dir, "jetstream"), name)
}

// writeUnfinishedRestore kills a node as soon as its log has the first step of a restore.
func writeUnfinishedRestore(t *testing.T, backup string) {
	server := rig.StartNATS(t, 1)
	w := newWriter(t, server.Store())
	killAtEntry(t, server, w.Node, func(entry []byte) bool { return len(entry) > 500 }) // a piece of the snapshot
	_, err := w.Try("restore", backup)
	rig.Equal(t, "the exit code, which a killed node lacks", w.Wait(), -1)
	if err == nil {
		t.Fatal("the restore was quicker than the kill")
	}
	server.Servers[0].Stop()
	pack(t, filepath.Join(server.Servers[0].Dir, "jetstream"), "format1/unfinished")
}

func pack(t *testing.T, dir, name string) {
	rig.Pack(t, dir, filepath.Join(samples, name+".tgz"))
}

func unpack(t *testing.T, name, dir string) {
	rig.Unpack(t, filepath.Join(samples, name+".tgz"), dir)
}
