package importfile

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

var (
	// scientific matches a long number as a spreadsheet shortens it: 1.23E+15.
	scientific = regexp.MustCompile(`^\d([.,]\d+[eE][+-]?|[eE][+-])\d{1,3}$`)
	// formulaError matches #N/A, #REF!, #NAME? and the like, in any language.
	formulaError = regexp.MustCompile(`^#(N/[ADV]|NV|[\p{Lu}/0¡¿]+[!?]|#+)$`)
)

// parseText checks that an account, plan or key has come through undamaged. It
// unwraps ="007", by which an export keeps a spreadsheet from making a number.
func parseText(cell string) (string, error) {
	switch {
	case strings.ContainsRune(cell, utf8.RuneError):
		return "", errors.New(`the value is not valid UTF-8; save the file as "CSV UTF-8"`)
	case strings.ContainsFunc(cell, unicode.IsControl):
		return "", errors.New("the value holds a line break, a tab or another control character")
	case scientific.MatchString(cell):
		return "", errors.New("a spreadsheet has made the value a number like 1.23E+15, which loses digits; format the column as text and enter the values again")
	case formulaError.MatchString(cell):
		return "", errors.New("the value is a spreadsheet's error, such as #N/A")
	case len(cell) >= len(`=""`) && strings.HasPrefix(cell, `="`) && strings.HasSuffix(cell, `"`):
		return cell[2 : len(cell)-1], nil
	}
	return cell, nil
}

var errBlank = errors.New("the cell is blank; every row needs an account and a plan")

func (r Rules) parseAccount(cell string) (string, error) {
	id, err := parseText(cell)
	if err != nil {
		return "", err
	}
	if id == "" {
		return "", errBlank
	}
	return id, r.CheckAccount(id)
}

// parsePlan returns the plan that a cell names: the one with exactly that name,
// or else the only one whose name differs in case alone. Its errors do not repeat
// the cell, which may be a key in the wrong column.
func (r Rules) parsePlan(cell string) (string, error) {
	name, err := parseText(cell)
	if err != nil {
		return "", err
	}
	if name == "" {
		return "", errBlank
	}
	if i := slices.Index(r.Plans, name); i >= 0 {
		return r.Plans[i], nil
	}
	var fitting []string
	for _, plan := range r.Plans {
		if strings.EqualFold(norm.NFC.String(plan), norm.NFC.String(name)) {
			fitting = append(fitting, plan)
		}
	}
	switch len(fitting) {
	case 0:
		return "", fmt.Errorf("the configuration has no such plan; it has %q", r.Plans)
	case 1:
		return fitting[0], nil
	}
	return "", fmt.Errorf("the name fits each of the plans %q; write it exactly as one of them", fitting)
}

// parseKey returns the hash of the key in a cell.
func (r Rules) parseKey(cell string) (hash [sha256.Size]byte, err error) {
	key, err := parseText(cell)
	if err != nil {
		return hash, err
	}
	if len(key) < r.MinKeyLength {
		return hash, fmt.Errorf("the key is shorter than %d characters; leave the cell blank if there is no key, or see --min-key-length", r.MinKeyLength)
	}
	return sha256.Sum256([]byte(key)), r.CheckKey(key)
}

var emptyKeyHash = sha256.Sum256(nil)

// parseHash reads hex in either case, also with the \x that PostgreSQL puts first.
func parseHash(cell string) ([sha256.Size]byte, error) {
	var none [sha256.Size]byte
	digits, err := parseText(cell)
	if err != nil {
		return none, err
	}
	hash, err := hex.DecodeString(strings.TrimPrefix(digits, `\x`))
	switch {
	case err != nil || len(hash) != sha256.Size:
		return none, errors.New("a SHA-256 hash is 64 hexadecimal digits, and this is not; a key itself goes in the column named key")
	case [sha256.Size]byte(hash) == emptyKeyHash:
		return none, errors.New("this is the hash of an empty key; leave the cell blank if there is no key")
	}
	return [sha256.Size]byte(hash), nil
}

var (
	// thousandsOrFraction matches 1.200 and 1,200, which are 1200 in one country and 1.2 in another.
	thousandsOrFraction = regexp.MustCompile(`^[1-9]\d{0,2}[.,]\d{3}$`)
	// wholeNumber matches 1200, 1,200,000, 1.200.000 and 1 200, each perhaps with
	// a fraction of zero. Its groups leave the fraction out.
	wholeNumber = regexp.MustCompile(`^\+?(?:` +
		`(\d+)(?:[.,]0+)?|` +
		`([1-9]\d{0,2}(?:,\d{2,3})*,\d{3})(?:\.0+)?|` +
		`([1-9]\d{0,2}(?:\.\d{3})+)(?:,0+)?|` +
		`([1-9]\d{0,2}(?:[\p{Zs}'’]\d{3})+)(?:[.,]0+)?)$`)
	// withExponent matches 1.534E+03: the first digit, the others, and the exponent.
	withExponent = regexp.MustCompile(`^(\d)(?:[.,](\d+))?[eE]\+?(\d{1,2})$`)
	notDigit     = regexp.MustCompile(`\D`)
	// quotable matches a cell that a message may repeat, because it is too short
	// and plain to be a key in the wrong column.
	quotable = regexp.MustCompile(`^[-+\d.,E ]{1,7}$`)
)

// parseUsed reads an opening balance: a whole number, as spreadsheets format one.
func parseUsed(cell string) (int64, error) {
	if parts := withExponent.FindStringSubmatch(cell); parts != nil {
		exponent, _ := strconv.Atoi(parts[3]) // the pattern allows two digits at most
		// The number is exact only if it spells out every digit down to the units.
		if exponent > len(parts[2]) || strings.Trim(parts[2][exponent:], "0") != "" {
			return 0, errors.New("a number like 1.2E+03 may have been rounded; format the column as a whole number and save again")
		}
		cell = parts[1] + parts[2][:exponent]
	}
	groups := wholeNumber.FindStringSubmatch(cell)
	switch {
	case thousandsOrFraction.MatchString(strings.TrimPrefix(cell, "+")):
		return 0, fmt.Errorf("%q is ambiguous: the mark may set off thousands or a fraction; write digits only, such as %s", cell, notDigit.ReplaceAllString(cell, ""))
	case groups == nil && quotable.MatchString(cell):
		return 0, fmt.Errorf("%q is not a count of scans; write a whole number from 0 up, in digits only", cell)
	case groups == nil:
		return 0, errors.New("the value is not a count of scans; write a whole number from 0 up, in digits only, or leave the cell blank")
	}
	digits := notDigit.ReplaceAllString(strings.Join(groups[1:], ""), "")
	used, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || used > MaxUsed {
		return 0, fmt.Errorf("the value is more than %d, which is the limit", int64(MaxUsed))
	}
	return used, nil
}
