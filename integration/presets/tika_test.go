package presets

import (
	"slices"
	"strings"
)

func tika() []exchange {
	return slices.Concat(
		tikaFileLists("tk:content", "pdf:chars-per-page", "tk:exception:container-exception"),
		tikaFileLists("X-TIKA:content", "pdf:charsPerPage", "X-TIKA:EXCEPTION:container_exception"),
		tikaJoinedJSON("PUT /tika/json/text", "tk:content", "pdf:chars-per-page"),
		tikaJoinedJSON("PUT /tika/text", "X-TIKA:content", "pdf:charsPerPage"),
		tikaJoinedText(),
		each(exchange{name: "a list of files", answer: jsonOf(`[{"tk:content":TEXT}]`), want: charged(1)},
			"PUT /rmeta", "PUT /rmeta/", "PUT /rmeta/html", "POST /rmeta/form", "POST /rmeta/form/text"),
		freeRoutes("GET /", "GET /tika", "GET /version", "GET /parsers", "GET /parsers/details", "GET /detectors",
			"GET /mime-types", "GET /mime-types/application/pdf", "PUT /meta", "PUT /meta/Content-Type", "POST /meta/form",
			"PUT /detect", "PUT /detect/stream", "PUT /language", "POST /language/stream", "PUT /language/string"),
		unlistedRoutes("POST /pipes", "POST /async", "POST /rmeta/config", "POST /tika/config", "POST /tika/config/json",
			"POST /meta/config", "PUT /unpack", "PUT /unpack/all", "PUT /translate/all/google/de", "PUT /eval/profile", "GET /status"),
	)
}

// tikaFileLists takes the names that one version of Tika gives to three members.
func tikaFileLists(text, pages, exception string) []exchange {
	answer := func(shape string) content {
		return jsonOf(strings.NewReplacer(
			"CONTENT", `"`+text+`":TEXT`,
			"PAGES", `"`+pages+`"`,
			"EXCEPTION", `"`+exception+`":TEXT`,
			"PDF", `"Content-Type":"application/pdf"`,
		).Replace(shape))
	}
	// Tika takes any body for a document, so none may be refused for its looks.
	document := content{"application/json", `{"this is": "not valid JSON`}
	return on("PUT /rmeta/text", document, []exchange{
		{name: "a PDF", answer: answer(`[{PDF,CONTENT,"xmpTPg:NPages":"3",PAGES:["9","0","9"]}]`), want: charged(3)},
		{name: "a PDF of one page", answer: answer(`[{PDF,CONTENT,"xmpTPg:NPages":"1",PAGES:"900"}]`), want: charged(1)},
		{name: "a PDF whose pages the server does not list", answer: answer(`[{PDF,CONTENT,"xmpTPg:NPages":"12"}]`), want: charged(12)},
		{name: "a PDF that understates its pages", answer: answer(`[{PDF,CONTENT,"xmpTPg:NPages":"1",PAGES:["9","9","9"]}]`), want: charged(3)},
		{name: "a PDF that states two counts", answer: answer(`[{PDF,CONTENT,"xmpTPg:NPages":["2","0"],PAGES:["9","9"]}]`), want: charged(2)},
		{name: "a PDF that states nonsense", answer: answer(`[{PDF,CONTENT,"xmpTPg:NPages":TEXT,PAGES:["9","9"]}]`), want: charged(2)},
		{name: "a PDF with a damaged page", answer: answer(`[{PDF,CONTENT,EXCEPTION,PAGES:["9","9"]}]`), want: charged(2)},
		{name: "a Word file, whatever it states", answer: answer(`[{"Content-Type":"application/msword",CONTENT,"xmpTPg:NPages":"40"}]`), want: charged(1)},
		{name: "a nameless gzip", answer: answer(`[{"Content-Type":"application/gzip"},{"Content-Type":"text/plain",CONTENT}]`), want: charged(1)},
		{
			name: "a zip of a PDF, two texts and a picture", want: charged(5),
			answer: answer(`[{"Content-Type":"application/zip",CONTENT},{PDF,CONTENT,PAGES:["9","9","9"]},{CONTENT},{CONTENT},{"Content-Type":"image/png"}]`),
		},
		{
			name: "a Word file with pictures that hold no text, in Tika 3's XML", want: charged(1),
			answer: answer(`[{CONTENT}` + strings.Repeat(`,{"X-TIKA:content":"<html><head></head><body /></html>"}`, 20) + `]`),
		},
		{name: "a zip with only names", answer: answer(`[{"Content-Type":"application/zip",CONTENT}]`), want: charged(1)},
		{name: "a zip of 2,000 texts", answer: answer(`[{}` + strings.Repeat(`,{"Content-Type":"text/plain",CONTENT}`, 2000) + `]`), want: charged(2000)},
		{name: "an encrypted PDF", answer: answer(`[{PDF,EXCEPTION}]`), want: free},
		{name: "blank pages", answer: answer(`[{PDF,"dc:title":TEXT,PAGES:["0","0"]}]`), want: free},
		{name: "no files", answer: answer(`[]`), want: free},
		{name: "text only in chunks", answer: answer(`[{"tk:chunks":TEXT}]`), want: withheld},
		{name: "unknown shape", answer: unknownShape, want: withheld},
	})
}

func tikaJoinedJSON(route, text, pages string) []exchange {
	return on(route, content{}, []exchange{
		{name: "JSON", answer: jsonOf(`{"` + text + `":TEXT}`), want: charged(1)},
		{name: "a PDF as JSON", answer: jsonOf(`{"` + text + `":TEXT,"` + pages + `":["9","9","9"]}`), want: charged(3)},
		{name: "a long text as JSON", answer: jsonOf(`{"` + text + `":"` + strings.Repeat("a", 1_500_000) + `"}`), want: charged(151)},
		{name: "empty text", answer: jsonOf(`{"` + text + `":"","dc:title":TEXT}`), want: free},
		{name: "no text", answer: jsonOf(`{"dc:title":TEXT}`), want: free},
		{name: "a list", answer: jsonOf(`[TEXT]`), want: withheld},
	})
}

func tikaJoinedText() []exchange {
	plain := func(bytes int) content { return content{"text/plain;charset=UTF-8", strings.Repeat("a", bytes)} }
	return slices.Concat(
		on("PUT /tika", content{}, []exchange{
			{name: "10,000 bytes", answer: plain(10_000), want: charged(1)},
			{name: "10,001 bytes", answer: plain(10_001), want: charged(2)},
			{name: "HTML", answer: content{"text/html", "<p>text</p>"}, want: charged(1)},
			{name: "no text", answer: plain(0), want: free},
			{name: "a damaged file's text", status: 422, answer: plain(500), want: withheld},
			{name: "an encrypted file", status: 422, answer: plain(0), want: free},
			{name: "a busy server", status: 503, answer: jsonOf(`{"status":"TIMEOUT"}`), want: free},
		}),
		each(exchange{name: "text", answer: plain(500), want: charged(1)}, "PUT /tika/text", "PUT /tika/main", "PUT /tika/html",
			"PUT /tika/xml", "PUT /tika/md", "POST /tika/form", "POST /tika/form/main"),
	)
}
