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
)

var (
	scientific = regexp.MustCompile(`^\d([.,]\d+[eE][+-]?|[eE][+-])\d{1,3}$`)
	// formulaError matches #N/A, #REF!, #NAME? and the like, in any language.
	formulaError = regexp.MustCompile(`^#(N/[ADV]|NV|[\p{Lu}/0¡¿]+[!?]|#+)$`)
	// noValue is how exports and people write that there is none. As a key, any
	// client could guess it.
	noValue = []string{"null", "nil", "none", "nan", "n/a", "na", "undefined", `\n`, "-", "--", "–", "—"}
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
	case len(cell) > len(`=""`) && strings.HasPrefix(cell, `="`) && strings.HasSuffix(cell, `"`):
		return cell[2 : len(cell)-1], nil
	}
	return cell, nil
}

func parseKey(cell string) (string, error) {
	key, err := parseText(cell)
	if err == nil && slices.ContainsFunc(noValue, func(word string) bool { return strings.EqualFold(word, key) }) {
		return "", errors.New("the value is a placeholder, such as NULL; leave the cell blank if there is no key")
	}
	return key, err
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
	// thousandsOrFraction is a thousand times more in one country than in another.
	thousandsOrFraction = regexp.MustCompile(`^[1-9]\d{0,2}[.,]\d{3}$`)
	// wholeNumber has digits, grouped or not, and then perhaps a fraction of zero
	// after a mark that is not the one between the groups.
	wholeNumber = regexp.MustCompile(`^\+?(?:` +
		`(\d+)(?:[.,]0+)?|` +
		`([1-9]\d{0,2}(?:,\d{2,3})*,\d{3})(?:\.0+)?|` +
		`([1-9]\d{0,2}(?:\.\d{3})+)(?:,0+)?|` +
		`([1-9]\d{0,2}(?:[\p{Zs}'’]\d{3})+)(?:[.,]0+)?)$`)
	// withExponent is exact only if it spells out every digit down to the units.
	withExponent = regexp.MustCompile(`^(\d)(?:[.,](\d+))?[eE]\+?(\d{1,2})$`)
	notDigit     = regexp.MustCompile(`\D`)
	// quotable is too short and plain to be a key in the wrong column.
	quotable = regexp.MustCompile(`^[-+\d.,E ]{1,12}$`)
)

func parseUsed(cell string) (int64, error) {
	digits := cell
	if m := withExponent.FindStringSubmatch(cell); m != nil {
		exponent, _ := strconv.Atoi(m[3]) // the pattern allows two digits at most
		if exponent > len(m[2]) || strings.Trim(m[2][exponent:], "0") != "" {
			return 0, errors.New("a number like 1.2E+03 may have been rounded; format the column as a whole number and save again")
		}
		digits = m[1] + m[2][:exponent]
	} else if notDigit.MatchString(cell) {
		groups := wholeNumber.FindStringSubmatch(cell)
		switch {
		case thousandsOrFraction.MatchString(strings.TrimPrefix(cell, "+")):
			return 0, fmt.Errorf("%q is ambiguous: the mark may set off thousands or a fraction; write digits only, such as %s", cell, notDigit.ReplaceAllString(cell, ""))
		case groups == nil && quotable.MatchString(cell):
			return 0, fmt.Errorf("%q is not a count of scans; write a whole number from 0 up, in digits only", cell)
		case groups == nil:
			return 0, errors.New("the value is not a count of scans; write a whole number from 0 up, in digits only, or leave the cell blank")
		}
		digits = notDigit.ReplaceAllString(strings.Join(groups[1:], ""), "")
	}
	used, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || used > MaxUsed {
		return 0, fmt.Errorf("the value is more than %d, which is the limit", int64(MaxUsed))
	}
	return used, nil
}
