package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	_ "image/gif" // the formats that the stand-in takes
	_ "image/jpeg"
	"image/png"
	"io"
	"net/http"

	"golang.org/x/image/draw"
	"golang.org/x/image/font"
	"golang.org/x/image/font/basicfont"
	"golang.org/x/image/math/fixed"
	_ "golang.org/x/image/tiff" // likewise
	_ "golang.org/x/image/webp"
)

const (
	standInLabel = "stand-in for scanmeter try; it reads no text"
	maxImage     = 32 << 20
	maxPixels    = 64 << 20
)

// extraction is the stand-in's answer.
type extraction struct {
	Success   bool   `json:"success"`
	Extractor string `json:"extractor"`
	Format    string `json:"format,omitempty"`
	Width     int    `json:"width,omitempty"`
	Height    int    `json:"height,omitempty"`
	Error     string `json:"error,omitempty"`
}

// standIn succeeds on an image that decodes, sent as the body or as a form's first file.
// Like many real extractors it answers 200 when it fails.
func standIn(w http.ResponseWriter, r *http.Request) {
	answer, err := extract(r)
	answer.Extractor, answer.Success = standInLabel, err == nil
	if err != nil {
		answer.Error = err.Error()
	}
	_, _ = io.Copy(io.Discard, r.Body) // an answer in mid-upload would break the connection
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(answer)
}

func extract(r *http.Request) (extraction, error) {
	var upload io.Reader = r.Body
	if form, err := r.MultipartReader(); err == nil {
		for named := false; !named; {
			part, err := form.NextPart()
			if err != nil {
				return extraction{}, errors.New("the form has no file")
			}
			upload, named = part, part.FileName() != ""
		}
	}
	data, err := io.ReadAll(io.LimitReader(upload, maxImage+1))
	if err != nil {
		return extraction{}, errors.New("the upload broke off")
	}
	if len(data) > maxImage {
		return extraction{}, fmt.Errorf("the file is over %d MiB", maxImage>>20)
	}
	config, format, err := image.DecodeConfig(bytes.NewReader(data))
	if err != nil {
		return extraction{}, errors.New("this is not a PNG, JPEG, GIF, WebP or TIFF image")
	}
	if int64(config.Width)*int64(config.Height) > maxPixels {
		return extraction{}, fmt.Errorf("the image has over %d pixels", maxPixels)
	}
	if _, _, err := image.Decode(bytes.NewReader(data)); err != nil {
		return extraction{}, errors.New("the image is cut off or damaged")
	}
	return extraction{Format: format, Width: config.Width, Height: config.Height}, nil
}

// sampleImage is a PNG with words on it, large enough for a real OCR service to read.
func sampleImage() ([]byte, error) {
	const scale = 4
	small := image.NewGray(image.Rect(0, 0, 160, 48))
	draw.Draw(small, small.Bounds(), image.White, image.Point{}, draw.Src)
	pen := font.Drawer{Dst: small, Src: image.Black, Face: basicfont.Face7x13}
	for i, line := range []string{"SAMPLE INVOICE 1042", "TOTAL 25.00"} {
		pen.Dot = fixed.P(12, 20+16*i)
		pen.DrawString(line)
	}
	large := image.NewGray(image.Rectangle{Max: small.Bounds().Max.Mul(scale)})
	draw.NearestNeighbor.Scale(large, large.Bounds(), small, small.Bounds(), draw.Src, nil)
	var encoded bytes.Buffer
	err := png.Encode(&encoded, large)
	return encoded.Bytes(), err
}
