package history

import (
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

const feedToken = "a-token-that-reads-0123456789abcdef"

// fieldOf returns a member of each line of JSON that has it.
func fieldOf(lines, path string) (values []string) {
	for line := range strings.Lines(lines) {
		if value := gjson.Get(line, path); value.Exists() {
			values = append(values, value.String())
		}
	}
	return values
}

func requestsIn(lines string) []string { return fieldOf(lines, "event.data.request_id") }

func wantRequests(t *testing.T, what, lines string, ids []string) {
	t.Helper()
	rig.Equal(t, what, strings.Join(requestsIn(lines), " "), strings.Join(ids, " "))
}

// resumeIn returns the cursor that an error ends with.
func resumeIn(failure string) string {
	words := strings.Fields(failure)
	return words[len(words)-1]
}

// withAPI adds scanmeter_api to a site.
func withAPI(config rig.Config, token string) rig.Config {
	config.Site = "scanmeter_api {\ntoken reports read " + token + "\n}\nscanmeter\nreverse_proxy " + config.Backend
	config.Env = []string{"SCANMETER_TOKEN=" + feedToken}
	return config
}

func TestACursorGoesOnInARestoredStoreOrSaysWhyNot(t *testing.T) {
	t.Parallel()
	config := withAPI(site(t, ""), feedToken)
	n, restored := rig.Start(t, config), rig.Start(t, config)
	rig.Equal(t, "the events of a new store", n.Run("events"), "")
	keys := []string{n.Account("acme", "open"), n.Account("bolt", "open")}
	var ids []string
	for i := range 4 {
		ids = append(ids, n.Post(keys[i%2], "/extract").Header.Get("X-Request-ID"))
	}
	lines := n.Run("events") // which waits until they are published
	wantRequests(t, "all events", lines, ids)
	cursors := fieldOf(lines, "cursor")
	first, last := cursors[len(cursors)-4], cursors[len(cursors)-1]
	wantRequests(t, "those after the first", n.Run("events", "--after", first), ids[1:])
	route := func(n *rig.Node, body string) *rig.Response {
		return n.Do(rig.Request{Key: feedToken, Path: "/scanmeter/events", Body: []byte(body)})
	}
	rig.Equal(t, "the route's answer", string(route(n, "").Body), lines)
	rig.Equal(t, "its answer to a bad cursor", route(n, `{"after": "7"}`).Status, http.StatusBadRequest)
	rig.Contains(t, "an empty cursor", n.Refused(t, "events", "--after", ""), "is not a cursor")
	rig.Contains(t, "another store", restored.Refused(t, "events", "--follow", "--after", first), "of another store")

	file := filepath.Join(n.Dir, "backup.tgz")
	n.Run("backup", file)
	charge(t, n, keys[0], 1)
	beyond := fieldOf(n.Run("events", "--after", last), "cursor")[0]
	restored.Run("restore", file)
	since := charge(t, restored, keys[1], 2)
	wantRequests(t, "from within the backup", restored.Run("events", "--after", first), slices.Concat(ids[1:], since))
	failure := restored.Refused(t, "events", "--after", beyond)
	rig.Contains(t, "from after the backup", failure, "restored from a backup")
	wantRequests(t, "from its end", restored.Run("events", "--after", resumeIn(failure)), since)
	answer := route(restored, `{"after": "`+beyond+`"}`)
	rig.Equal(t, "the route's status", answer.Status, http.StatusConflict)
	rig.Equal(t, "its cursor", answer.JSON("resume").String(), resumeIn(failure))

	// A loss ends the lines where it begins.
	lost := charge(t, restored, keys[0], 1)[0]
	rest := charge(t, restored, keys[0], 1)
	restored.Stop()
	damage(t, restored, lost)
	restored.Start()
	lines, err := restored.Try("events", "--follow", "--after", last)
	wantRequests(t, "the events before a loss", lines, since)
	if err == nil {
		t.Fatal("a loss is no error")
	}
	rig.Contains(t, "the loss", err.Error(), lossWarning)
	wantRequests(t, "the events after it", restored.Run("events", "--after", resumeIn(err.Error())), rest)
	cursors = fieldOf(lines, "cursor")
	rig.Equal(t, "the route's status at a loss", route(restored, `{"after": "`+cursors[len(cursors)-1]+`"}`).Status, http.StatusGone)
}

func TestFollowingGoesOnThroughAReloadARestartAndACrash(t *testing.T) {
	t.Parallel()
	n := rig.Start(t, withAPI(site(t, ""), feedToken))
	key := n.Account("acme", "open")
	follow := func(name string, flags ...string) *rig.Process {
		p := rig.NewProcess(t, filepath.Join(n.Dir, name+".log"), func() *exec.Cmd {
			return n.Command(append([]string{"scanmeter", "events", "--follow"}, flags...)...)
		})
		p.Launch()
		return p
	}
	local, remote := follow("local", "--address", n.Admin()), follow("remote", "--url", n.URL)
	var ids []string
	for _, step := range []func(){
		func() {},
		func() { rig.Must(t, n.Reload(n.Config)) },
		func() {
			rig.Equal(t, "the exit code of a node with followers", n.Stop(), 0)
			n.Start()
		},
		func() {
			n.Kill()
			n.Start()
		},
	} {
		step()
		ids = append(ids, charge(t, n, key, 2)...)
		for _, follower := range []*rig.Process{local, remote} {
			rig.Eventually(t, time.Minute, "a follower has the last event", func() bool { return strings.Contains(follower.Log(), ids[len(ids)-1]) })
			wantRequests(t, "the events that it has had", follower.Log(), ids)
		}
	}
	rig.Contains(t, "what a follower says", local.Log(), "reloading or stopping", "following again")
	rig.Equal(t, "Caddy has waited for a follower in vain", strings.Contains(n.Log(), "shutting down admin server"), false)

	rig.Must(t, n.Reload(withAPI(n.Config, feedToken+"-new")))
	rig.Equal(t, "the exit code once its token is removed", remote.Wait(), 1)
	local.Signal(syscall.SIGINT)
	rig.Equal(t, "the exit code at an interrupt", local.Wait(), 0)
}
