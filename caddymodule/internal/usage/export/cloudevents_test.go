package export

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cloudevents/sdk-go/v2/event"
	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// receiver reads batches with the CloudEvents SDK.
type receiver struct {
	mu      sync.Mutex
	status  func([]event.Event) int // nil, or 0, for 204
	ids     []string                // of all that it has taken, repeats included
	largest int
}

func (w *world) toReceiver() (*receiver, Destination) {
	r := new(receiver)
	w.serve(http.HandlerFunc(func(rw http.ResponseWriter, request *http.Request) {
		batch, err := cehttp.NewEventsFromHTTPRequest(request)
		if err != nil || request.Header.Get("Authorization") != "Bearer t0ken" || slices.ContainsFunc(batch, func(e event.Event) bool { return e.Validate() != nil }) {
			w.t.Errorf("a bad request: %v, %v", request.Header, err)
		}
		rw.WriteHeader(r.take(batch))
	}))
	destination, err := NewCloudEvents(receiverURL+"/api/v1/events", http.Header{"authorization": {"Bearer t0ken"}})
	equal(w.t, "the options' error", err, nil)
	return r, destination
}

func (r *receiver) take(batch []event.Event) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.status != nil && r.status(batch) != 0 {
		return r.status(batch)
	}
	r.largest = max(r.largest, len(batch))
	for _, e := range batch {
		r.ids = append(r.ids, e.ID())
	}
	return http.StatusNoContent
}

func (r *receiver) answer(status func([]event.Event) int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status = status
}

func (r *receiver) taken() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.ids)
}

func (s *store) eventIDs() (ids []string) {
	for _, e := range s.published {
		ids = append(ids, e.ID())
	}
	return ids
}

func sorted(ids []string) string { return strings.Join(slices.Sorted(slices.Values(ids)), " ") }

func TestEveryEventIsPostedOnceAndInOrderThroughAnOutage(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		s := w.newStore()
		r, destination := w.toReceiver()
		s.charge("before", 1)
		s.start(destination)
		w.unreachable.Store(true)
		for range 5 {
			s.chargeEach(names(700)...)
			time.Sleep(soon)
			s.skip(day)
		}
		w.unreachable.Store(false)
		s.drain(soon)
		equal(t, "all are taken in order", slices.Equal(r.taken(), s.eventIDs()[1:]), true)
		equal(t, "the largest batch", r.largest, maxRunEvents)
		s.wantListed()
	})
}

func TestABatchTakesNoMoreEventsOnceItHas512KiB(t *testing.T) {
	for size, want := range map[int]int{512<<10 - 1: 3, 512 << 10: 2} {
		batch := new(CloudEvents).collector(quota.ExportView{})
		for i, length := range []int{100, size - 100, 100, 100} { // the first two events have the size between them
			batch.add(&events.Entry{Cursor: events.Cursor{After: quota.EventNumber(i + 1)}, JSON: make([]byte, length)})
		}
		equal(t, fmt.Sprintf("the events in a batch whose first two have %d bytes", size), batch.items()[0].Events, want)
	}
}

func TestOnlyTheEventsOfARefusedAccountAreListed(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		s := w.newStore()
		r, destination := w.toReceiver()
		r.answer(func(batch []event.Event) int {
			switch {
			case len(batch) > 7:
				return http.StatusRequestEntityTooLarge
			case slices.ContainsFunc(batch, func(e event.Event) bool { return e.Subject() == "cus_3" }):
				return http.StatusBadRequest
			}
			return 0
		})
		s.start(destination)
		s.chargeEach(slices.Concat(names(9), names(9), slices.Repeat([]string{"busy"}, 30))...)
		s.drain(soon)
		listed := s.wantListed(quota.Refused)
		equal(t, "what is listed", fmt.Sprint(listed[0].Account, " ", listed[0].Events), "cus_3 2")
		r.answer(nil)
		s.resolve(false, listed...)
		s.drain(soon)
		equal(t, "taken", sorted(r.taken()), sorted(s.eventIDs()))
	})
}

func TestAReceiverThatRefusesOver16AccountsOfABatchStallsTheExport(t *testing.T) {
	for accounts, want := range map[int][]quota.Hindrance{maxRefusedAccounts: {quota.Refused}, maxRefusedAccounts + 1: nil} {
		t.Run(fmt.Sprint(accounts), func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				s := w.newStore()
				r, destination := w.toReceiver()
				r.answer(func([]event.Event) int { return http.StatusBadRequest })
				s.start(destination)
				s.chargeEach(names(accounts)...)
				time.Sleep(soon)
				r.answer(nil)
				s.resolve(false, s.wantListed(want...)...)
				s.drain(soon)
				equal(t, "taken", sorted(r.taken()), sorted(s.eventIDs()))
			})
		})
	}
}

func TestEventsOfABackupAreRepeatedOnlyWhileTheReceiverKnowsThem(t *testing.T) {
	for age, want := range map[time.Duration][]quota.Hindrance{time.Hour: nil, day: {quota.InDoubt}} {
		t.Run(age.String(), func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				s := w.newStore()
				r, destination := w.toReceiver()
				s.start(destination).stop()
				s.charge("acme", 1)
				restore := s.backUp()
				s.skip(age)
				s, _ = restore(destination)
				s.charge("acme", 1)
				s.do(quota.Done, &quota.ResumeExport{Name: CloudEventsName})
				s.drain(soon)
				s.wantListed(want...)
				equal(t, "taken", sorted(r.taken()), sorted(s.eventIDs()[len(want):]))
			})
		})
	}
}

func TestAHeaderIsCheckedWithoutShowingItsValue(t *testing.T) {
	for want, header := range map[string]http.Header{
		"without a colon": {"Authorization: s3cret": {"x"}},
		"line break":      {"Authorization": {"s3cret\r\nX: y"}},
		"cannot be set":   {"content-type": {"s3cret"}},
	} {
		_, err := NewCloudEvents(receiverURL, header)
		contains(t, "the error", fmt.Sprint(err), want)
		equal(t, "the value is shown", strings.Contains(err.Error(), "s3cret"), false)
	}
}
