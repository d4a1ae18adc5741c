package route

import (
	"embed"
	"fmt"
	"io/fs"
	"strings"
)

//go:embed presets/*.caddyfile
var presetFiles embed.FS

// Preset names the route lines for a known backend.
type Preset string

// Presets returns the names of all presets, sorted.
func Presets() []Preset {
	files, _ := fs.ReadDir(presetFiles, "presets") // the folder is compiled in
	names := make([]Preset, len(files))
	for i, file := range files {
		names[i] = Preset(strings.TrimSuffix(file.Name(), ".caddyfile"))
	}
	return names
}

// Text returns the preset's lines, as they would stand inside a scanmeter block.
// The first is a comment that names the backend and the version that the lines were written for.
func (p Preset) Text() (string, error) {
	text, err := presetFiles.ReadFile("presets/" + string(p) + ".caddyfile")
	if err != nil {
		return "", fmt.Errorf("unknown preset %q: the presets are %v", p, Presets())
	}
	return string(text), nil
}
