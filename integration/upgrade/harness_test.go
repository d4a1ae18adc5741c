package upgrade

import (
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m, 8) }

const (
	patience = time.Minute
	// newestVersion is the ledger's version once all nodes run this release.
	newestVersion = 4
)

// The events are never dropped, and only the monthly plan's scans reset, so a store says the same on any later date.
const app = `
	plan large {
		scans 1000000 once
	}
	plan single {
		scans 100 once
		concurrency 1
		queue 5
	}
	plan monthly {
		scans 10
	}
	plan prepaid {
		scans 0 once
	}
	retention 36500d`

// site charges by the page. An empty store is an embedded one.
func site(store, backend string) rig.Config {
	return rig.Config{Store: store, App: app, Handler: "cost `json(\"pages\")`\njobs /edits", Backend: backend}
}

// newBackend also serves the route of jobs. It calls before, and then answers with 2 pages and the upload.
func newBackend(t *testing.T, before func(*http.Request)) *rig.Backend {
	backend := rig.NewBackend(t)
	backend.HandleFunc("/edits", func(w http.ResponseWriter, r *http.Request) {
		upload, _ := io.ReadAll(r.Body)
		before(r)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"success": true, "pages": 2, "upload": %.40q}`, upload)
	})
	return backend
}

func atOnce(*http.Request) {}

// submit uses the upload as the idempotency key too, and returns the job's path.
func submit(t *testing.T, n *rig.Node, key, upload string) string {
	t.Helper()
	answer := n.Do(rig.Request{Key: key, Path: "/edits", Body: []byte(upload), Header: http.Header{"Idempotency-Key": {upload}}})
	rig.Equal(t, "the status of a submission", answer.Status, http.StatusAccepted)
	return "/edits/" + answer.JSON("id").String()
}

func awaitSuccess(t *testing.T, n *rig.Node, key, job string) {
	t.Helper()
	rig.Eventually(t, patience, job+" has succeeded", func() bool {
		succeeded := n.Get(key, job).JSON("status").String() == "succeeded"
		if !succeeded {
			time.Sleep(400 * time.Millisecond) // within the rate of polls
		}
		return succeeded
	})
}

type status struct {
	Ready   bool
	Problem string
	Holds   int
	Version int `json:"ledger_version"`
	Behind  []struct {
		Node  string
		Reads int
	}
}

func statusOf(n *rig.Node) status { return rig.RunJSON[status](n, "status") }

func wantSoundBooks(t *testing.T, n *rig.Node) {
	t.Helper()
	rig.Contains(t, "the audit", n.Run("audit"), "The events and the ledger agree.")
}
