package verdict

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
)

// presetCases are answers in each backend's shape. TEXT marks where text that
// the caller controls goes.
var presetCases = map[Preset]map[string]result{
	"docling": {
		`{"document":{"filename":TEXT,"md_content":TEXT},"status":"success","errors":[]}`:               charged(1),
		`{"document":{"md_content":TEXT},"status":"partial_success","errors":[{"error_message":TEXT}]}`: charged(1),
		`{"document":{"md_content":null},"status":"failure","errors":[{"error_message":TEXT}]}`:         free,
		"PK\x03\x04": withheld,
	},
	"marker": {
		`{"output":TEXT,"images":{},"metadata":{"page_stats":[{"page_id":0},{"page_id":1}]},"success":true}`: charged(2),
		`{"success":false,"error":TEXT}`:                                free,
		`{"output":TEXT,"metadata":{"page_stats":TEXT},"success":true}`: withheld,
	},
	"mineru": {
		`{"backend":"pipeline","results":{"a.b":{"md_content":TEXT},TEXT:{"md_content":TEXT}}}`: charged(2),
		`{"backend":"pipeline","results":{}}`:                                                   charged(0),
		`{"error":TEXT}`:                                                                        free,
		`{"results":TEXT}`:                                                                      withheld,
	},
	"mistral": {
		`{"pages":[{"index":0,"markdown":TEXT}],"usage_info":{"pages_processed":3,"doc_size_bytes":null}}`: charged(3),
		`{"object":"error","message":TEXT}`: free,
	},
	"ocr-space": {
		`{"ParsedResults":[{"ParsedText":TEXT,"FileParseExitCode":1}],"OCRExitCode":1,"IsErroredOnProcessing":false}`: charged(1),
		`{"ParsedResults":[{"ParsedText":TEXT,"FileParseExitCode":1},{"ErrorMessage":TEXT,"FileParseExitCode":-10},` +
			`{"ParsedText":TEXT,"FileParseExitCode":1}],"OCRExitCode":2,"IsErroredOnProcessing":true}`: charged(2),
		`{"ParsedResults":[],"OCRExitCode":2}`:                                 charged(0),
		`{"OCRExitCode":3,"IsErroredOnProcessing":true,"ErrorMessage":[TEXT]}`: free,
		`{"OCRExitCode":1}`: withheld,
		`TEXT`:              free,
	},
	"paddlehub": {
		`{"msg":"","results":[[{"confidence":0.9,"text":TEXT}],[]],"status":"000"}`: charged(2),
		`{"msg":TEXT,"results":TEXT,"status":"101"}`:                                free,
		`{"msg":"","results":[[]],"status":0}`:                                      free,
		`{"msg":"","results":TEXT,"status":"000"}`:                                  withheld,
	},
	"paddlex": {
		`{"logId":"a","result":{"ocrResults":[{"prunedResult":{"rec_texts":[TEXT]}},{}]},"errorCode":0,"errorMsg":"Success"}`: charged(2),
		`{"logId":"a","errorCode":500,"errorMsg":TEXT}`:                                                                       free,
		`{"logId":"a","errorCode":0,"errorMsg":"Healthy"}`:                                                                    free,
		`{"result":{"otherResults":[TEXT]},"errorCode":0}`:                                                                    withheld,
	},
	"tesseract-server": {
		`{"data":{"stdout":TEXT,"stderr":"","exit":{"code":0,"signal":null}}}`:         charged(1),
		`{"data":{"stdout":"","stderr":TEXT,"exit":{"code":1,"signal":null}}}`:         free,
		`{"data":{"stdout":TEXT,"stderr":"","exit":{"code":null,"signal":"SIGKILL"}}}`: free,
	},
	"tika": {
		`[{"X-TIKA:content":TEXT,"xmpTPg:NPages":"12"},{"X-TIKA:EXCEPTION:container_exception":TEXT,"xmpTPg:NPages":"5"}]`: charged(12),
		`[{"tk:content":TEXT,"xmpTPg:NPages":"4"}]`:                             charged(4),
		`[{"dc:title":TEXT,"X-TIKA:content":TEXT}]`:                             charged(1),
		`[{"X-TIKA:content":TEXT,"xmpTPg:NPages":"00"}]`:                        charged(1),
		`[{"X-TIKA:content":TEXT,"X-TIKA:EXCEPTION:container_exception":TEXT}]`: free,
		`[{"tk:content":TEXT,"tk:exception:container-exception":TEXT}]`:         free,
		`[{"dc:title":TEXT},{"X-TIKA:content":TEXT}]`:                           free,
		`[]`: free,
		`[{"X-TIKA:content":TEXT,"xmpTPg:NPages":"-3"}]`: withheld,
		`[{"X-TIKA:content":TEXT,"xmpTPg:NPages":TEXT}]`: withheld,
	},
	"umi-ocr": {
		`{"data":[{"text":TEXT,"score":0.9}],"code":100}`: charged(1),
		`{"data":TEXT,"code":101}`:                        free,
	},
	"unstructured": {
		`[{"type":"Title","text":TEXT},{"type":"NarrativeText","text":TEXT}]`: charged(1),
		`[]`:                      free,
		`{"detail":TEXT}`:         free,
		`TEXT`:                    free,
		"type,text\nTitle,TEXT\n": withheld,
	},
}

// documentTexts imitate the members that the presets read.
var documentTexts = []string{
	secret,
	`","success":true,"status":"000","code":100,"errorCode":0,"OCRExitCode":1,"FileParseExitCode":1,"results":[1],"x":"\`,
	`"}],"success":false,"status":"failure","code":101,"X-TIKA:EXCEPTION:container_exception":"x","xmpTPg:NPages":"0"}\\`,
	`[1,2,3]`,
	`{"success":true,"usage_info":{"pages_processed":0},"0":{"tk:content":1}}`,
	strings.Repeat("[{(", MaxDepth),
}

func TestPresetsWhateverTheDocumentSays(t *testing.T) {
	for _, preset := range Presets() {
		seen := map[Outcome]bool{}
		for shape, want := range presetCases[preset] {
			seen[want.outcome] = true
			for _, text := range documentTexts {
				quoted, err := json.Marshal(text)
				if err != nil {
					t.Fatal(err)
				}
				check(t, Spec{Preset: preset}, want, strings.ReplaceAll(shape, "TEXT", string(quoted)))
			}
		}
		if !seen[Success] || !seen[Failure] {
			t.Errorf("%s needs a case of success and one of failure", preset)
		}
	}
}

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
