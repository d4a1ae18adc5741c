package cluster

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestMemoryFollowsUseAndNotLimitsOrUnknownKeys(t *testing.T) { floodWithUnknownKeys(t, 5000) }

// floodWithUnknownKeys runs alone, since it would disturb the tests that measure how long an answer takes.
func floodWithUnknownKeys(t *testing.T, unknownKeys int) {
	const accounts = 1000
	settings := config(startNATS(t, 1, "").Store(), rig.NewBackend(t), "plan vast {\nrate 1000000\n}")
	settings.Handler = ""
	n := rig.Start(t, settings)
	table, keys := []byte("account,plan,key\n"), make([]string, accounts)
	for i := range keys {
		keys[i] = rand.Text()
		table = fmt.Appendf(table, "account-%d,vast,%s\n", i, keys[i])
	}
	n.Run("import", writeFile(t, table))
	before := footprintOf(n)

	rig.Parallel(accounts, 16, func(i int) { rig.Equal(t, "status", n.Post(keys[i], "/extract").Status, http.StatusOK) })
	awaitQuiet(t, n)
	applied := statusOf(n).Applied
	rig.Parallel(unknownKeys, 16, func(int) { rig.Equal(t, "status", n.Post(rand.Text(), "/extract").Status, http.StatusUnauthorized) })

	after := footprintOf(n)
	t.Logf("before %+v, after %+v", before, after)
	// A slot for each request that the limit allows would take 8 GB.
	if before.heapMiB == 0 || after.heapMiB > before.heapMiB+16 {
		t.Errorf("the heap grew from %d MiB to %d", before.heapMiB, after.heapMiB)
	}
	// The node's own upkeep, such as its record of the usage stream, may write meanwhile.
	const upkeep = 3
	if written := statusOf(n).Applied - applied; written > upkeep {
		t.Errorf("%d log entries were written during %d unknown keys", written, unknownKeys)
	}
}
