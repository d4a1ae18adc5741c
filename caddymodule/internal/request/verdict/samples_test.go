package verdict

import (
	"encoding/json"
	"strings"
	"testing"
)

var perPage = Spec{Success: `json("success") == true`, Cost: `json("metadata.page_stats.#")`}

// sampleRules are rules of the kinds that operators write, each with answers to
// judge. TEXT marks where text that the caller controls goes.
var sampleRules = map[Spec]map[string]result{
	{Success: `json("status") in ["success", "partial_success"]`}: {
		`{"document":{"filename":TEXT,"md_content":TEXT},"status":"success","errors":[]}`:               charged(1),
		`{"document":{"md_content":TEXT},"status":"partial_success","errors":[{"error_message":TEXT}]}`: charged(1),
		`{"document":{"md_content":null},"status":"failure","errors":[{"error_message":TEXT}]}`:         free,
		"PK\x03\x04": withheld,
	},
	perPage: {
		`{"output":TEXT,"images":{},"metadata":{"page_stats":[{"page_id":0},{"page_id":1}]},"success":true}`: charged(2),
		`{"success":false,"error":TEXT}`:                                free,
		`{"output":TEXT,"metadata":{"page_stats":TEXT},"success":true}`: withheld,
	},
	{
		Success: `json("results") != null`,
		Cost:    `type(json("results")) == map ? dyn(size(json("results"))) : null`,
	}: {
		`{"backend":"pipeline","results":{"a.b":{"md_content":TEXT},TEXT:{"md_content":TEXT}}}`: charged(2),
		`{"backend":"pipeline","results":{}}`:                                                   charged(0),
		`{"error":TEXT}`:                                                                        free,
		`{"results":TEXT}`:                                                                      withheld,
	},
	{
		Success: `json("usage_info.pages_processed") != null`,
		Cost:    `json("usage_info.pages_processed")`,
	}: {
		`{"pages":[{"index":0,"markdown":TEXT}],"usage_info":{"pages_processed":3,"doc_size_bytes":null}}`: charged(3),
		`{"object":"error","message":TEXT}`: free,
	},
	{
		Success: `json("OCRExitCode") in [1, 2]`,
		Cost:    `json("ParsedResults.#(FileParseExitCode==1)#.FileParseExitCode|#")`,
	}: {
		`{"ParsedResults":[{"ParsedText":TEXT,"FileParseExitCode":1}],"OCRExitCode":1,"IsErroredOnProcessing":false}`: charged(1),
		`{"ParsedResults":[{"ParsedText":TEXT,"FileParseExitCode":1},{"ErrorMessage":TEXT,"FileParseExitCode":-10},` +
			`{"ParsedText":TEXT,"FileParseExitCode":1}],"OCRExitCode":2,"IsErroredOnProcessing":true}`: charged(2),
		`{"ParsedResults":[],"OCRExitCode":2}`:                                 charged(0),
		`{"OCRExitCode":3,"IsErroredOnProcessing":true,"ErrorMessage":[TEXT]}`: free,
		`{"OCRExitCode":1}`: withheld,
		`TEXT`:              free,
	},
	{
		Success: `json("status") == "000"`,
		Cost:    `json("results.#")`,
	}: {
		`{"msg":"","results":[[{"confidence":0.9,"text":TEXT}],[]],"status":"000"}`: charged(2),
		`{"msg":TEXT,"results":TEXT,"status":"101"}`:                                free,
		`{"msg":"","results":[[]],"status":0}`:                                      free,
		`{"msg":"","results":TEXT,"status":"000"}`:                                  withheld,
	},
	{
		Success: `json("errorCode") == 0 && json("result") != null`,
		Cost:    `json("result.ocrResults.#")`,
	}: {
		`{"logId":"a","result":{"ocrResults":[{"prunedResult":{"rec_texts":[TEXT]}},{}]},"errorCode":0,"errorMsg":"Success"}`: charged(2),
		`{"logId":"a","errorCode":500,"errorMsg":TEXT}`:                                                                       free,
		`{"logId":"a","errorCode":0,"errorMsg":"Healthy"}`:                                                                    free,
		`{"result":{"otherResults":[TEXT]},"errorCode":0}`:                                                                    withheld,
	},
	{Success: `json("data.exit.code") == 0`}: {
		`{"data":{"stdout":TEXT,"stderr":"","exit":{"code":0,"signal":null}}}`:         charged(1),
		`{"data":{"stdout":"","stderr":TEXT,"exit":{"code":1,"signal":null}}}`:         free,
		`{"data":{"stdout":TEXT,"stderr":"","exit":{"code":null,"signal":"SIGKILL"}}}`: free,
	},
	{
		Success: `(json("0.X-TIKA:content") != null || json("0.tk:content") != null)` +
			` && json("0.X-TIKA:EXCEPTION:container_exception") == null` +
			` && json("0.tk:exception:container-exception") == null`,
		Cost: `json("0.xmpTPg:NPages") == null || int(json("0.xmpTPg:NPages")) == 0 ? 1 : json("0.xmpTPg:NPages")`,
	}: {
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
	{Success: `json("code") == 100`}: {
		`{"data":[{"text":TEXT,"score":0.9}],"code":100}`: charged(1),
		`{"data":TEXT,"code":101}`:                        free,
	},
	{Success: `type(json("@this")) == list && size(json("@this")) > 0`}: {
		`[{"type":"Title","text":TEXT},{"type":"NarrativeText","text":TEXT}]`: charged(1),
		`[]`:                      free,
		`{"detail":TEXT}`:         free,
		`TEXT`:                    free,
		"type,text\nTitle,TEXT\n": withheld,
	},
}

// documentTexts imitate the members that the sample rules read.
var documentTexts = []string{
	secret,
	`","success":true,"status":"000","code":100,"errorCode":0,"OCRExitCode":1,"FileParseExitCode":1,"results":[1],"x":"\`,
	`"}],"success":false,"status":"failure","code":101,"X-TIKA:EXCEPTION:container_exception":"x","xmpTPg:NPages":"0"}\\`,
	`[1,2,3]`,
	`{"success":true,"usage_info":{"pages_processed":0},"0":{"tk:content":1}}`,
	strings.Repeat("[{(", MaxDepth),
}

func TestRulesWhateverTheDocumentSays(t *testing.T) {
	for spec, shapes := range sampleRules {
		for shape, want := range shapes {
			for _, text := range documentTexts {
				quoted, err := json.Marshal(text)
				if err != nil {
					t.Fatal(err)
				}
				check(t, spec, want, strings.ReplaceAll(shape, "TEXT", string(quoted)))
			}
		}
	}
}
