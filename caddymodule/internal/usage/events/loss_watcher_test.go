package events_test

import "testing"

func TestAStartingNodeChecksTheNewest256Messages(t *testing.T) {
	t.Parallel()
	s := embedded(t)
	for s.state().Last < 256+10 {
		s.chargeMany(64, 64, "") // which makes a message on most shards
		s.publish()
	}
	// NATS counts a damaged message as present, so only reading it shows the loss.
	alarmsWithDamaged := func(seq uint64) int {
		return s.alarmsOn(&blindStream{Stream: s.stream, from: seq, to: seq, skips: true})
	}
	oldestChecked := s.state().Last - 255
	equal(t, "alarms for the message before the 256", alarmsWithDamaged(oldestChecked-1), 0)
	equal(t, "alarms for the oldest of the 256", alarmsWithDamaged(oldestChecked), 1)
}
