package history

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

const lossWarning = "cannot all be read"

// damage flips a bit in the stored event of a request.
func damage(t *testing.T, n *rig.Node, id string) {
	t.Helper()
	block := rig.UsageStream.LastBlock(t, n.DataDir())
	content, err := os.ReadFile(block)
	rig.Must(t, err)
	at := bytes.Index(content, []byte(id))
	if at < 0 {
		t.Fatalf("%s is not in %s", id, block)
	}
	rig.FlipBit(t, block, int64(at))
}

// damageHeader flips a bit in the length of the first message's headers, which NATS stores just before them.
func damageHeader(t *testing.T, n *rig.Node) {
	t.Helper()
	block := rig.UsageStream.LastBlock(t, n.DataDir())
	content, err := os.ReadFile(block)
	rig.Must(t, err)
	rig.FlipBit(t, block, int64(bytes.Index(content, []byte("NATS/1.0"))-4))
}

func TestLostEventsAreAnErrorUntilAndAfterTheLossIsAccepted(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		lost   int // which of three messages
		crash  bool
		header bool // the bit is in the length of the headers, which NATS's checksum leaves out
	}{
		"the first message, after a crash": {lost: 0, crash: true},
		"the last message, after a crash":  {lost: 2, crash: true},
		"the middle message, after a stop": {lost: 1},
		"the last message, after a stop":   {lost: 2},
		"the first header, after a crash":  {lost: 0, crash: true, header: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := rig.Start(t, site(t, ""))
			key := n.Account("acme", "open")
			var ids []string
			for range 3 {
				ids = append(ids, charge(t, n, key, 1)...)
			}
			file := filepath.Join(n.Dir, "backup.tgz")
			n.Run("backup", file)
			good, err := os.ReadFile(file)
			rig.Must(t, err)
			if c.crash {
				n.Kill()
			} else {
				n.Stop()
			}
			lost := ids[c.lost]
			if c.header {
				damageHeader(t, n)
			} else {
				damage(t, n, lost)
			}
			n.Start()

			awaitStatus(t, n, lossWarning)
			rig.Contains(t, "the log", n.Log(), lossWarning, "accept-loss")
			n.Refused(t, "status", "--check")
			rig.Equal(t, "the lost receipt", receipt(n, key, lost), http.StatusServiceUnavailable)
			rig.Contains(t, "a refund", n.Refused(t, "refund", lost, "--reason", "asked"), lossWarning)
			rig.Contains(t, "the audit", n.Refused(t, "audit"), lossWarning)
			rig.Contains(t, "the detail", n.Refused(t, "statement", "--month", thisMonth(), "--detail"), lossWarning)
			rig.Contains(t, "a backup", n.Refused(t, "backup", file), lossWarning)
			left, err := os.ReadFile(file)
			rig.Must(t, err)
			rig.Equal(t, "the earlier backup is left", bytes.Equal(left, good), true)

			partial := filepath.Join(n.Dir, "partial.tgz")
			n.Run("backup", partial, "--partial")
			target := rig.Start(t, n.Config)
			target.Run("restore", partial)
			rig.Equal(t, "the lost receipt, restored", receipt(target, key, lost), http.StatusServiceUnavailable)

			rig.Contains(t, "accepting", n.Run("accept-loss"), lossWarning)
			later := charge(t, n, key, 1)[0]
			n.Stop()
			n.Start()
			rig.Equal(t, "a later receipt", receipt(n, key, later), http.StatusOK)
			rig.Equal(t, "the lost receipt, once accepted", receipt(n, key, lost), http.StatusServiceUnavailable)
			rig.Contains(t, "the audit", n.Run("audit"), "not checkable", "Accepted")
			n.Run("backup", file)
			awaitNoStatus(t, n, lossWarning)
			rig.Equal(t, "the usage", n.Used(key), 4)
		})
	}
}

func TestACrashAloneLosesNothing(t *testing.T) {
	t.Parallel()
	n := rig.Start(t, site(t, ""))
	key := n.Account("acme", "open")
	ids := charge(t, n, key, 5)
	n.Post(key, "/extract")
	n.Kill()
	n.Start()
	rig.Equal(t, "a receipt", receipt(n, key, ids[0]), http.StatusOK)
	rig.Equal(t, "an id that was never used", receipt(n, key, "order-7"), http.StatusNotFound)
	rig.Contains(t, "the audit", n.Run("audit"), "agree")
	n.Run("status", "--check")
}
