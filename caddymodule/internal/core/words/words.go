// Package words puts counts into sentences.
package words

import (
	"fmt"
	"strings"
)

// Count returns a number with its noun, as in "1 scan" and "2000 scans". The noun's plural must end in a plain s.
func Count[N ~int | ~int64 | ~uint64](n N, noun string) string {
	return fmt.Sprintf("%d %s", n, Agree(n, noun, noun+"s"))
}

// Agree returns the form of a word that goes with a count, such as "is" or "are".
func Agree[N ~int | ~int64 | ~uint64](n N, one, many string) string {
	if n == 1 {
		return one
	}
	return many
}

// Some lists the first ten items, and says how many more there are.
func Some[Item any](items []Item) string {
	const most = 10
	var shown []string
	for _, item := range items[:min(most, len(items))] {
		shown = append(shown, fmt.Sprint(item))
	}
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(shown, ", "), len(items)-most)
	}
	return strings.Join(shown, ", ")
}
