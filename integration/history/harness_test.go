// Package history tests that usage events are dropped only on purpose, and that any other loss is loud.
package history

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m, 8) }

// site has an embedded store, with further lines of the global block.
func site(t *testing.T, lines string) rig.Config {
	return rig.Config{App: "plan open\n" + lines, Handler: "jobs /edits", Backend: rig.NewBackend(t).Address}
}

func thisMonth() string { return time.Now().UTC().Format("2006-01") }

// charge makes successes, waits until their events are published, and returns their ids.
func charge(t *testing.T, n *rig.Node, key string, count int) (ids []string) {
	t.Helper()
	for range count {
		answer := n.Post(key, "/extract")
		rig.Equal(t, "a success", answer.Status, http.StatusOK)
		ids = append(ids, answer.Header.Get("X-Request-ID"))
	}
	awaitPublished(t, n)
	return ids
}

func awaitPublished(t testing.TB, n *rig.Node) {
	t.Helper()
	rig.Eventually(t, time.Minute, "all events are published", func() bool { return n.Metric("scanmeter_event_lag_seconds") == 0 })
}

func receipt(n *rig.Node, key, id string) int { return n.Get(key, "/v1/receipts/"+id).Status }

func awaitStatus(t *testing.T, n *rig.Node, text string) {
	t.Helper()
	rig.Eventually(t, time.Minute, "the status says "+text, func() bool { return strings.Contains(n.Run("status"), text) })
}

func awaitNoStatus(t *testing.T, n *rig.Node, text string) {
	t.Helper()
	rig.Eventually(t, time.Minute, "the status stops saying "+text, func() bool { return !strings.Contains(n.Run("status"), text) })
}

// wantDetail checks the number of an account's rows in the detailed statement.
func wantDetail(t *testing.T, n *rig.Node, account string, rows int) {
	t.Helper()
	detail := n.Run("statement", "--month", thisMonth(), "--detail", "--account", account)
	rig.Equal(t, "rows of detail", strings.Count(detail, "\n")-1, rows)
}
