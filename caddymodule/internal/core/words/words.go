// Package words puts counts into sentences.
package words

import "fmt"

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
