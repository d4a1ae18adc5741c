package billing

import (
	"context"
	"encoding/csv"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// Row is a row of a statement in CSV. Programs may read columns by their position, so new ones go at the end.
type Row interface {
	// Header names the columns. It is the same for every value of a type.
	Header() []string
	Cells() []string
	Period() quota.Period
}

// WriteStatement writes one form of statement as CSV, row by row. After an error, what was written must not be used.
func WriteStatement[R Row](ctx context.Context, w io.Writer, source *Source, q Query, statement Statement[R]) error {
	return WriteCSV(w, func(emit func(R) error) error { return statement(ctx, source, q, emit) })
}

// WriteCSV writes a header, and then every row that each passes to its callback.
func WriteCSV[R Row](w io.Writer, each func(emit func(R) error) error) error {
	var first R
	table := csv.NewWriter(w)
	if err := table.Write(first.Header()); err != nil {
		return err
	}
	if err := each(func(row R) error { return table.Write(row.Cells()) }); err != nil {
		return err
	}
	table.Flush()
	return table.Error()
}

// header returns the columns of an Amount, with a form's own in their middle.
func (Amount) header(own ...string) []string {
	return slices.Concat(
		[]string{"account", "plan", "scans", "included_scans", "overage_scans", "month", "trial", "granted"},
		own, []string{"period_start", "period_end", "credit_scans"})
}

func (a Amount) cells(own ...string) []string {
	return slices.Concat([]string{
		textCell(string(a.Account)), textCell(string(a.Plan)), numberCell(a.Scans), numberCell(a.Included), numberCell(a.Overage),
		a.Month.String(), strconv.FormatBool(a.Trial), numberCell(a.Granted),
	}, own, []string{timeCell(a.PeriodStart), timeCell(a.PeriodEnd), numberCell(a.Credited)})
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

// Header implements [Row]. The key takes the place of a [Line]'s plan_scans, which is no sum, so all others keep theirs.
func (l KeyLine) Header() []string { return l.header("imported", "refunded", "key_id") }

// Cells implements [Row].
func (l KeyLine) Cells() []string {
	return l.cells(numberCell(l.Imported), numberCell(l.Refunded), textCell(string(l.Key)))
}

// Header implements [Row].
func (e Entry) Header() []string {
	return append(e.header("kind", "time", "request_id", "client_request_id", "reason", "event_id"),
		"key_id", "paid_by", "grant_id", "expires_at", "by")
}

// Cells implements [Row].
func (e Entry) Cells() []string {
	var request, expires string
	if e.Request != uuid.Nil {
		request = e.Request.String()
	}
	if e.Expires != 0 {
		expires = e.Expires.String()
	}
	return append(e.cells(e.Kind, timeCell(e.Time), request, textCell(e.ClientID), textCell(string(e.Reason)), e.EventID),
		textCell(string(e.Key)), drawsCell(e.PaidBy), textCell(string(e.Grant)), expires, textCell(string(e.By)))
}

// drawsCell writes what grants paid as in "spring=2 summer=5".
func drawsCell(draws []quota.Draw) string {
	parts := make([]string, len(draws))
	for i, draw := range draws {
		parts[i] = string(draw.Grant) + "=" + numberCell(draw.Scans)
	}
	return textCell(strings.Join(parts, " "))
}

// timeCell is empty for no time. A node of an earlier release sends rows without their period.
func timeCell(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Format(time.RFC3339Nano)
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
	// Of several in a row it matches the last, so that none lies between the apostrophe and the formula.
	innerFormula = regexp.MustCompile(`([;\t\r\n])([ \f"]*[=+\-@])`)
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
