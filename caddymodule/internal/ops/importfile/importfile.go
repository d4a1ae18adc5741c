// Package importfile reads and checks the CSV file of the import command:
// accounts, their plans and billing, their existing keys and the period's usage so far.
//
// It takes files as spreadsheets save them. Where a value could mean two things,
// or a spreadsheet has damaged it, it reports that and does not guess.
package importfile

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/pace"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// Limits of a file.
const (
	// MaxBytes is the size of the largest file.
	MaxBytes = 256 << 20
	// MaxRows is the most rows below the header, not counting blank ones.
	MaxRows = 1_000_000
	// MaxLineBytes is the length of the longest line.
	MaxLineBytes = 1 << 20
)

// File is the content of a file without problems.
type File struct {
	// Accounts are in the order of their first rows.
	Accounts []Account
	// Ignored names the columns that were not read. Show them to the operator: one
	// may be a misspelling, such as "usage" or "api_key".
	Ignored []string
}

// Account is what all the rows of one account say together.
type Account struct {
	ID quota.AccountID
	// Plan is spelled as in [Rules.Plans].
	Plan quota.PlanName
	// Line is where the account first appears, counting from 1.
	Line int
	// Used is the opening balance, or nil if no row gives one.
	Used *quota.Scans
	// CycleDay is 0, and BillingID "", if no row gives one.
	CycleDay  int
	BillingID quota.BillingID
	// Keys has each key once.
	Keys []Key
}

// Key is an existing key. Its text is not kept.
type Key struct {
	Hash directory.KeyHash
	// Line and Column are where the key first appears.
	Line   int
	Column string
}

// Rules say what the cells of a file may hold.
type Rules struct {
	// Plans are the names of the configuration's plans.
	Plans []quota.PlanName
	// MinKeyLength is the fewest characters of a key. It keeps a cell such as 0,
	// FALSE or NULL, which is meant to say "no key", from becoming a key.
	MinKeyLength int
}

// Problem is one fault in a file.
type Problem struct {
	// Line counts from 1. It is 0 for a fault of the whole file.
	Line int
	// Column is empty for a fault of the whole row.
	Column string
	// Message never repeats a key.
	Message string
}

// String gives the place and the message.
func (p Problem) String() string {
	switch {
	case p.Line == 0:
		return p.Message
	case p.Column == "":
		return fmt.Sprintf("line %d: %s", p.Line, p.Message)
	}
	return fmt.Sprintf("line %d, column %s: %s", p.Line, p.Column, p.Message)
}

// Problems are all the faults in a file, in the order of their rows.
type Problems []Problem

// Error lists the first 20, one on a line, and counts the rest.
func (ps Problems) Error() string {
	const listed = 20
	var lines []string
	for _, p := range ps[:min(len(ps), listed)] {
		lines = append(lines, p.String())
	}
	if len(ps) > listed {
		lines = append(lines, fmt.Sprintf("and %d more", len(ps)-listed))
	}
	return strings.Join(lines, "\n")
}

// Parse reads a whole file and checks every row. The error is [Problems], unless
// the reader failed. A file that passes a limit is reported for that alone.
func Parse(r io.Reader, rules Rules) (File, error) {
	text, err := readText(r)
	if err != nil {
		return File{}, err
	}
	t, err := openTable(text)
	if err != nil {
		return File{}, err
	}
	b := newBuilder(t.header, rules)
	rows := 0
	var pacer pace.Pacer
	for {
		pacer.Step()
		row, err := t.next()
		switch {
		case errors.Is(err, io.EOF):
			return b.finish()
		case err != nil:
			b.report(row.line, t.header.nameAt(len(row.cells)),
				`a quotation mark is misplaced or never closed; put the whole value in quotes and write each " in it as ""`)
		case row.blank() || t.header.repeatedBy(row):
			continue
		default:
			b.add(row)
		}
		rows++
		if rows > MaxRows {
			return File{}, Problems{{Line: row.line, Message: fmt.Sprintf("the file has more than %d rows, which is the limit; split it", MaxRows)}}
		}
	}
}
