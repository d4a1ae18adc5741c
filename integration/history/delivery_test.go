package history

import (
	"bytes"
	"fmt"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestABrokenDeliveryIsOnItsReceiptUntilAReplayMendsIt(t *testing.T) {
	t.Parallel()
	// The answer is more than the sockets between the node and its client hold.
	text := fmt.Appendf(nil, `{"success": true, "text": "%s"}`, bytes.Repeat([]byte("a"), 20<<20))
	backend := rig.NewBackend(t)
	backend.HandleFunc("/large", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(text) })
	config := rig.Config{App: "plan open", Backend: backend.Address}
	n := rig.Start(t, config)
	key := n.Account("acme", "open")
	whole := charge(t, n, key, 1)[0]

	header := http.Header{"Authorization": {"Bearer " + key}, "Idempotency-Key": {"order-7"}, "X-Request-Id": {"first try"}}
	id := n.Abandon(rig.Request{Path: "/large", Header: header}).Get("X-Request-ID")
	delivery := func(n *rig.Node, id string) string {
		return n.Get(key, "/v1/receipts/"+id).JSON("data.[outcome,delivered]").Raw
	}
	rig.Eventually(t, time.Minute, "the receipt shows the break", func() bool { return delivery(n, id) == `["charged",false]` })
	awaitPublished(t, n)
	sent := n.Get(key, "/v1/receipts/first%20try").JSON("data.bytes_sent")
	if !sent.Exists() || sent.Int() >= int64(len(text)) {
		t.Errorf("%q of %d bytes were sent", sent.Raw, len(text))
	}
	rig.Contains(t, "the command", n.Run("receipt", id), "delivered", "false", "bytes sent", sent.Raw)
	rig.Equal(t, "a whole delivery", delivery(n, whole), `["charged"]`)

	header.Set("X-Request-Id", "second try")
	rig.Equal(t, "the replay's length", len(n.Do(rig.Request{Path: "/large", Header: header}).Body), len(text))
	rig.Eventually(t, time.Minute, "the receipt shows the replay", func() bool { return delivery(n, "first%20try") == `["charged",true]` })
	wantDetail(t, n, "acme", 2)
	rig.Contains(t, "the audit", n.Run("audit"), "agrees")

	backup := filepath.Join(rig.Dir(t), "backup.tgz")
	n.Run("backup", backup)
	restored := rig.Start(t, config)
	restored.Run("restore", backup)
	rig.Equal(t, "after a restore", delivery(restored, id), `["charged",true]`)
}
