package sim

import "github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"

// stepper follows the log with each command in an entry of its own, so
// that the auditor learns which command caused which notice and event.
type stepper struct {
	state   *quota.State
	batches map[quota.Incarnation]uint64 // the last one given to state
	notices []quota.Notice               // all of the present entry's so far

	entry quota.Entry // the one that is being applied, kept here to save allocating it
}

// effects are what one step has caused. They are valid until the next step.
type effects struct {
	notices []quota.Notice
	events  []quota.Event
}

func newStepper() *stepper {
	return &stepper{state: quota.New(), batches: map[quota.Incarnation]uint64{}}
}

// begin applies an entry without its commands, which shows what its time causes.
func (s *stepper) begin(rec quota.Record) effects {
	s.notices, s.entry = s.notices[:0], *rec.Entry
	s.entry.Batch, s.entry.Commands = 0, nil
	return s.apply(rec)
}

// command applies the entry's command of the given index.
func (s *stepper) command(rec quota.Record, i int) effects {
	author := rec.Entry.Incarnation
	s.batches[author]++
	s.entry = quota.Entry{Incarnation: author, Batch: s.batches[author], Commands: rec.Entry.Commands[i : i+1]}
	return s.apply(rec)
}

func (s *stepper) apply(rec quota.Record) effects {
	rec.Entry = &s.entry
	lastEvent := s.state.LastEvent()
	caused, err := s.state.Apply(rec)
	check(err == nil, "a part of an entry cannot be applied: %v", err)
	s.notices = append(s.notices, caused.Notices...)
	events := s.state.Unpublished()
	return effects{caused.Notices, events[len(events)-int(s.state.LastEvent()-lastEvent):]}
}
