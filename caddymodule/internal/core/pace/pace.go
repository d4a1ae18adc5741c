// Package pace makes long work give way to requests.
//
// Go lets a goroutine keep its core for 10 to 20 ms, and looks at the network only when a core has nothing
// to run. While the garbage collector has the other cores, a request waits that long at each of its steps.
// runtime.Gosched does not help, since the core then still has something to run. A sleep does.
package pace

import (
	"slices"
	"time"
)

const (
	// workFor is how long the work goes on between two pauses.
	workFor = 2 * time.Millisecond
	// pauseFor is the least pause. On Linux it takes about a millisecond.
	pauseFor = 100 * time.Microsecond
)

// Pacer times one piece of work. The zero value is ready for use. It is not safe for concurrent use.
type Pacer struct {
	resumed time.Time
}

// Step pauses if the work has gone on for a while. Call it after each item, with no lock held that a request needs.
func (p *Pacer) Step() {
	switch {
	case p.resumed.IsZero():
		p.resumed = time.Now()
	case time.Since(p.resumed) >= workFor:
		time.Sleep(pauseFor)
		p.resumed = time.Now()
	}
}

// SortFunc is [slices.SortFunc] for a list that may take a second to sort.
func SortFunc[Item any](list []Item, compare func(a, b Item) int) {
	const comparisonsPerStep = 1024 // reading the clock takes longer than a comparison
	var pacer Pacer
	comparisons := 0
	slices.SortFunc(list, func(a, b Item) int {
		comparisons++
		if comparisons%comparisonsPerStep == 0 {
			pacer.Step()
		}
		return compare(a, b)
	})
}
