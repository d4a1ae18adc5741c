package events

import (
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// query is one search for a receipt: what it looks for, and the newest match so far.
type query struct {
	Scope
	// text occurs in every event that matches. Other events need not be decoded.
	text  []byte
	match func(request quota.RequestID, clientID string, admitted, ended time.Time) bool
	// unique says that only one request can match.
	unique bool

	mu         sync.Mutex
	found      *Receipt // the one that was admitted last
	lost       []quota.Loss
	deliveries deliveries
}

// queryFor returns the search for one of our ids.
func queryFor(scope Scope, request quota.RequestID) *query {
	return &query{
		Scope: scope, text: member("request_id", request.String()), unique: true, deliveries: deliveries{},
		match: func(id quota.RequestID, _ string, _, _ time.Time) bool { return id == request },
	}
}

func (q *query) shard() Shard {
	if q.Account == "" {
		return AnyShard
	}
	return ShardOf(q.Account)
}

func (q *query) satisfied() bool { return q.found != nil }

// isAnsweredBy reports whether a search that has read back to a time can stop. A
// request that was admitted later than the match has also ended later than that.
func (q *query) isAnsweredBy(reached time.Time) bool {
	return q.found != nil && (q.unique || reached.Before(q.found.Admitted))
}

// newestOr returns when the newest match was admitted, or the given time if there is no match.
func (q *query) newestOr(none time.Time) time.Time {
	if q.found == nil {
		return none
	}
	return q.found.Admitted
}

// search takes the matches in a message.
func (q *query) search(m *Message) error {
	for stored := range storedWith(m.Data, q.text) {
		var e Event
		if err := json.Unmarshal(stored, &e); err != nil {
			return fmt.Errorf("message %d of the usage stream is no batch of events: %w", m.Seq, err)
		}
		q.take(&e)
	}
	return nil
}

// take keeps what an event says of a delivery, or its receipt if that is the newest match.
func (q *query) take(e *Event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	d := &e.Data
	switch {
	case e.Type.IsDelivery():
		q.deliveries.note(e)
	case e.Type.endsHold() && q.ShowsEvent(e) && q.match(d.Request, d.ClientID, d.Admitted, e.Time):
		q.keep(e.receipt())
	}
}

// keep keeps a receipt if it is the newest. It replaces an earlier one for the
// same request, as when a hold that was open a moment ago has ended.
func (q *query) keep(receipt Receipt) {
	if q.found == nil || lastAdmittedFirst(receipt, *q.found) <= 0 {
		q.found = &receipt
	}
}
