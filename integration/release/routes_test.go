//go:build e2e

package release

import (
	"net/http"
	"os/exec"
	"sync/atomic"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
	"github.com/scanmeter/scanmeter/integration/internal/tesseract"
)

func TestE2ERealOCRThroughARouteTable(t *testing.T) {
	_, err := exec.LookPath("tesseract")
	rig.Must(t, err)
	var calls atomic.Int64
	backend := rig.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		tesseract.Handler(w, r) // which reads an image at any path
	}))
	node := rig.Start(t, rig.Config{App: "plan starter {\nscans 100\n}", Backend: backend, Handler: `
		meter /v1/words {
			cost ` + "`(size(json(\"text\")) + 4) / 5`" + `
		}
		meter /v1/ocr
		failure ` + "`json(\"success\") == false`" + `
		unlisted refuse`})
	const text = "Invoice 4821 is paid"
	key, picture := node.Account("acme", "starter"), pictureOf(t, text)

	for _, step := range []struct {
		path   string
		body   []byte
		status int
		text   string
		used   int64
	}{
		{"/v1/ocr", picture, http.StatusOK, text, 1},
		{"/v1/words", picture, http.StatusOK, text, 5},
		{"/v1/words/", picture, http.StatusOK, text, 9},
		{"/v1/words", picture[:len(picture)/2], http.StatusOK, "", 9},
		{"/v1/ocr/../words", picture, http.StatusBadRequest, "", 9},
		{"/v2/ocr", picture, http.StatusNotFound, "", 9},
	} {
		answer := node.Do(rig.Request{Key: key, Path: step.path, Body: step.body})
		rig.Equal(t, step.path+": status", answer.Status, step.status)
		rig.Equal(t, step.path+": text", answer.JSON("text").String(), step.text)
		rig.Equal(t, step.path+": used", node.Used(key), step.used)
	}
	rig.Equal(t, "requests that reached tesseract", calls.Load(), 4)
}
