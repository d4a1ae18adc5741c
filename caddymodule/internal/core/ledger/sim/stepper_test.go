package sim

import (
	"slices"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// stepper follows the log with each command in an entry of its own, so
// that the auditor learns which command caused which notice.
type stepper struct {
	state   *quota.State
	batches map[quota.Incarnation]uint64 // the last one of the log
	steps   map[quota.Incarnation]uint64 // the last one given to state
}

func newStepper() *stepper {
	return &stepper{state: quota.New(), batches: map[quota.Incarnation]uint64{}, steps: map[quota.Incarnation]uint64{}}
}

// notices applies an entry. It returns the notices that its time caused, and then those of each command that counts.
func (s *stepper) notices(rec quota.Record, entry quota.Entry) [][]quota.Notice {
	author, empty := entry.Incarnation, entry
	empty.Batch, empty.Commands = 0, nil
	byCause := [][]quota.Notice{s.apply(rec, empty)}
	if entry.Batch != s.batches[author]+1 {
		return byCause
	}
	s.batches[author]++
	for _, command := range entry.Commands {
		s.steps[author]++
		byCause = append(byCause, s.apply(rec, quota.Entry{Incarnation: author, Batch: s.steps[author], Commands: []quota.Command{command}}))
	}
	return byCause
}

func (s *stepper) apply(rec quota.Record, entry quota.Entry) []quota.Notice {
	rec.Entry = &entry
	effects, err := s.state.Apply(rec)
	check(err == nil, "a part of an entry cannot be applied: %v", err)
	return slices.Clone(effects.Notices)
}
