package damage

import (
	"net/http"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// NATS's checksum does not cover the length of a message's subject, so NATS serves such a message as sound.
func TestALogEntryWithADamagedSubjectLengthStopsTheNodeAndLosesNoChargeInSilence(t *testing.T) {
	t.Parallel()
	n := start(t)
	good := n.Account("acme", "open")
	wantServed(t, n, good)
	block := rig.LogStream.LastBlock(t, n.DataDir())
	nextEntry := int64(len(readFile(t, block)))
	for range 3 {
		wantServed(t, n, good)
	}
	n.Kill()
	const subjectLengthAt = 20 // after the record's length, sequence and time
	rig.FlipBit(t, block, nextEntry+subjectLengthAt)

	n.Launch()
	n.AwaitLoaded()
	wantStatus(t, "a good key", n.Get(good, "/v1/quota"), http.StatusServiceUnavailable)
	rig.Contains(t, "the problem", rig.RunJSON[struct{ Problem string }](n, "status").Problem, "the log is lost", "is damaged", "restore a backup")
	rig.Eventually(t, patience, "the log has the alarm", func() bool { return strings.Contains(n.Log(), "refusing to serve") })
}
