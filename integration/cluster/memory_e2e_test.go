//go:build e2e

package cluster

import "testing"

func TestMemoryStaysLevelUnderAHundredThousandUnknownKeys(t *testing.T) {
	floodWithUnknownKeys(t, 100_000)
}
