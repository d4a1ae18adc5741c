package presets

import (
	"slices"
	"strings"
)

func marker() []exchange {
	return slices.Concat(
		on("POST /marker/upload", formOf(pdf("file"), field("output_format", "html")), []exchange{
			{name: "two pages", answer: jsonOf(`{"output":TEXT,"metadata":{"page_stats":[{},{}]},"success":true}`), want: charged(2)},
			{name: "text but no pages", answer: jsonOf(`{"output":TEXT,"metadata":{"page_stats":[]},"success":true}`), want: charged(1)},
			{name: "failure", answer: jsonOf(`{"success":false,"error":TEXT}`), want: free},
			{name: "failure with text", answer: jsonOf(`{"success":false,"output":TEXT}`), want: withheld},
			{name: "no page count", answer: jsonOf(`{"output":TEXT,"metadata":{},"success":true}`), want: withheld},
			{name: "unknown shape", answer: unknownShape, want: withheld},
			{name: "a name in another folder", request: formOf(part{"file", "../scan.pdf", "%PDF-1.7"}), want: refused},
			{name: "an absolute name", request: formOf(part{"file", "/srv/scan.pdf", "%PDF-1.7"}), want: refused},
		}),
		freeRoutes("GET /", "GET /docs", "GET /redoc", "GET /openapi.json"),
		unlistedRoutes("POST /marker", "POST /marker/"),
	)
}

func mineru() []exchange {
	return slices.Concat(
		on("POST /file_parse", formOf(pdf("files"), pdf("files"), field("server_url", "")), []exchange{
			{name: "two files", answer: jsonOf(`{"error":null,"results":{"a.b":{"md_content":TEXT},TEXT:{"md_content":TEXT}}}`), want: charged(2)},
			{name: "two files as a zip", answer: zipFile, want: charged(2)},
			{name: "no results", answer: jsonOf(`{"error":null,"results":{}}`), want: free},
			{name: "an error", answer: jsonOf(`{"error":TEXT}`), want: free},
			{name: "a bad file", status: 409, answer: jsonOf(`{"status":"failed","error":TEXT}`), want: free},
			{name: "results of another kind", answer: jsonOf(`{"results":TEXT}`), want: withheld},
			{name: "unknown shape", answer: unknownShape, want: withheld},
			{name: "a model server", request: formOf(pdf("files"), field("server_url", "https://example.com")), want: refused},
		}),
		mineruTasks(),
		freeRoutes("GET /health", "GET /docs", "GET /redoc", "GET /openapi.json"),
		each(exchange{name: "a model server", request: formOf(pdf("files"), field("server_url", "https://example.com")), want: refused}, "POST /tasks"),
	)
}

func mistral() []exchange {
	request := jsonOf(`{"model":"mistral-ocr-latest","document":{"type":"document_url","document_url":"data:application/pdf;base64,JVBERi0xLjc="}}`)
	list := unlistedRoutes("POST /v1/chat/completions", "POST /v1/agents/completions", "POST /v1/conversations", "POST /v1/batch/jobs",
		"GET /v1/batch/jobs", "POST /v1/files", "GET /v1/files", "GET /v1/files/7/content", "GET /v1/files/7/url",
		"GET /v1/libraries/7/documents/8/text_content", "GET /v1/models")
	for _, route := range []string{"POST /v1/ocr", "POST /providers/mistral/azure/ocr"} {
		list = append(list, on(route, request, []exchange{
			{name: "three pages", answer: jsonOf(`{"pages":[{"markdown":TEXT}],"usage_info":{"pages_processed":3}}`), want: charged(3)},
			{name: "pages but no usage", answer: jsonOf(`{"pages":[{"markdown":TEXT},{}],"usage_info":{"pages_processed":0}}`), want: charged(2)},
			{name: "no pages", answer: jsonOf(`{"pages":[],"document_annotation":null,"usage_info":{"pages_processed":0}}`), want: free},
			{name: "only an annotation", answer: jsonOf(`{"pages":[],"document_annotation":TEXT,"usage_info":{"pages_processed":0}}`), want: withheld},
			{name: "an error", answer: jsonOf(`{"object":"error","message":TEXT}`), want: free},
			{name: "unknown shape", answer: unknownShape, want: withheld},
			{name: "a stored file", request: jsonOf(`{"document":{"type":"file","file_id":"7"}}`), want: refused},
		})...)
	}
	return list
}

