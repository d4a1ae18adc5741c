package node_test

import (
	"context"
	"slices"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore"
)

func TestAnEmbeddedNodeStopsOnASnapshotAndStartsFromIt(t *testing.T) {
	const charges = 400 // far too few for a snapshot to fall due
	config := natsstore.Config{DataDir: t.TempDir()}
	n := openReady(t, config)
	for range charges {
		chargeOnce(t, n.Ledger, "acme")
	}
	applied := n.Ledger.Status().Applied
	n.Close()

	n = openReady(t, config)
	defer n.Close()
	snapshots, err := n.Store.Log().Snapshots(context.Background())
	must(t, err)
	if len(snapshots) == 0 || slices.Max(snapshots) < applied {
		t.Errorf("the snapshots are %v, and the node had applied entry %d", snapshots, applied)
	}
	if books, _ := n.Ledger.Books("acme"); books[0].Used != charges {
		t.Errorf("used is %d, want %d", books[0].Used, charges)
	}
}
