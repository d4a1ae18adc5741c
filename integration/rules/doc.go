// Package rules tests, on the built binary, what the ledger decides when an
// account's limits change while it has work in flight, and when its scans run short.
package rules
