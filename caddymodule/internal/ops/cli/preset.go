package cli

import (
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/route"
)

// presetInfo is one preset as the command prints it.
type presetInfo struct {
	Name route.Preset `json:"name"`
	// Backend names the backend, and the version that the preset was written for.
	Backend string `json:"backend"`
	Text    string `json:"text"`
}

func presetCommand() *cobra.Command {
	cmd := offline("preset [NAME]", "Lists the presets, or prints one's lines to paste into a scanmeter block and edit", func(s *session) error {
		if len(s.args) == 0 {
			return listPresets(s)
		}
		info, err := describePreset(route.Preset(s.args[0]))
		if err != nil {
			return err
		}
		if s.json {
			return show(s, info, nil)
		}
		_, err = io.WriteString(s.out, info.Text) // not through show, which would turn its tabs into columns
		return err
	})
	cmd.Args = cobra.MaximumNArgs(1)
	return cmd
}

func describePreset(name route.Preset) (presetInfo, error) {
	text, err := name.Text()
	firstLine, _, _ := strings.Cut(text, "\n")
	return presetInfo{Name: name, Backend: strings.TrimPrefix(firstLine, "# "+string(name)+": "), Text: text}, err
}

func listPresets(s *session) error {
	var all []presetInfo
	for _, name := range route.Presets() {
		info, err := describePreset(name)
		if err != nil {
			return err
		}
		all = append(all, info)
	}
	return show(s, all, func(p *page, all []presetInfo) {
		p.line("PRESET\tWRITTEN FOR")
		for _, info := range all {
			p.line("%s\t%s", info.Name, info.Backend)
		}
	})
}
