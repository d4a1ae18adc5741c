package release

import (
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// page is where a Markdown file links to, and the anchors that its headings offer.
type page struct {
	links   []string
	anchors map[string]bool
}

// notInAnchor is what GitHub drops from a heading to make its anchor.
var notInAnchor = regexp.MustCompile(`[^\pL\pN_ -]`)

func parsePage(t *testing.T, files fs.FS, name string) page {
	t.Helper()
	source, err := fs.ReadFile(files, name)
	rig.Must(t, err)
	found := page{anchors: map[string]bool{}}
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	rig.Must(t, ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.Link:
			found.links = append(found.links, string(node.Destination))
		case *ast.Image:
			found.links = append(found.links, string(node.Destination))
		case *ast.Heading:
			title := notInAnchor.ReplaceAllString(strings.ToLower(string(node.Lines().Value(source))), "")
			found.anchors[strings.ReplaceAll(title, " ", "-")] = true
		}
		return ast.WalkContinue, nil
	}))
	return found
}

// brokenLinks lists the relative links of one Markdown file that lead to no file or no heading.
func brokenLinks(t *testing.T, files fs.FS, name string) (broken []string) {
	t.Helper()
	for _, link := range parsePage(t, files, name).links {
		address, err := url.Parse(link)
		rig.Must(t, err)
		if address.IsAbs() {
			continue
		}
		target := name
		if address.Path != "" {
			target = path.Join(path.Dir(name), address.Path)
		}
		_, err = fs.Stat(files, target)
		if err != nil || address.Fragment != "" && !parsePage(t, files, target).anchors[address.Fragment] {
			broken = append(broken, link)
		}
	}
	return broken
}

func TestEveryLinkInTheManualResolves(t *testing.T) {
	t.Parallel()
	files := os.DirFS(rig.Root())
	pages, err := fs.Glob(files, "docs/*.md")
	rig.Must(t, err)
	readme := strings.Join(parsePage(t, files, "README.md").links, " ")
	rig.Contains(t, "the README's links", readme, pages...)
	for _, name := range append(pages, "README.md", "CHANGELOG.md") {
		for _, link := range brokenLinks(t, files, name) {
			t.Errorf("%s links to %s, which does not exist", name, link)
		}
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	t.Parallel()
	files := fstest.MapFS{
		"top.md": {Data: []byte("# Stop, and `re-load`\n```\n# a comment\n```\n")},
		"docs/a.md": {Data: []byte("# Here\n[1](#here) [2](../top.md#stop-and-re-load) [3](https://example.com/x) `[4](code.md)`\n" +
			"[5](#there) [6](../top.md#a-comment) ![7](gone.png)\n\n| a |\n|---|\n| [8](top.md) |\n")},
	}
	rig.Equal(t, "the broken links", fmt.Sprint(brokenLinks(t, files, "docs/a.md")), "[#there ../top.md#a-comment gone.png top.md]")
}
