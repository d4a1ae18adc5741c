// Package limits tests the built binary at the edge of its limits, and far past
// them under caps that the operating system enforces.
package limits
