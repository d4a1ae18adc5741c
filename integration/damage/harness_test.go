package damage

import (
	"bytes"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

const patience = time.Minute

var binary = flag.String("caddy", "", "the binary to test, in place of cmd/caddy")

func TestMain(m *testing.M) { rig.Main(m, 16) }

func site(backend string) rig.Config {
	return rig.Config{App: "plan open\nplan single {\nconcurrency 1\nqueue 5\n}", Handler: "jobs /edits", Backend: backend, Binary: *binary}
}

func start(t *testing.T) *rig.Node { return rig.Start(t, site(rig.NewBackend(t).Address)) }

// importedKey is the key that importAccounts gives an account.
func importedKey(i int) string { return fmt.Sprint("an-imported-key-", i) }

// importedAccount is a long id, so that few accounts fill a file of the store.
func importedAccount(i int) string { return fmt.Sprintf("%0250d", i) }

func importAccounts(t *testing.T, n *rig.Node, count int) {
	rows := []byte("account,plan,key\n")
	for i := range count {
		rows = fmt.Appendf(rows, "%s,open,%s\n", importedAccount(i), importedKey(i))
	}
	file := filepath.Join(n.Dir, "accounts.csv")
	rig.Must(t, os.WriteFile(file, rows, 0o600))
	n.Run("import", file)
}

func backUp(n *rig.Node, name string, flags ...string) (file, output string) {
	file = filepath.Join(n.Dir, name)
	return file, n.Run(append([]string{"backup", file}, flags...)...)
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	rig.Must(t, err)
	return data
}

// lastOffset is where a file last holds the text.
func lastOffset(t *testing.T, path, text string) int64 {
	t.Helper()
	offset := bytes.LastIndex(readFile(t, path), []byte(text))
	if offset < 0 {
		t.Fatalf("%s does not hold %q", path, text)
	}
	return int64(offset)
}

// flipAt flips a bit where a stream's newest file last holds the text.
func flipAt(t *testing.T, stream rig.Stream, store, text string) {
	t.Helper()
	block := stream.LastBlock(t, store)
	rig.FlipBit(t, block, lastOffset(t, block, text))
}

// refused runs a command that must fail, and name the causes.
func refused(t *testing.T, n *rig.Node, args []string, causes ...string) {
	t.Helper()
	rig.Contains(t, "the error", n.Refused(t, args...), causes...)
}

// backupFails expects a backup over an earlier file to fail, and to leave that file.
func backupFails(t *testing.T, n *rig.Node, earlier string, causes ...string) {
	t.Helper()
	before := readFile(t, earlier)
	refused(t, n, []string{"backup", earlier}, append(causes, "--partial")...)
	rig.Equal(t, "the earlier backup is unchanged", bytes.Equal(readFile(t, earlier), before), true)
}

func warnings(n *rig.Node) string {
	return strings.Join(rig.RunJSON[struct{ Warnings []string }](n, "status").Warnings, "\n")
}

// awaitReport waits until the status and the log say what, and expects them to name the remedy.
func awaitReport(t *testing.T, n *rig.Node, what, remedy string) {
	t.Helper()
	rig.Slowly(t, patience/2, "the status says "+what, func() bool { return strings.Contains(warnings(n), what) })
	rig.Contains(t, "the warnings", warnings(n), remedy)
	rig.Contains(t, "the log", n.Log(), what, remedy)
	refused(t, n, []string{"status", "--check"})
}

func awaitNoReport(t *testing.T, n *rig.Node, what string) {
	t.Helper()
	rig.Slowly(t, patience, "the status stops saying "+what, func() bool { return !strings.Contains(warnings(n), what) })
}

func wantStatus(t *testing.T, what string, answer *rig.Response, want int) {
	t.Helper()
	if answer.Status != want {
		t.Errorf("%s got %d, want %d: %.200s", what, answer.Status, want, answer.Body)
	}
}

func wantServed(t *testing.T, n *rig.Node, key string) {
	t.Helper()
	wantStatus(t, "a good key", n.Post(key, "/extract"), http.StatusOK)
}

// ends are the two ways for a process to end. NATS checks its files as it starts after a crash,
// and drops what is damaged. After a stop it trusts them, and fails when it reads the damage.
var ends = map[string]func(*rig.Process){
	"killed":  (*rig.Process).Kill,
	"stopped": func(p *rig.Process) { p.Stop() },
}
