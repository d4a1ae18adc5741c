package jobs_test

import (
	"bytes"
	"encoding/base64"
	"image"
	"image/png"
	"mime/multipart"
	"net/http"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// pngOf is an image, padded to at least size bytes.
func pngOf(t *testing.T, width, height, size int) []byte {
	var file bytes.Buffer
	rig.Must(t, png.Encode(&file, image.NewGray(image.Rect(0, 0, width, height))))
	return append(file.Bytes(), make([]byte, max(0, size-file.Len()))...)
}

func raw(file []byte) rig.Request { return rig.Request{Header: typed("image/png"), Body: file} }

func jsonBody(text string) rig.Request {
	return rig.Request{Header: typed("application/json"), Body: []byte(text)}
}

func dataURL(file []byte) rig.Request {
	return jsonBody(`{"image_base64":"data:image/png;base64,` + base64.StdEncoding.EncodeToString(file) + `"}`)
}

// form has a file, after the given names and values.
func form(t *testing.T, file []byte, fields ...string) rig.Request {
	var body bytes.Buffer
	w := multipart.NewWriter(&body)
	rig.Must(t, w.SetBoundary("frontier"))
	for i := 0; i < len(fields); i += 2 {
		rig.Must(t, w.WriteField(fields[i], fields[i+1]))
	}
	part, err := w.CreateFormFile("image", "scan.png")
	rig.Must(t, err)
	_, err = part.Write(file)
	rig.Must(t, err)
	rig.Must(t, w.Close())
	return rig.Request{Header: typed(w.FormDataContentType()), Body: body.Bytes()}
}

func replacements(count int) rig.Request {
	return jsonBody(`{"image_id":"7","replacements":[` + strings.Repeat(`{"a":1},`, count-1) + `{}]}`)
}

func TestEachUploadLimitAtItsEdgeAndOnePastIt(t *testing.T) {
	t.Parallel()
	large := pngOf(t, 2, 2, 20_000_001)
	edge, wide, tall := large[:20_000_000], pngOf(t, 8001, 1, 0), pngOf(t, 1, 8001, 0)
	// Each way of sending 20 MB is tried on one kind of route, to keep the test quick.
	for route, largest := range map[string][]rig.Request{"/checked": {raw(edge), dataURL(edge)}, "/checked-job": {form(t, edge)}} {
		u := shared().customer(t, "open")
		passing := append(largest, raw(pngOf(t, 8000, 1, 0)), dataURL(pngOf(t, 1, 8000, 0)), replacements(20))
		for i, r := range passing {
			r.Path = route
			if route == "/checked" {
				expect(t, u.do(r), http.StatusOK, "")
			} else {
				u.await(accepted(t, u.do(r)), "succeeded")
			}
			rig.Equal(t, route+": the backend got the same bytes", bytes.Equal(u.awaitCalls(i + 1)[i].body, r.Body), true)
		}

		refused := func(r rig.Request, query string, status int, code string, mentions ...string) {
			t.Helper()
			r.Path = route + query
			expect(t, u.do(r), status, code, mentions...)
		}
		refused(form(t, large), "", 413, "payload_too_large", `"image"`, "20000001", "20000000")
		refused(raw(wide), "", 422, "invalid_upload", "8001 x 1", "8000")
		refused(dataURL(tall), "", 422, "invalid_upload", `"image_base64"`, "1 x 8001", "8000")
		refused(replacements(21), "", 422, "invalid_upload", `"replacements"`, "21", "20")
		refused(raw([]byte("%PDF-1.7")), "", 415, "unsupported_media_type", "pdf", "jpeg, png, webp")
		refused(jsonBody(`{}`), "", 422, "invalid_upload", "none of")
		refused(form(t, pngOf(t, 2, 2, 0), "image_id", "7"), "", 422, "invalid_upload", "image and image_id")
		refused(replacements(1), "?image_url=u", 422, "invalid_upload", "image_url and image_id")
		if route == "/checked" {
			refused(rig.Request{Method: http.MethodGet}, "?image_url=u&image_id=7", 422, "invalid_upload", "image_url and image_id")
		}
		rig.Equal(t, route+": calls", len(u.calls()), len(passing))
		rig.Equal(t, route+": used", u.quota("used"), int64(len(passing)))
	}
}

func TestAnImageURLIsPassedOnAndNeverFetched(t *testing.T) {
	t.Parallel()
	u, files := shared().customer(t, "open"), newReceiver(t)
	r := jsonBody(`{"image_url":"` + files.URL + `/scan.png"}`)
	r.Path = "/checked-job"
	u.await(accepted(t, u.do(r)), "succeeded")
	u.await(u.submit("/checked-job?image_url="+files.URL+"/scan.png"), "succeeded")
	rig.Equal(t, "the URL in the body, at the backend", string(u.calls()[0].body), string(r.Body))
	rig.Contains(t, "the query at the backend", u.calls()[1].uri, "image_url="+files.URL)
	rig.Equal(t, "fetches", len(files.matching(to("/scan.png"))), 0)
}

func TestAJobTakesAFileWhateverItsContentType(t *testing.T) {
	t.Parallel()
	u, sent := shared().customer(t, "open"), 0
	for _, file := range [][]byte{pngOf(t, 2, 2, 0), []byte("%PDF-1.7\n/URI (a?b=1&c=2;d=3)\n")} {
		for _, label := range []string{"", "application/json", "application/x-www-form-urlencoded", "multipart/form-data", "pdf;;", "text/plain; charset=utf-16"} {
			u.await(accepted(t, u.do(rig.Request{Path: "/edits", Header: typed(label), Body: file})), "succeeded")
			rig.Equal(t, "the body under "+label, string(u.calls()[sent].body), string(file))
			sent++
		}
	}
}
