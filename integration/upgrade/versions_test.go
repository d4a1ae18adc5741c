package upgrade

import (
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestStoresOfVersionTwoOpenWhole(t *testing.T) { wantStoresWhole(t, "version2") }

func TestStoresOfVersionThreeOpenWhole(t *testing.T) { wantStoresWhole(t, "version3") }

func TestStoresOfVersionFourOpenWhole(t *testing.T) {
	wantStoresWhole(t, "version4")
	for _, name := range []string{"killed", "backup", "external"} {
		rig.Equal(t, "the sales in "+name, len(readSample(t, "version4/"+name).Sales), 2)
	}
}

// Each store's node was killed while one job and one request ran, and two jobs were queued.
func wantStoresWhole(t *testing.T, folder string) {
	t.Parallel()
	if *oldBinary != "" {
		writeKilled(t, folder)
		writeExternal(t, folder+"/external")
	}
	backend := newBackend(t, atOnce).Address
	t.Run("embedded", func(t *testing.T) {
		n := rig.NewNode(t, site("", backend))
		unpack(t, folder+"/killed", n.DataDir())
		n.Start()
		wantWhole(t, n, folder+"/killed")
	})
	t.Run("backup", func(t *testing.T) {
		restoreBackup(t, rig.Start(t, site("", backend)), folder)
	})
	// The killed node keeps its job, and the ledger's version, until its lease has run out.
	t.Run("external", func(t *testing.T) {
		wantWhole(t, rig.Start(t, site(external(t, folder+"/external").Store(), backend)), folder+"/external")
	})
}
