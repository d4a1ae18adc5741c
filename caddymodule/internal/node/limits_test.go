package node_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/node"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore/natstest"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// awaitProblem waits until one of the node's open problems has a text.
func awaitProblem(t *testing.T, n *node.Node, text string) {
	t.Helper()
	natstest.Eventually(t, func() error {
		if open := fmt.Sprint(n.Problems.Open()); !strings.Contains(open, text) {
			return fmt.Errorf("no problem says %q: %s", text, open)
		}
		return nil
	})
}

func awaitLimits(t *testing.T, n *node.Node, want natsstore.Limits) {
	t.Helper()
	natstest.Eventually(t, func() error {
		stored, err := n.Store.Limits(t.Context())
		if err == nil && stored != want {
			return fmt.Errorf("the store's limits are %+v, want %+v", stored, want)
		}
		return err
	})
}

func TestAUsageStreamThatIsMadeAgainGetsItsOldRetentionAndNoCapBelowTheArchive(t *testing.T) {
	t.Parallel()
	config := natsstore.Config{DataDir: t.TempDir()}
	usual := natsstore.Limits{Retention: time.Hour, EventBytes: 1 << 20}
	n := openReady(t, config)
	n.Use(&node.Settings{Limits: usual})
	awaitLimits(t, n, usual)
	const decisions = 2 * 4000 // their events take more than the cap
	crowd(32, func(done int64) bool { return done >= decisions }, func(int64) int64 { return max(1, chargeOnce(t, n.Ledger, "acme")) })
	must(t, events.AwaitPublished(t.Context(), n.Ledger, n.Ledger.LastEvent()))
	natstest.Eventually(t, func() error {
		if n.Ledger.Kept().SpacedFor != usual.Retention {
			return errors.New("the ledger has not recorded the retention")
		}
		return nil
	})
	n.Close()
	must(t, os.RemoveAll(filepath.Join(config.DataDir, "jetstream", "$G", "streams", "scanmeter_usage")))

	n = openReady(t, config)
	defer n.Close()
	archive := n.Ledger.Kept().Archive
	if archive.Last == archive.Dropped {
		t.Fatalf("the archive is empty: %+v", archive)
	}
	low := natsstore.Limits{Retention: time.Minute, EventBytes: archive.Bytes - 1}
	release := n.Use(&node.Settings{Limits: low, GivenLimits: low})
	awaitProblem(t, n, "retention is 1m0s against 1h0m0s, the size of retention is")
	awaitLimits(t, n, natsstore.Limits{Retention: usual.Retention})

	release()
	n.Use(&node.Settings{Limits: usual})
	awaitLimits(t, n, usual)
}

func TestLimitsThatNATSRefusesAreAWarningUntilTheyAreSet(t *testing.T) {
	t.Parallel()
	n := openReady(t, natsstore.Config{DataDir: t.TempDir()})
	defer n.Close()
	release := n.Use(&node.Settings{Limits: natsstore.Limits{Retention: time.Hour, EventBytes: 1 << 61}})
	awaitProblem(t, n, "the storage limits could not be checked or set: setting the size of stream scanmeter_usage")
	if serious, _ := n.Problems.Count(); serious != 0 {
		t.Errorf("%d serious problems: %v", serious, n.Problems.Open())
	}

	// As "lower-limits" does.
	smaller := natsstore.Limits{Retention: time.Hour, EventBytes: 1 << 20}
	must(t, n.Store.SetLimits(t.Context(), smaller))
	release()
	n.Use(&node.Settings{Limits: smaller})
	natstest.Eventually(t, func() error {
		if open := n.Problems.Open(); len(open) > 0 {
			return fmt.Errorf("problems: %v", open)
		}
		return nil
	})
	if wanted := n.Ledger.Kept().WantedSize; wanted != 0 {
		t.Errorf("the ledger still has the refused size, %d", wanted)
	}
}
