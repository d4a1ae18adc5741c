// Package tesseract is a small OCR service around the tesseract program, for
// testing Scanmeter in front of a real extractor.
package tesseract

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os/exec"
	"strings"
)

const maxImage = 20 << 20

type answer struct {
	Success bool   `json:"success"`
	Text    string `json:"text,omitempty"`
	Error   string `json:"error,omitempty"`
}

// Handler reads the image in a request's body. Like many OCR servers, it answers 200 when it fails.
func Handler(w http.ResponseWriter, r *http.Request) {
	result := answer{Error: "the body is no image that tesseract reads"}
	image, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxImage))
	// tesseract takes any other input for a list of files to read.
	if err == nil && strings.HasPrefix(http.DetectContentType(image), "image/") {
		command := exec.CommandContext(r.Context(), "tesseract", "stdin", "stdout", "--psm", "6")
		command.Stdin = bytes.NewReader(image)
		if text, err := command.Output(); err == nil {
			result = answer{Success: true, Text: strings.TrimSpace(string(text))}
		}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(result)
}
