package release

import (
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestTheManualHasARowForEveryPreset(t *testing.T) {
	t.Parallel()
	listing, err := rig.NewNode(t, rig.Config{}).Caddy("scanmeter", "preset")
	rig.Must(t, err)
	_, rows, _ := strings.Cut(listing, "\n") // the first line is a heading
	rig.Contains(t, "the listing", rows, "docling")
	for row := range strings.Lines(rows) {
		rig.Contains(t, "docs/rules.md", read(t, "docs/rules.md"), "\n| `"+strings.Fields(row)[0]+"` | ")
	}
}
