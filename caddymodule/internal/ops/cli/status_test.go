package cli

import (
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/health"
)

func TestStatusNamesTheNodeThatAnUpgradeWaitsFor(t *testing.T) {
	status := health.Status{Ready: true, Version: 2, Offered: 3, Behind: []health.NodeBehind{{Node: "web-2 (pid 12)", Reads: 2}}, Holds: 1, HeldScans: 1}
	var out strings.Builder
	if err := show(&session{out: &out}, status, printStatus); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"version 3 waits for node web-2 (pid 12), which reads up to version 2\n", "1, of 1 scan;"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("%q is not in:\n%s", want, &out)
		}
	}
}
