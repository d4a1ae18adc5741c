package verdict

import (
	"os"
	"strings"
	"testing"
)

func TestSpecOverridesItsPreset(t *testing.T) {
	const body = `{"status":"001","results":[[],[]]}`
	check(t, Spec{Preset: "paddlehub", Success: `json("status") == "001"`}, charged(2), body)
	check(t, Spec{Preset: "paddlehub", Success: `json("status") == "001"`, Cost: "5"}, charged(5), body)
	check(t, Spec{Preset: "paddlehub", Cost: "5"}, free, body)
}

func TestDocsListEveryPreset(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/rules.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, preset := range Presets() {
		if !strings.Contains(string(page), "\n| `"+string(preset)+"` |") {
			t.Errorf("docs/rules.md has no row for %s", preset)
		}
	}
}
