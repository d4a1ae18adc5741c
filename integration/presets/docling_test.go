package presets

import "slices"

func docling() []exchange {
	return slices.Concat(
		doclingConversions(),
		doclingChunks(),
		doclingRefusals(),
		doclingTasks(),
		freeRoutes("GET /health", "GET /ready", "GET /livez", "GET /version", "GET /docs", "GET /swagger",
			"GET /scalar", "GET /openapi.json", "GET /openapi-3.0.json", "GET /static/redoc.standalone.js"),
		unlistedRoutes("POST /v1/convert/source/batch", "GET /v1/status/ws/7", "GET /v1/clear/results", "GET /v1/clear/converters",
			"POST /v1/callback/task/progress", "GET /v1/memory/stats", "GET /metrics", "GET /ui/"),
	)
}

const doclingSource = `{"kind":"http","url":"https://example.com/a.pdf"}`

var (
	doclingConverted = jsonOf(`{"document":{"filename":"a.pdf","md_content":TEXT,"json_content":null},"status":"success","errors":[]}`)
	// A URL and a few bytes of base64 are documents too.
	doclingThreeSources = jsonOf(`{"sources":[` + doclingSource + `,` + doclingSource + `,{"kind":"file","filename":"a.md","base64_string":"IyBIaQ=="}]}`)
	doclingTwoFiles     = formOf(pdf("files"), part{"files", "b.md", "# Hi"}, field("to_formats", "md"))
)

func doclingConversions() []exchange {
	const file, source = "POST /v1/convert/file", "POST /v1/convert/source"
	list := []exchange{
		{name: "two files", route: file, request: doclingTwoFiles, answer: zipFile, want: charged(2)},
		{name: "one file as a zip", route: file, request: formOf(pdf("files"), field("target_type", "zip")), answer: zipFile, want: charged(1)},
		{name: "three sources", route: source, request: doclingThreeSources, answer: zipFile, want: charged(3)},
		{
			name: "harmless options", route: source, answer: doclingConverted, want: charged(1),
			request: jsonOf(`{"sources":[` + doclingSource + `],"target":{"kind":"inbody"},"callbacks":[],"options":{"picture_description_api":null}}`),
		},
	}
	for route, request := range map[string]content{file: formOf(pdf("files")), source: jsonOf(`{"sources":[` + doclingSource + `]}`)} {
		list = append(list, on(route, request, []exchange{
			{name: "success", answer: doclingConverted, want: charged(1)},
			{name: "partial success", answer: jsonOf(`{"document":{"md_content":TEXT},"status":"partial_success"}`), want: charged(1)},
			{name: "failure", answer: jsonOf(`{"document":{"filename":TEXT,"md_content":null},"status":"failure"}`), want: free},
			{name: "unknown format", answer: jsonOf(`{"document":{"filename":TEXT,"md_content":null},"status":"skipped"}`), want: free},
			{name: "failure with text", answer: jsonOf(`{"document":{"html_content":TEXT},"status":"failure"}`), want: withheld},
			{name: "links", answer: jsonOf(`{"num_converted":3,"num_succeeded":1,"num_partially_succeeded":1,"num_failed":1,"documents":[]}`), want: charged(2)},
			{name: "no links", answer: jsonOf(`{"num_converted":1,"num_succeeded":0,"num_partially_succeeded":0,"num_failed":1,"documents":[]}`), want: free},
			{name: "every file failed", status: 404, answer: jsonOf(`{"detail":"Task result not found."}`), want: free},
			{name: "unknown shape", answer: unknownShape, want: withheld},
		})...)
	}
	return list
}

func doclingChunks() []exchange {
	const (
		good    = `{"content":{"filename":"a.pdf","json_content":null},"status":"success"}`
		bad     = `{"content":{"filename":"b.pdf","json_content":null},"status":"failure"}`
		partial = `{"content":{"filename":"c.pdf","json_content":{"name":"c","texts":[TEXT]}},"status":"partial_success"}`
	)
	list := []exchange{
		{name: "two files as a zip", route: "POST /v1/chunk/hybrid/file", request: doclingTwoFiles, answer: zipFile, want: charged(2)},
		{name: "three sources as a zip", route: "POST /v1/chunk/hybrid/source", request: doclingThreeSources, answer: zipFile, want: charged(3)},
	}
	for route, request := range map[string]content{
		"POST /v1/chunk/hybrid/file":         doclingTwoFiles,
		"POST /v1/chunk/hierarchical/file":   doclingTwoFiles,
		"POST /v1/chunk/hybrid/source":       doclingThreeSources,
		"POST /v1/chunk/hierarchical/source": doclingThreeSources,
	} {
		list = append(list, on(route, request, []exchange{
			{name: "two of three", answer: jsonOf(`{"chunks":[{"text":TEXT}],"documents":[` + good + `,` + bad + `,` + good + `]}`), want: charged(2)},
			{name: "text but no chunks", answer: jsonOf(`{"chunks":[],"documents":[` + partial + `,` + partial + `]}`), want: charged(2)},
			{name: "no text", answer: jsonOf(`{"chunks":[],"documents":[` + bad + `,` + good + `]}`), want: free},
			{name: "unknown shape", answer: unknownShape, want: withheld},
		})...)
	}
	return list
}

func doclingRefusals() []exchange {
	var list []exchange
	for _, option := range []part{
		field("target_type", "presigned_url"),
		field("callbacks", "https://example.com/hook"),
		field("picture_description_api", `{"url":"https://example.com"}`),
		field("vlm_pipeline_model_api", `{"url":"https://example.com"}`),
		field("convert_picture_description_api", `{"url":"https://example.com"}`),
		field("convert_vlm_pipeline_model_api", `{"url":"https://example.com"}`),
	} {
		e := exchange{name: option.name, request: formOf(pdf("files"), option), want: refused}
		list = append(list, each(e, "POST /v1/convert/file", "POST /v1/convert/file/async", "POST /v1/chunk/hybrid/file")...)
	}
	for _, option := range []string{
		`"target":{"kind":"s3","bucket":"mine"}`,
		`"target":{"kind":"put","url":"https://example.com"}`,
		`"target":{"kind":"inbody"},"target":{"kind":"google_drive"}`,
		`"callbacks":[{"url":"https://example.com/hook"}]`,
		`"options":{"picture_description_api":{"url":"https://example.com"}}`,
		`"options":{"vlm_pipeline_model_api":{"url":"https://example.com"}}`,
		`"convert_options":{"picture_description_api":{"url":"https://example.com"}}`,
		`"convert_options":{"vlm_pipeline_model_api":{"url":"https://example.com"}}`,
	} {
		e := exchange{name: option, request: jsonOf(`{"sources":[` + doclingSource + `],` + option + `}`), want: refused}
		list = append(list, each(e, "POST /v1/convert/source", "POST /v1/convert/source/", "POST /v1/chunk/hierarchical/source", "POST /v1/chunk/hybrid/source/async")...)
	}
	return list
}
