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

func TestStatusWarnsOfABackendThatFailsEveryCall(t *testing.T) {
	n := start(t)
	key := n.Account("acme", "open")
	n.Run("status", "--check")

	for range 6 {
		n.Post(key, "/extract?status=500")
	}
	const warning = "the backend has failed its last 6 calls, the latest with status 500"
	rig.Contains(t, "the text", n.Run("status"), warning)
	status := gjson.Parse(n.Run("status", "--json"))
	rig.Contains(t, "the JSON", status.Get("warnings").Raw, warning)
	rig.Equal(t, "ready", status.Get("ready").Bool(), true)
	_, err := n.Try("status", "--check")
	rig.Contains(t, "--check", fmt.Sprint(err), warning)

	rig.Equal(t, "a good call", n.Post(key, "/extract").Status, 200)
	n.Run("status", "--check")
}
