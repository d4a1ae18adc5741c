package importfile

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// builder checks rows and gathers them into accounts.
type builder struct {
	header header
	checks Checks

	accounts []Account
	seen     map[string]seenAccount // by id, in NFC
	owners   map[[sha256.Size]byte]keyOwner
	filled   []bool // which columns have had a value
	problems Problems
}

type seenAccount struct{ index, planLine, usedLine int }

type keyOwner struct{ index, line int }

func newBuilder(h header, c Checks) *builder {
	return &builder{
		header: h,
		checks: c,
		seen:   map[string]seenAccount{},
		owners: map[[sha256.Size]byte]keyOwner{},
		filled: make([]bool, len(h.names)),
	}
}

func (b *builder) report(line int, columnName, message string) {
	b.problems = append(b.problems, Problem{Line: line, Column: columnName, Message: message})
}

func (b *builder) cell(r row, c column) string { return r.at(b.header.index(c)) }

// ok reports an error in a cell, if there is one. The caller's checks may quote
// what they refuse, so the row's key is blotted out.
func (b *builder) ok(r row, c column, err error) bool {
	if err == nil {
		return true
	}
	message := err.Error()
	if key, _ := parseText(b.cell(r, keyColumn)); key != "" {
		message = strings.ReplaceAll(message, strconv.Quote(key), "(hidden)")
		if len(key) > len("key") { // anything shorter turns up inside words
			message = strings.ReplaceAll(message, key, "(hidden)")
		}
	}
	b.report(r.line, string(c), message)
	return false
}

// Names are matched byte for byte once imported, so neither spelling can be
// chosen on the operator's behalf.
const sameLook = "the name looks the same as on line %d, but its accents are encoded another way; copy one over the other"

// add reports each fault of a row, and keeps what is sound in it so that later
// rows are still compared with that.
func (b *builder) add(r row) {
	if !b.aligned(r) {
		return
	}
	id := b.required(r, accountColumn, b.checks.Account)
	plan := b.required(r, planColumn, b.checks.Plan)
	hash, from := b.key(r)
	used := b.used(r)
	if id == "" {
		return
	}
	id = strings.Clone(id) // a cell holds on to its whole row, key and all
	composed := norm.NFC.String(id)
	seen, known := b.seen[composed]
	if !known {
		seen.index = len(b.accounts)
		b.accounts = append(b.accounts, Account{ID: id, Line: r.line})
	}
	a := &b.accounts[seen.index]

	if id != a.ID {
		b.report(r.line, string(accountColumn), fmt.Sprintf(sameLook, a.Line))
	}
	if a.Plan == "" {
		a.Plan, seen.planLine = strings.Clone(plan), r.line
	} else if plan != a.Plan && norm.NFC.String(plan) == norm.NFC.String(a.Plan) {
		b.report(r.line, string(planColumn), fmt.Sprintf(sameLook, seen.planLine))
	} else if plan != "" && plan != a.Plan {
		b.report(r.line, string(planColumn), fmt.Sprintf("the account is on another plan on line %d; its rows must agree", seen.planLine))
	}
	if a.Used == nil {
		a.Used, seen.usedLine = used, r.line
	} else if used != nil && *used != *a.Used {
		b.report(r.line, string(usedColumn), fmt.Sprintf("the account has %d here and %d on line %d; give its total, once or on every row", *used, *a.Used, seen.usedLine))
	}
	if owner, taken := b.owners[hash]; from != "" && !taken {
		b.owners[hash] = keyOwner{seen.index, r.line}
		a.Keys = append(a.Keys, Key{Hash: hash, Line: r.line, Column: string(from)})
	} else if from != "" && owner.index != seen.index {
		b.report(r.line, string(from), fmt.Sprintf("the same key belongs to another account on line %d", owner.line))
	}
	b.seen[composed] = seen
}

var splitNumber = regexp.MustCompile(`^[1-9]\d{0,2} \d{3}$`)

// aligned reports whether a row's cells lie under the columns they were meant
// for. A separator in a value without quotes pushes the rest to the right.
func (b *builder) aligned(r row) bool {
	width, used := len(b.header.names), b.header.index(usedColumn)
	spills := len(r.cells) > width
	if used >= 0 && (spills || !b.header.named(used+1)) && r.at(used+1) != "" && splitNumber.MatchString(r.at(used)+" "+r.at(used+1)) {
		b.report(r.line, string(usedColumn), "the number seems to be split over two cells, as 1,200 is without quotes; write digits only")
		return false
	}
	if spills && !(row{cells: r.cells[width:]}).blank() {
		b.report(r.line, "", fmt.Sprintf("the row has %d cells and the header has %d; put quotes around a value that holds the separator", len(r.cells), width))
		return false
	}
	for i, cell := range r.cells[:min(len(r.cells), width)] {
		b.filled[i] = b.filled[i] || cell != ""
	}
	return true
}

var errBlank = errors.New("the cell is blank; every row needs an account and a plan")

// required gives a cell's value, or "" once it has reported why not.
func (b *builder) required(r row, c column, check func(string) error) string {
	value, err := parseText(b.cell(r, c))
	if err == nil && value == "" {
		err = errBlank
	}
	if err == nil && check != nil {
		err = check(value)
	}
	if !b.ok(r, c, err) {
		return ""
	}
	return value
}

// key gives the hash of the row's key and the column that it came from, which is
// "" if the row has no sound key.
func (b *builder) key(r row) (hash [sha256.Size]byte, from column) {
	if cell := b.cell(r, keyColumn); cell != "" {
		key, err := parseKey(cell)
		if err == nil && b.checks.Key != nil {
			err = b.checks.Key(key)
		}
		if b.ok(r, keyColumn, err) {
			hash, from = sha256.Sum256([]byte(key)), keyColumn
		}
	}
	if cell := b.cell(r, hashColumn); cell != "" {
		given, err := parseHash(cell)
		if err == nil && from != "" && given != hash {
			err = errors.New("this is not the hash of the key in the same row; give one of the two, or a row to each")
		}
		if b.ok(r, hashColumn, err) && from == "" {
			hash, from = given, hashColumn
		}
	}
	return hash, from
}

func (b *builder) used(r row) *int64 {
	cell := b.cell(r, usedColumn)
	if cell == "" {
		return nil
	}
	used, err := parseUsed(cell)
	if !b.ok(r, usedColumn, err) {
		return nil
	}
	return &used
}

func (b *builder) finish() (File, error) {
	if len(b.problems) == 0 && len(b.accounts) == 0 {
		b.report(b.header.line, "", "there are no rows below the header")
	}
	if len(b.problems) > 0 {
		return File{}, b.problems
	}
	f := File{Accounts: slices.Clip(b.accounts)}
	for i, name := range b.header.names {
		if name != "" && b.header.columns[i] == "" {
			f.Ignored = append(f.Ignored, strings.ToValidUTF8(name, "\uFFFD"))
		} else if name == "" && b.filled[i] {
			f.Ignored = append(f.Ignored, fmt.Sprintf("column %d (no name)", i+1))
		}
	}
	return f, nil
}
