//go:build e2e

package ops

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// shell runs lines as a user would paste them. They need curl.
func shell(t *testing.T, n *rig.Node, lines string) string {
	t.Helper()
	command := exec.Command("sh", "-ec", lines)
	command.Dir = n.Dir
	command.Env = append(n.Command().Env, "PATH="+filepath.Dir(n.Config.Binary)+":"+os.Getenv("PATH"), "no_proxy=*")
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s\n%v: %s", lines, err, output)
	}
	return string(output)
}

func TestE2ETheCurlLinesOfTryWorkAsPrinted(t *testing.T) {
	t.Parallel()
	running := startTry(t, "all that it stored.\n")
	rig.Contains(t, "the tour", running.Log(), "stand-in", "/dashboard")
	lines := regexp.MustCompile(`(?m)^curl .*`).FindAllString(running.Log(), -1)
	want := []string{`"success":true`, `"success":false`, `"outcome":"free"`, `"used":1`}
	if len(lines) != len(want) {
		t.Fatalf("the curl lines are %q", lines)
	}
	n := rig.NewNode(t, site(t))
	for i, line := range lines {
		rig.Contains(t, line, shell(t, n, line), want[i])
	}
	running.end(t, syscall.SIGTERM)
}

// TestE2EThePageOnAdoptingWorksAsWritten saves each file of the page's steps, runs each command, and looks
// for each line of output that they show. Only the ports and the month are changed.
func TestE2EThePageOnAdoptingWorksAsWritten(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(filepath.Join(rig.Root(), "docs", "adopting.md"))
	rig.Must(t, err)
	backend := rig.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		upload, _ := io.ReadAll(r.Body)
		if strings.Contains(string(upload), "PNG") {
			fmt.Fprint(w, `{"status": "done", "pages": [{"text": "one"}, {"text": "two"}]}`)
		} else {
			fmt.Fprint(w, `{"status": "error"}`)
		}
	}))
	n := rig.NewNode(t, site(t))
	rig.Must(t, os.WriteFile(filepath.Join(n.Dir, "scan.png"), []byte("\x89PNG"), 0o600))
	_, port, _ := strings.Cut(n.Address, ":")
	text := strings.NewReplacer(
		"localhost:9000", backend, "localhost:8080", n.Address, ":8080 {", ":"+port+" {\nbind 127.0.0.1", "2027-01", thisMonth(),
	).Replace(regexp.MustCompile(`(?s)\n### 1\. .*?\n## `).FindString(string(page)))

	var output string
	commands := 0
	for _, block := range regexp.MustCompile("(?s)```(\\w+)\n(.*?)```").FindAllStringSubmatch(text, -1) {
		switch language, content := block[1], block[2]; {
		case language == "caddyfile":
			if !strings.Contains(content, "admin unix/admin.sock") {
				t.Fatalf("a Caddyfile leaves the admin API on its default port:\n%s", content)
			}
			rig.Must(t, os.WriteFile(n.Caddyfile(), []byte(content), 0o600))
		case language == "csv":
			rig.Must(t, os.WriteFile(filepath.Join(n.Dir, "customers.csv"), []byte(content), 0o600))
		case content == "caddy run\n":
			n.Start()
		case language == "sh":
			output = squeeze(shell(t, n, content))
			commands++
		case language == "text":
			for line := range strings.Lines(content) {
				rig.Contains(t, "the output", strings.ToLower(output), strings.ToLower(squeeze(line)))
			}
		default:
			t.Fatalf("a block of %s would go untested", language)
		}
	}
	if commands < 5 || !n.Alive() {
		t.Errorf("only %d blocks of commands ran", commands)
	}
}
