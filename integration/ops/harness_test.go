package ops

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

const plans = `
	plan starter {
		scans 10
		overage 5
	}
	plan trial {
		scans 3 once
	}
	plan single {
		scans 100
		concurrency 1
		queue 5
	}
	plan open`

func TestMain(m *testing.M) { rig.Main(m, 6) }

// site has an embedded store, and charges by the page.
func site(t *testing.T) rig.Config {
	return rig.Config{App: plans, Handler: "cost `json(\"pages\")`\njobs /edits", Backend: rig.NewBackend(t).Address}
}

func start(t *testing.T) *rig.Node {
	t.Helper()
	t.Parallel()
	return rig.Start(t, site(t))
}

// outcome is all that a command left.
type outcome struct {
	stdout, stderr string
	failed         bool
}

// invoke runs "caddy scanmeter" with exactly these arguments.
func invoke(n *rig.Node, args ...string) outcome {
	var stdout, stderr bytes.Buffer
	command := n.Command(append([]string{"scanmeter"}, args...)...)
	command.Stdout, command.Stderr = &stdout, &stderr
	err := command.Run()
	return outcome{stdout.String(), stderr.String(), err != nil}
}

// refused expects a failure that names its cause, with no usage text, log line or output.
func (o outcome) refused(t *testing.T, causes ...string) string {
	t.Helper()
	if !o.failed || o.stdout != "" || strings.Contains(o.stderr, "Usage:") || strings.Contains(o.stderr, `"level"`) {
		t.Errorf("want a plain failure about %q, got %+v", causes, o)
	}
	rig.Contains(t, "the error", o.stderr, causes...)
	return o.stderr
}

func run(n *rig.Node, args ...string) outcome {
	return invoke(n, append(args, "--address", n.Admin())...)
}

func write(t *testing.T, n *rig.Node, content string) string {
	t.Helper()
	file, err := os.CreateTemp(n.Dir, "input")
	rig.Must(t, err)
	_, err = file.WriteString(content)
	rig.Must(t, err)
	rig.Must(t, file.Close())
	return file.Name()
}

func thisMonth() string { return time.Now().UTC().Format("2006-01") }

// squeeze undoes the alignment of columns.
func squeeze(text string) string { return strings.Join(strings.Fields(text), " ") }

// charge makes a request that succeeds, and returns its id.
func charge(t *testing.T, n *rig.Node, key string, pages int) string {
	t.Helper()
	answer := n.Post(key, fmt.Sprint("/extract?pages=", pages))
	rig.Equal(t, "the status of a success", answer.Status, http.StatusOK)
	return answer.Header.Get("X-Request-ID")
}

func statement(t *testing.T, n *rig.Node, args ...string) [][]string {
	t.Helper()
	rows, err := csv.NewReader(strings.NewReader(n.Run(append([]string{"statement", "--month", thisMonth()}, args...)...))).ReadAll()
	rig.Must(t, err)
	return rows
}

type account struct {
	ID, Plan, Problem string
	Suspended         bool
	Overrides         []string
	Used, Granted     int64
	Limit             int64 `json:"effective_limit"`
}

type key struct {
	ID, State, Name, Key string
	Expires              time.Time
}

type receipt struct {
	Request         string `json:"request_id"`
	Outcome, Reason string
	Scans           int64
}

type status struct {
	Ready, Maintenance bool
	Problem            string
	Appends            int
	Accounts, Holds    int
}
