package cluster

import (
	"net/http"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// fillDisk makes requests until the store's writes fail, and returns how many were delivered.
// A limit on the size of its files fails them as a full disk does, and needs no privilege.
func fillDisk(t *testing.T, store *rig.Process, n *rig.Node) (delivered int64) {
	t.Helper()
	rig.Must(t, unix.Prlimit(store.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 32 << 10, Max: 32 << 10}, nil))
	answer := acme.post(n, "/extract")
	for ; answer.Status == http.StatusOK && delivered < 1000; answer = acme.post(n, "/extract") {
		delivered++
	}
	rig.Equal(t, "the first refusal", answer.Code(), "service_unavailable")
	wantUnavailable(t, n, atOnce)
	return delivered
}

func TestAnEmbeddedStoreThatCannotWriteRefusesFreeAndRecoversAtARestart(t *testing.T) {
	t.Parallel()
	n := rig.Start(t, config("", rig.NewBackend(t)))
	delivered := fillDisk(t, n.Process, n)
	awaitStatus(t, n, "it says why, and what to do", func(s status) bool {
		return strings.Contains(s.Problem, "file too large") && strings.Contains(strings.Join(s.Warnings, ""), "make room")
	})
	n.Kill()
	n.Start()
	awaitQuiet(t, n)
	rig.Equal(t, "standing", acme.standing(t, n), standing{used: delivered})
	n.Run("audit")
}

func TestAServerThatCannotWriteCostsNothingAndIsUsedAgainAfterItsRestart(t *testing.T) {
	t.Parallel()
	nats := startNATS(t, 1, "")
	n := rig.Start(t, config(nats.Store(), rig.NewBackend(t)))
	delivered := fillDisk(t, nats.Servers[0].Process, n)
	nats.Servers[0].Stop()
	nats.Start()
	awaitQuiet(t, n)
	rig.Equal(t, "standing", acme.standing(t, n), standing{used: delivered})
	n.Run("audit")
}
