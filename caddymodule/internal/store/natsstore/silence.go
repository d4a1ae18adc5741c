package natsstore

import (
	"time"

	"go.uber.org/zap"
)

// A server that is cut off from its peers still answers pings, so the client library stays with it.
// This file notices such a server by the log's silence, and dials again. The cause may be only an
// election, but dialling does no harm then, and waiting to be sure would use up the time that clients
// wait. A single URL is dialled again too, since it may be a name or a load balancer for several servers.

// leadsAloneFor is more than the 20 s for which a leader that is cut off may go on answering reads.
const leadsAloneFor = 25 * time.Second

// noteSilence records whether a read went unanswered, and dials again at the second in a row.
func (s *Store) noteSilence(silent bool) {
	since := s.silentSince.Load()
	switch {
	case !silent || s.embedded != nil || !s.conn.IsConnected():
		s.silentSince.Store(nil)
	case since == nil:
		s.silentSince.Store(new(time.Now()))
	case time.Since(*since) > attemptWithin/2:
		s.dialAgain("the log does not answer")
	}
}

// noteUnansweredAppend dials again at the second in a row on one connection, since the server may be a leader that
// does not know yet that it is cut off. A longer stall has another cause, which dialling would only hide.
func (s *Store) noteUnansweredAppend(before stall, sentOn uint64) {
	sameConnection := before.connection == sentOn && sentOn == s.connection()
	if sameConnection && time.Since(before.since) < leadsAloneFor && s.conn.ConnectedClusterName() != "" {
		s.dialAgain("the log takes no entries")
	}
}

func (s *Store) dialAgain(symptom string) {
	s.silentSince.Store(nil)
	s.logger.Warn(symptom+" through this server, so the node dials again", zap.String("server", s.conn.ConnectedServerName()))
	_ = s.conn.ForceReconnect() // it fails only once the store is closed
}