func ocrSpace() []exchange {
	const (
		good = `{"ParsedText":TEXT,"FileParseExitCode":1}`
		bad  = `{"ParsedText":"","ErrorMessage":TEXT,"FileParseExitCode":-10},{"ParsedText":null,"FileParseExitCode":-20}`
	)
	return slices.Concat(
		on("POST /parse/image", formOf(pdf("file")), []exchange{
			{name: "some pages", answer: jsonOf(`{"ParsedResults":[` + good + `,` + bad + `,` + good + `],"OCRExitCode":2}`), want: charged(2)},
			{name: "codes as strings", answer: jsonOf(`{"ParsedResults":[{"ParsedText":TEXT,"FileParseExitCode":"1"}],"OCRExitCode":"1"}`), want: charged(1)},
			{name: "pages beside an error", answer: jsonOf(`{"ParsedResults":[` + good + `,` + good + `],"OCRExitCode":4,"IsErroredOnProcessing":true}`), want: charged(2)},
			{name: "every page failed", answer: jsonOf(`{"ParsedResults":[` + bad + `],"OCRExitCode":"3"}`), want: free},
			{name: "an error", answer: jsonOf(`{"OCRExitCode":99,"IsErroredOnProcessing":true,"ErrorMessage":[TEXT]}`), want: free},
			{name: "a failed page with text", answer: jsonOf(`{"ParsedResults":[{"ParsedText":TEXT,"FileParseExitCode":-20}],"OCRExitCode":3}`), want: withheld},
			{name: "a success without pages", answer: jsonOf(`{"OCRExitCode":1,"Text":TEXT}`), want: withheld},
			{name: "unknown shape", answer: unknownShape, want: withheld},
		}),
		each(exchange{name: "one page", answer: jsonOf(`{"ParsedResults":[` + good + `],"OCRExitCode":1}`), want: charged(1)},
			"POST /parse/image", "POST /Parse/Image", "GET /parse/imageurl?url=https://example.com/a.png"),
		unlistedRoutes("GET /"),
	)
}

func paddleHub() []exchange {
	request := jsonOf(`{"images":["aGk="],"visualization":false}`)
	oneList := jsonOf(`{"status":"000","msg":"","results":[[{"text":TEXT},{"text":TEXT},{"text":TEXT}]]}`)
	return slices.Concat(
		on("POST /predict/ocr_system", request, []exchange{
			{name: "one image of three lines", answer: oneList, want: charged(1)},
			{name: "one file is no image", answer: jsonOf(`{"status":"000","results":[[{"text":TEXT}],[],[{"text":TEXT}]]}`), want: charged(2)},
			{name: "results as objects", answer: jsonOf(`{"status":"000","results":[{"regions":[TEXT]},[],{"data":[TEXT]}]}`), want: charged(2)},
			{name: "no file is an image", answer: jsonOf(`{"status":"000","results":[[],[]]}`), want: free},
			{name: "an error", answer: jsonOf(`{"status":"101","msg":TEXT,"results":""}`), want: free},
			{name: "no such module", answer: jsonOf(`{"status":"111","msg":"","results":"Module x is not available."}`), want: free},
			{name: "an error with results", answer: jsonOf(`{"status":"101","results":[[{"text":TEXT}]]}`), want: withheld},
			{name: "results of another kind", answer: jsonOf(`{"status":"000","results":TEXT}`), want: withheld},
			{name: "unknown shape", answer: unknownShape, want: withheld},
			{name: "the server's files", request: jsonOf(`{"images":[],"paths":["/srv/scan.png"]}`), want: refused},
			{name: "a folder to write to", request: jsonOf(`{"images":["aGk="],"output_dir":"/srv"}`), want: refused},
			{name: "saved pictures", request: jsonOf(`{"images":["aGk="],"visualization":true}`), want: refused},
		}),
		each(exchange{name: "three images in one list", request: request, answer: oneList, want: charged(3)}, "POST /predict/ocr_rec", "POST /predict/ocr_cls"),
		freeRoutes("GET /"),
		unlistedRoutes("GET /gradio/ocr_system", "POST /gradio/ocr_system/api/predict"),
	)
}

