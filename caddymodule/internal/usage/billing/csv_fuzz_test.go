package billing

import (
	"regexp"
	"strings"
	"testing"
)

// formula matches a cell that a spreadsheet runs, also one that it splits off at a semicolon, a tab or a line break.
var formula = regexp.MustCompile(`(^|[;\t\r\n])[\s"]*[=+\-@]`)

func FuzzACellHoldsNoFormulaAndAllOfItsText(f *testing.F) {
	for _, seed := range []string{"acme", "=1+1", " @a", "a;=b", "a;\t\"-1", "a\r\n+1", "1@a.example", "007"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		cell := textCell(text)
		if formula.MatchString(cell) || strings.ReplaceAll(cell, "'", "") != strings.ReplaceAll(text, "'", "") {
			t.Errorf("%q is written as %q", text, cell)
		}
	})
}
