//go:build e2e

package cluster

import "testing"

func TestE2EMemoryStaysLevelUnderAHundredThousandUnknownKeys(t *testing.T) {
	floodWithUnknownKeys(t, 100_000)
}