func paddleX() []exchange {
	list := slices.Concat(
		freeRoutes("GET /health", "GET /docs", "GET /redoc", "GET /openapi.json", "POST /restructure-pages"),
		unlistedRoutes("POST /chatocr-vector", "POST /chatocr-mllm", "POST /chatocr-chat", "POST /doctrans-translate", "POST /document-understanding"),
	)
	for path, pages := range map[string]string{
		"/ocr":                    "ocrResults",
		"/layout-parsing":         "layoutParsingResults",
		"/chatocr-visual":         "layoutParsingResults",
		"/doctrans-visual":        "layoutParsingResults",
		"/table-recognition":      "tableRecResults",
		"/formula-recognition":    "formulaRecResults",
		"/seal-recognition":       "sealRecResults",
		"/document-preprocessing": "docPreprocessingResults",
	} {
		list = append(list, on("POST "+path, jsonOf(`{"file":"aGk="}`), []exchange{
			{name: "two pages", answer: jsonOf(`{"errorCode":0,"result":{"` + pages + `":[{"prunedResult":{"rec_texts":[TEXT]}},{}]}}`), want: charged(2)},
			{name: "an error", answer: jsonOf(`{"errorCode":500,"errorMsg":TEXT}`), want: free},
			{name: "another pipeline's pages", answer: jsonOf(`{"errorCode":0,"result":{"otherResults":[TEXT]}}`), want: withheld},
			{name: "unknown shape", answer: unknownShape, want: withheld},
		})...)
	}
	return list
}

func tesseractServer() []exchange {
	image := part{"file", "scan.png", "\x89PNG\r\n\x1a\n and the pixels"}
	withOptions := func(options string) content { return formOf(field("options", options), image) }
	read := jsonOf(`{"data":{"exit":{"code":0,"signal":null},"stdout":TEXT,"stderr":""}}`)
	return slices.Concat(
		on("POST /tesseract", withOptions(`{"languages":["eng"],"configParams":{}}`), []exchange{
			{name: "success", answer: read, want: charged(1)},
			{name: "hOCR", request: withOptions(`{"configParams":{"tessedit_create_hocr":"1","hocr_font_info":"1"}}`), answer: read, want: charged(1)},
			{name: "a blank page", answer: jsonOf(`{"data":{"exit":{"code":0},"stdout":"","stderr":""}}`), want: charged(1)},
			{name: "an error on the last page", answer: jsonOf(`{"data":{"exit":{"code":1},"stdout":TEXT,"stderr":"Error"}}`), want: charged(1)},
			{name: "killed after a page", answer: jsonOf(`{"data":{"exit":{"code":null,"signal":"SIGKILL"},"stdout":TEXT}}`), want: charged(1)},
			{name: "failure", answer: jsonOf(`{"data":{"exit":{"code":1},"stdout":"","stderr":TEXT}}`), want: free},
			{name: "unknown shape", answer: unknownShape, want: withheld},
			{name: "a list of files", request: formOf(field("options", "{}"), part{"file", "scan.png", "/srv/scan.png\n"}), want: unsupported},
			{name: "a data folder", request: withOptions(`{"tessDataDir":"/srv"}`), want: refused},
			{name: "a patterns file", request: withOptions(`{"userPatternsFile":"/srv/a"}`), want: refused},
			{name: "a words file", request: withOptions(`{"userWordsFile":"/srv/a"}`), want: refused},
			{name: "a file to write", request: withOptions(`{"configParams":{"hocr_font_info":"1","debug_file":"/srv/a"}}`), want: refused},
			{
				// The server joins repeated fields with a comma before it parses them.
				name: "options in two pieces", want: refused,
				request: formOf(field("options", `{"dpi":300`), field("options", `"tessDataDir":"/srv"}`), image),
			},
			{name: "a value in the name", request: withOptions(`{"configParams":{"stream_filelist=1":""}}`), want: refused},
		}),
		freeRoutes("GET /.well-known/health/healthy", "GET /.well-known/health/live", "GET /.well-known/health/ready"),
		unlistedRoutes("GET /status", "GET /"),
	)
}

