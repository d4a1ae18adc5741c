package ops

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestStatusShowsTheLedgersVersion(t *testing.T) {
	n := start(t)
	status := gjson.Parse(n.Run("status", "--json"))
	version := status.Get("ledger_version").Int()
	if version < 2 {
		t.Errorf("the ledger's version is %d", version)
	}
	rig.Equal(t, "the version on offer", status.Get("offered_version").Int(), version)
	rig.Equal(t, "nodes that are behind", status.Get("behind").Raw, "[]")
	rig.Contains(t, "the text", strings.Join(strings.Fields(n.Run("status")), " "), fmt.Sprint("ledger version ", version))
}
