package cli

import (
	"errors"
	"strconv"
	"time"

	"github.com/caddyserver/caddy/v2"
)

// decimal is a flag's whole number. The flag package's own would read 010 as eight.
type decimal int64

func (d *decimal) Set(text string) error {
	value, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return errors.New("it must be a whole number, in digits")
	}
	*d = decimal(value)
	return nil
}

func (d *decimal) String() string { return strconv.FormatInt(int64(*d), 10) }

func (*decimal) Type() string { return "int" }

// parseExpiry reads a time, a date, which is its first moment in UTC, or a duration from now.
func parseExpiry(text string, now time.Time) (time.Time, error) {
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil && !t.IsZero() {
			return t, nil
		}
	}
	if d, err := caddy.ParseDuration(text); err == nil {
		return now.Add(d).Round(time.Millisecond), nil
	}
	return time.Time{}, errors.New("--expires takes a time (2030-01-31T12:00:00Z), a date (2030-01-31) or a duration (90d, 12h)")
}