func umiOCR() []exchange {
	list := slices.Concat(
		freeRoutes("GET /", "GET /umiocr", "GET /api/ocr/get_options"),
		unlistedRoutes("POST /argv", "POST /api/doc/upload", "POST /api/doc/result", "POST /api/doc/download",
			"GET /api/doc/download/7/a.pdf", "GET /api/doc/clear/7"),
	)
	// Umi-OCR calls its JSON text/html.
	answer := func(shape string) content { return content{"text/html; charset=UTF-8", jsonOf(shape).body} }
	for _, route := range []string{"POST /api/ocr", "POST /api/qrcode"} {
		list = append(list, on(route, jsonOf(`{"base64":"aGk="}`), []exchange{
			{name: "lines", answer: answer(`{"code":100,"data":[{"text":TEXT}]}`), want: charged(1)},
			{name: "plain text", answer: answer(`{"code":100,"data":TEXT}`), want: charged(1)},
			{name: "no text", answer: answer(`{"code":101,"data":""}`), want: free},
			{name: "an error", answer: answer(`{"code":804,"data":"bad options"}`), want: free},
			{name: "an error with lines", answer: answer(`{"code":102,"data":[{"text":TEXT}]}`), want: withheld},
			{name: "unknown shape", answer: unknownShape, want: withheld},
		})...)
	}
	return list
}

func unstructured() []exchange {
	const element = `{"type":"Title","text":TEXT}`
	manyElements := `[` + strings.Repeat(`{"text":"a"},`, 10_000) + element + `]`
	return slices.Concat(
		on("POST /general/v0/general", formOf(pdf("files"), pdf("files"), pdf("files[]")), []exchange{
			{name: "one file", request: formOf(pdf("files")), answer: jsonOf(`[` + element + `,` + element + `]`), want: charged(1)},
			{name: "one long file", request: formOf(pdf("files")), answer: jsonOf(manyElements), want: charged(1)},
			{name: "three files", answer: jsonOf(`[[` + element + `],` + manyElements + `,[` + element + `]]`), want: charged(3)},
			{name: "the first file is blank", answer: jsonOf(`[[],[` + element + `],[` + element + `]]`), want: charged(2)},
			{name: "CSV", answer: content{"text/plain; charset=utf-8", "type,text\nTitle,a\n"}, want: charged(3)},
			{name: "multipart", answer: content{`multipart/mixed; boundary="b"`, "--b\r\n\r\nW10=\r\n"}, want: charged(3)},
			{name: "a blank file", answer: jsonOf(`[]`), want: free},
			{name: "blank files", answer: jsonOf(`[[],[],[]]`), want: free},
			{name: "a bad file", status: 422, answer: jsonOf(`{"detail":TEXT}`), want: free},
			{name: "unknown shape", answer: unknownShape, want: withheld},
		}),
		each(exchange{name: "a version in the path", request: formOf(pdf("files")), answer: jsonOf(`[` + element + `]`), want: charged(1)}, "POST /general/0.1.2/general"),
		freeRoutes("GET /healthcheck", "GET /general/docs", "GET /general/openapi.json"),
		unlistedRoutes("GET /metrics"),
	)
}
