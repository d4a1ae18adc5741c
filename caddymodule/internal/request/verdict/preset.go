package verdict

import (
	"fmt"
	"maps"
	"slices"
)

// Preset names the rule for a known backend. The empty Preset is none.
type Preset string

// presets read members by name or position and never search text, which the
// caller controls. They count with #, which is null for anything but an array,
// where size() would charge for a string by its length.
var presets = map[Preset]Spec{
	"docling": {Success: `json("status") in ["success", "partial_success"]`},
	"marker": {
		Success: `json("success") == true`,
		Cost:    `json("metadata.page_stats.#")`,
	},
	"mineru": {
		Success: `json("results") != null`,
		Cost:    `type(json("results")) == map ? dyn(size(json("results"))) : null`,
	},
	"mistral": {
		Success: `json("usage_info.pages_processed") != null`,
		Cost:    `json("usage_info.pages_processed")`,
	},
	// The query selects one small member of each page, so gjson copies no text.
	"ocr-space": {
		Success: `json("OCRExitCode") in [1, 2]`,
		Cost:    `json("ParsedResults.#(FileParseExitCode==1)#.FileParseExitCode|#")`,
	},
	"paddlehub": {
		Success: `json("status") == "000"`,
		Cost:    `json("results.#")`,
	},
	// The health check says errorCode 0 too, but has no result.
	"paddlex": {
		Success: `json("errorCode") == 0 && json("result") != null`,
		Cost:    `json("result.ocrResults.#")`,
	},
	"tesseract-server": {Success: `json("data.exit.code") == 0`},
	// A document can state its own page count, so a count of 0 buys nothing.
	"tika": {
		Success: `(json("0.X-TIKA:content") != null || json("0.tk:content") != null)` +
			` && json("0.X-TIKA:EXCEPTION:container_exception") == null` +
			` && json("0.tk:exception:container-exception") == null`,
		Cost: `json("0.xmpTPg:NPages") == null || int(json("0.xmpTPg:NPages")) == 0 ? 1 : json("0.xmpTPg:NPages")`,
	},
	"umi-ocr":      {Success: `json("code") == 100`},
	"unstructured": {Success: `type(json("@this")) == list && size(json("@this")) > 0`},
}

// Presets returns the names of all presets, sorted.
func Presets() []Preset { return slices.Sorted(maps.Keys(presets)) }

// Spec returns the expressions that the preset stands for. An empty Cost is 1.
func (p Preset) Spec() (Spec, error) {
	spec, ok := presets[p]
	if !ok && p != "" {
		return Spec{}, fmt.Errorf("unknown preset %q: the presets are %v", p, Presets())
	}
	return spec, nil
}
