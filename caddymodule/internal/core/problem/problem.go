// Package problem is how any part of a node tells the operator that something is
// damaged or failing. A problem is logged once, and until it is cleared it is shown
// by "caddy scanmeter status", fails "status --check" and counts in a metric.
package problem

import (
	"maps"
	"slices"
	"sync"

	"go.uber.org/zap"
)

// maxListed bounds a board. Problems beyond it are shown together, as one.
const maxListed = 100

// Subject names the thing that has a problem, such as "directory" or "job 1234".
// A subject has at most one problem at a time.
type Subject string

// others is the subject of the problems that did not fit on the board.
const others Subject = "others"

// Problem is something that is damaged or failing.
type Problem struct {
	Subject Subject
	// What says what is wrong, and names the thing: "the disk of /tmp is full".
	What string
	// Remedy is the step that recovers, as an order: "make room on it".
	Remedy string
	// Minor means that nothing is damaged and no client is affected, so nobody need be woken.
	Minor bool
}

// String is the line that the operator reads.
func (p Problem) String() string { return p.What + "; " + p.Remedy }

// Board holds a node's open problems, in memory. It is safe for concurrent use.
// A nil Board takes reports and forgets them.
type Board struct {
	logger *zap.Logger

	mu   sync.Mutex
	open map[Subject]Problem
}

// NewBoard returns an empty board that logs to logger.
func NewBoard(logger *zap.Logger) *Board {
	return &Board{logger: logger, open: map[Subject]Problem{}}
}

// Report opens a problem and logs it. If the subject has one already, Report only replaces its words.
func (b *Board) Report(p Problem) {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, known := b.open[p.Subject]; !known && len(b.open) >= maxListed {
		p = Problem{Subject: others, What: "there are more problems than can be listed", Remedy: "mend those that are listed, then restart this node"}
	}
	if _, known := b.open[p.Subject]; !known {
		level := zap.ErrorLevel
		if p.Minor {
			level = zap.WarnLevel
		}
		b.logger.Log(level, p.String(), zap.String("subject", string(p.Subject)))
	}
	b.open[p.Subject] = p
}

// Clear ends the subject's problem, if it has one.
func (b *Board) Clear(subject Subject) {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if p, known := b.open[subject]; known {
		delete(b.open, subject)
		b.logger.Info("a problem is over", zap.String("subject", string(subject)), zap.String("was", p.What))
	}
}

// Open returns the open problems, ordered by subject.
func (b *Board) Open() []Problem {
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	var problems []Problem
	for _, subject := range slices.Sorted(maps.Keys(b.open)) {
		problems = append(problems, b.open[subject])
	}
	return problems
}

// Count returns how many of the open problems are serious, and how many are minor.
func (b *Board) Count() (serious, minor int) {
	for _, p := range b.Open() {
		if p.Minor {
			minor++
		} else {
			serious++
		}
	}
	return serious, minor
}
