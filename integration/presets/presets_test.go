package presets

import (
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// exchanges lists what each preset must do, by the preset's name.
var exchanges = map[string][]exchange{
	"docling":          docling(),
	"marker":           marker(),
	"mineru":           mineru(),
	"mistral":          mistral(),
	"ocr-space":        ocrSpace(),
	"paddlehub":        paddleHub(),
	"paddlex":          paddleX(),
	"tesseract-server": tesseractServer(),
	"tika":             tika(),
	"umi-ocr":          umiOCR(),
	"unstructured":     unstructured(),
}

// presetCommand runs "caddy scanmeter preset", which needs no node.
func presetCommand(t *testing.T, args ...string) string {
	t.Helper()
	output, err := exec.Command(rig.Caddy(t), append([]string{"scanmeter", "preset"}, args...)...).Output()
	rig.Must(t, err)
	return string(output)
}

func TestEveryPresetHasExchanges(t *testing.T) {
	var listed []string
	_, rows, _ := strings.Cut(presetCommand(t), "\n") // the first line is a heading
	for row := range strings.Lines(rows) {
		listed = append(listed, strings.Fields(row)[0])
	}
	if tested := slices.Sorted(maps.Keys(exchanges)); !slices.Equal(listed, tested) {
		t.Errorf("the binary lists %v, but the tests cover %v", listed, tested)
	}
}

// Each preset is used in three ways: by name, by name under a prefix, and as the
// text that the command prints. All three must behave alike.
func TestPresets(t *testing.T) {
	handlers := map[string]string{}
	for name := range exchanges {
		handlers[name] = "preset " + name
		handlers["prefixed-"+name] = "preset " + name + " /under"
		handlers["pasted-"+name] = presetCommand(t, name)
	}
	s := startSite(t, handlers)

	for _, name := range slices.Sorted(maps.Keys(exchanges)) {
		for _, use := range []struct{ handler, prefix string }{
			{name, ""},
			{"prefixed-" + name, "/under"},
			{"pasted-" + name, ""},
		} {
			t.Run(use.handler, func(t *testing.T) {
				for _, e := range exchanges[name] {
					s.run(t, use.handler, use.prefix, e)
				}
			})
		}
	}
}

func TestAnOperatorsLinesChangeAPreset(t *testing.T) {
	s := startSite(t, map[string]string{
		"flat-price": "preset tika\ncost 1",
		"pipeline":   "preset paddlex\nmeter POST /object-detection {\ncost 2\n}",
		"model-list": "preset mistral\nfree GET /v1/models",
	})
	threePages := `{"tk:content":TEXT,"pdf:chars-per-page":["9","9","9"]}`
	for handler, list := range map[string][]exchange{
		"flat-price": {
			{name: "the main rule", route: "PUT /rmeta", answer: jsonOf("[" + threePages + "]"), want: charged(1)},
			{name: "a route's own rule", route: "PUT /tika/json", answer: jsonOf(threePages), want: charged(1)},
			{name: "the rest stays closed", route: "POST /pipes", want: unlisted},
		},
		"pipeline": {
			{name: "the added route", route: "POST /object-detection", answer: jsonOf(`{"errorCode":0,"result":{"detectedObjects":[]}}`), want: charged(2)},
			{name: "the preset's route", route: "POST /ocr", answer: jsonOf(`{"errorCode":0,"result":{"ocrResults":[{},{},{}]}}`), want: charged(3)},
		},
		"model-list": slices.Concat(freeRoutes("GET /v1/models"), unlistedRoutes("GET /v1/files")),
	} {
		for _, e := range list {
			s.run(t, handler, "", e)
		}
	}
}
