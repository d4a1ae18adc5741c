//go:build e2e

package release

import (
	"bytes"
	"image"
	"image/draw"
	"image/png"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/image/font"
	"golang.org/x/image/font/gofont/goregular"
	"golang.org/x/image/font/opentype"
	"golang.org/x/image/math/fixed"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
	"github.com/scanmeter/scanmeter/integration/internal/tesseract"
)

func pictureOf(t *testing.T, text string) []byte {
	t.Helper()
	parsed, err := opentype.Parse(goregular.TTF)
	rig.Must(t, err)
	face, err := opentype.NewFace(parsed, &opentype.FaceOptions{Size: 48, DPI: 72})
	rig.Must(t, err)
	page := image.NewGray(image.Rect(0, 0, 800, 120))
	draw.Draw(page, page.Bounds(), image.White, image.Point{}, draw.Src)
	(&font.Drawer{Dst: page, Src: image.Black, Face: face, Dot: fixed.P(30, 80)}).DrawString(text)
	var encoded bytes.Buffer
	rig.Must(t, png.Encode(&encoded, page))
	return encoded.Bytes()
}

// extraModule writes a Caddy plugin that only announces itself.
func extraModule(t *testing.T, dir string) {
	t.Helper()
	rig.Must(t, os.Mkdir(dir, 0o700))
	rig.Must(t, os.WriteFile(filepath.Join(dir, "go.mod"), []byte("module example.com/extra\n\ngo 1.26\n"), 0o600))
	rig.Must(t, os.WriteFile(filepath.Join(dir, "extra.go"), []byte(`package extra

import "github.com/caddyserver/caddy/v2"

type extra struct{}

func (extra) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "extra_module", New: func() caddy.Module { return extra{} }}
}

func init() { caddy.RegisterModule(extra{}) }
`), 0o600))
}

func TestE2EXcaddyBuildChargesForRealTextOnly(t *testing.T) {
	_, err := exec.LookPath("tesseract")
	rig.Must(t, err)
	elsewhere := rig.Dir(t)
	extraModule(t, filepath.Join(elsewhere, "extra"))
	cgo, err := exec.Command("go", "env", "CGO_ENABLED").Output()
	rig.Must(t, err)
	build := exec.Command(filepath.Join(rig.Root(), "xcaddy.sh"), "--with", "example.com/extra=./extra")
	build.Dir = elsewhere
	// xcaddy turns cgo off unless told, and would then compile everything again.
	build.Env = append(os.Environ(), "SCANMETER_VERSION=v9.9.9", "CGO_ENABLED="+strings.TrimSpace(string(cgo)))
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("xcaddy.sh: %v\n%s", err, output)
	}

	node := startExample(t, filepath.Join(elsewhere, "caddy"), rig.Serve(t, http.HandlerFunc(tesseract.Handler)))
	version, err := node.Caddy("version")
	rig.Must(t, err)
	rig.Contains(t, "caddy version", version, "scanmeter-v9.9.9 v2.11.9")
	modules, err := node.Caddy("list-modules")
	rig.Must(t, err)
	rig.Contains(t, "caddy list-modules", modules, "http.handlers.scanmeter", "extra_module")

	key, picture := node.Account("acme", "starter"), pictureOf(t, "Invoice 4821 is paid")
	read := node.Do(rig.Request{Key: key, Body: picture})
	rig.Equal(t, "text", read.JSON("text").String(), "Invoice 4821 is paid")
	rig.Equal(t, "used after an image", node.Used(key), 1)

	broken := node.Do(rig.Request{Key: key, Body: picture[:len(picture)/2]})
	rig.Equal(t, "status of a broken image", broken.Status, http.StatusOK)
	rig.Equal(t, "its success", broken.JSON("success").Raw, "false")
	rig.Equal(t, "used after it", node.Used(key), 1)
}
