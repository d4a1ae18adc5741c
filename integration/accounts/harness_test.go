package accounts

import (
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

const (
	patience = time.Minute

	plans = `
	plan starter {
		scans 2
	}
	plan trial {
		scans 3 once
	}
	plan prepaid {
		scans 0
		alert credits<3
	}
	plan open`
)

// site has an embedded store, and charges by the page.
func site(backend *rig.Backend) rig.Config {
	return rig.Config{App: plans, Handler: "cost `json(\"pages\")`\njobs /edits", Backend: backend.Address}
}

func start(t *testing.T) (*rig.Node, *rig.Backend) {
	t.Helper()
	t.Parallel()
	backend := rig.NewBackend(t)
	return rig.Start(t, site(backend)), backend
}

// run runs a command whose arguments hold no spaces, and undoes the alignment of its output.
func run(n *rig.Node, line string) string {
	return strings.Join(strings.Fields(n.Run(strings.Fields(line)...)), " ")
}

// refused runs a command that must fail, and name the cause.
func refused(t *testing.T, n *rig.Node, line, cause string) {
	t.Helper()
	rig.Contains(t, "the error of "+line, n.Refused(t, strings.Fields(line)...), cause)
}

func importRows(t *testing.T, n *rig.Node, rows string) string {
	t.Helper()
	file := n.Dir + "/accounts.csv"
	rig.Must(t, os.WriteFile(file, []byte(rows), 0o600))
	return run(n, "import "+file)
}

func wantStatus(t *testing.T, what string, answer *rig.Response, want int) *rig.Response {
	t.Helper()
	if answer.Status != want {
		t.Errorf("%s got %d, want %d: %.300s", what, answer.Status, want, answer.Body)
	}
	return answer
}

// charge makes a request that succeeds, and returns its id.
func charge(t *testing.T, n *rig.Node, key, pages string) string {
	t.Helper()
	return wantStatus(t, "a success", n.Post(key, "/extract?pages="+pages), http.StatusOK).Header.Get("X-Request-ID")
}

func credits(n *rig.Node, key string) int64 {
	return n.Get(key, "/v1/quota").JSON("data.credits").Int()
}

func wantSoundBooks(t *testing.T, n *rig.Node) {
	t.Helper()
	rig.Contains(t, "the audit", n.Run("audit"), "The events and the ledger agree.")
}
