// Package sim is the ledger's deterministic simulator. All of it is in test
// files: real replicas and state machines run over a faulty log on a simulated
// clock, and an auditor with its own books checks what they decide.
//
// A seed fixes a whole run. Nothing here may read a real clock, start a
// goroutine within a run, or let the order of a map decide what happens next.
package sim
