package problem

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// lookEvery is how often a patrol looks again at what it has doubts about.
	lookEvery = time.Second
	// damagedEvery is how often it looks whether what is damaged has become readable.
	damagedEvery = 5 * time.Second
)

// Patrol reads stored items of one kind in the background, so that damage is
// found before a client meets it, and keeps one problem open while any is damaged.
//
// It reads all items when the node first becomes ready, and then at intervals. An item
// counts as damaged once two looks in a row have failed, because a server that
// is stopping or has just lost the lead may answer wrongly once.
//
// Its methods are safe for concurrent use.
type Patrol[Item cmp.Ordered] struct {
	mu       sync.Mutex
	failures map[Item]int // of each item in doubt: how many looks in a row have failed
}

// PatrolConfig says what a [Patrol] looks at.
type PatrolConfig[Item cmp.Ordered] struct {
	Board   *Board
	Subject Subject
	// Every is the time between two readings of all items.
	Every time.Duration
	// AfterOutage has all items read again whenever the node has not been ready, since the store may
	// come back with less than it had. It is for items that are cheap to read.
	AfterOutage bool
	// Ready returns nil while the node knows what should be stored.
	Ready func() error
	// Survey reads all items, and returns those that failed. After an error it is called again.
	Survey func(context.Context) ([]Item, error)
	// Look reads one item. Its error means that the store did not answer, which proves nothing.
	Look func(context.Context, Item) (sound bool, err error)
	// Describe words the problem. It is given at least one item.
	Describe func(damaged []Item) (what, remedy string)
}

// Doubt makes the patrol look at an item soon.
func (p *Patrol[Item]) Doubt(item Item) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.failures == nil {
		p.failures = map[Item]int{}
	}
	if _, known := p.failures[item]; !known {
		p.failures[item] = 0
	}
}

// IsDamaged reports whether the patrol has found an item damaged.
func (p *Patrol[Item]) IsDamaged(item Item) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failures[item] >= 2
}

// doubted returns the items in doubt, damaged ones included, in order.
func (p *Patrol[Item]) doubted() []Item {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Sorted(maps.Keys(p.failures))
}

// Run patrols until ctx ends.
func (p *Patrol[Item]) Run(ctx context.Context, config PatrolConfig[Item]) {
	var surveyed, lookedAtDamaged time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(lookEvery):
		}
		if config.Ready() != nil {
			if config.AfterOutage {
				surveyed = time.Time{}
			}
			continue
		}
		if time.Since(surveyed) >= config.Every {
			failed, err := config.Survey(ctx)
			for _, item := range failed {
				p.Doubt(item)
			}
			if err == nil {
				surveyed = time.Now()
			}
		}
		items := p.doubted()
		if time.Since(lookedAtDamaged) >= damagedEvery {
			lookedAtDamaged = time.Now()
		} else {
			items = slices.DeleteFunc(items, p.IsDamaged)
		}
		p.look(ctx, config, items)
		p.report(config)
	}
}

func (p *Patrol[Item]) look(ctx context.Context, config PatrolConfig[Item], items []Item) {
	for _, item := range items {
		sound, err := config.Look(ctx, item)
		if err != nil {
			return
		}
		p.mu.Lock()
		if sound {
			delete(p.failures, item)
		} else {
			p.failures[item]++
		}
		p.mu.Unlock()
	}
}

func (p *Patrol[Item]) report(config PatrolConfig[Item]) {
	damaged := slices.DeleteFunc(p.doubted(), func(item Item) bool { return !p.IsDamaged(item) })
	if len(damaged) == 0 {
		config.Board.Clear(config.Subject)
		return
	}
	what, remedy := config.Describe(damaged)
	config.Board.Report(Problem{Subject: config.Subject, What: what, Remedy: remedy})
}
