package billing

import (
	"regexp"
	"strconv"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// Row is a row of a statement in CSV.
type Row interface {
	// Header names the columns. It is the same for every value of a type.
	Header() []string
	Cells() []string
}

func (Amount) header(more ...string) []string {
	return append([]string{"account", "plan", "scans", "included_scans", "overage_scans", "month", "trial", "granted"}, more...)
}

func (a Amount) cells(more ...string) []string {
	return append([]string{
		textCell(string(a.Account)), textCell(string(a.Plan)), numberCell(a.Scans), numberCell(a.Included), numberCell(a.Overage),
		a.Month.String(), strconv.FormatBool(a.Trial), numberCell(a.Granted),
	}, more...)
}

// Header implements [Row].
func (l Line) Header() []string { return l.header("imported", "refunded", "plan_scans") }

// Cells implements [Row].
func (l Line) Cells() []string {
	planScans := ""
	if l.PlanScans != nil {
		planScans = numberCell(*l.PlanScans)
	}
	return l.cells(numberCell(l.Imported), numberCell(l.Refunded), planScans)
}

// Header implements [Row].
func (e Entry) Header() []string {
	return e.header("kind", "time", "request_id", "client_request_id", "reason", "event_id")
}

// Cells implements [Row].
func (e Entry) Cells() []string {
	request := ""
	if e.Request != uuid.Nil {
		request = e.Request.String()
	}
	return e.cells(e.Kind, e.Time.Format(time.RFC3339Nano), request, textCell(e.ClientID), textCell(string(e.Reason)), e.EventID)
}

func numberCell(n quota.Scans) string { return strconv.FormatInt(int64(n), 10) }

var (
	// wordyValue matches text that starts with a letter, and that a spreadsheet still reads as a truth value or a date.
	wordyValue = regexp.MustCompile(`(?i)^(true|false|wahr|falsch|vrai|faux|` +
		`(jan(v|uar|uary)?|f[eé][bv](r|ruar|ruary)?|m[aä]r(ch|s|z)?|a[pbv]r(il)?|ma[iy]|jun[ei]?|jul[iy]?|aug(ust)?|sep(t|tember)?|o[ck]t(ober)?|nov(ember)?|d[eé][cz](ember)?)` +
		`[ ./-]*\d[\d ,./:-]*([ap]m)?) *$`)
	// digitsYetText matches e-mail addresses and UUIDs, which may start with a digit and are still read as text.
	digitsYetText = regexp.MustCompile(`^\d.*@|^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)
	// innerFormula matches a formula after a semicolon, tab or line break, where some spreadsheets start a new cell.
	innerFormula = regexp.MustCompile(`([;\t\r\n])([\s"]*[=+\-@])`)
)

// textCell puts an apostrophe before whatever a spreadsheet might run, or turn into a number or date.
func textCell(text string) string {
	text = innerFormula.ReplaceAllString(text, "$1'$2")
	first, _ := utf8.DecodeRuneInString(text)
	if text == "" || unicode.IsLetter(first) && !wordyValue.MatchString(text) || digitsYetText.MatchString(text) {
		return text
	}
	return "'" + text
}
