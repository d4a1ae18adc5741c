package events_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore/natstest"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

const day = 24 * time.Hour

// buy charges acme for a request whose answer can be replayed, and returns the command that says that it broke off.
func (s *site) buy(clientID string) *quota.Delivered {
	s.t.Helper()
	id := idAt(s.log.Now())
	retry := &quota.Retry{Key: quota.Digest(id), Fingerprint: quota.Digest{1}, For: 30 * day}
	s.do(quota.Admitted, &quota.Admit{Request: id, Account: "acme", Terms: terms, Reserve: 1, ClientID: clientID, Retry: retry})
	s.settle(id)
	purchase, _ := s.ledger.Purchase(retry.Key)
	return &quota.Delivered{Request: id, ClientID: clientID, Charge: purchase.Charge}
}

// busy publishes a number of messages on acme's shard, with a step of the clock before each.
func (s *site) busy(messages int, apart time.Duration) {
	for range messages {
		s.log.Step(apart)
		s.charge(neighbour(), "")
		s.publish()
	}
}

// wantDelivery checks what the receipt says of the delivery, in JSON, however it is asked for.
func (s *site) wantDelivery(d *quota.Delivered, want string) {
	s.t.Helper()
	byID := s.wantReceipt(d.Request.String(), time.Time{}, d.Request, events.OutcomeCharged)
	operators, err := s.receipts().Find(s.t.Context(), events.Scope{}, d.Request.String(), time.Time{})
	must(s.t, err)
	receipts := []events.Receipt{byID, operators, s.wantReceipt(d.ClientID, byID.Admitted, d.Request, events.OutcomeCharged)}
	// The search for the latest receipts shows what it has found in its time.
	natstest.Eventually(s.t, func() error {
		page, err := s.receipts().List(s.t.Context(), events.Listing{Scope: acme})
		recent := page.Receipts
		i := slices.IndexFunc(recent, func(r events.Receipt) bool { return r.Request == d.Request })
		if err != nil || i < 0 || deliveryOf(recent[i]) != want {
			return fmt.Errorf("the latest receipts are %+v (%w), want one with %s", recent, err, want)
		}
		return nil
	})
	for i, receipt := range receipts {
		equal(s.t, fmt.Sprint("the delivery in search ", i), deliveryOf(receipt), want)
	}
}

// deliveryOf returns the members of a receipt's JSON that follow the period.
func deliveryOf(receipt events.Receipt) string {
	encoded, _ := json.Marshal(receipt)
	_, rest, _ := strings.Cut(string(encoded), `"period":"`+receipt.Period.String()+`"`)
	return strings.Trim(rest, ",}")
}

func TestAReceiptShowsTheLastWordOnItsDeliveryAtEveryStage(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		s.limit(400*day, 1<<30)
		whole, broken := s.buy("whole"), s.buy("broken")
		archive := func() {
			s.chargeMany(20, 1, "")
			s.publish()
			s.busy(1, 0)
			_, err := s.history().Fit(t.Context(), 1<<20, 1<<20-s.state().Bytes-s.ledger.Kept().Archive.Bytes)
			must(t, err)
			equal(t, "messages that are not in the archive", s.state().Messages, 1)
		}
		for _, word := range []struct {
			sent  int64
			whole bool
		}{{0, false}, {700, false}, {900, true}} {
			broken.Sent, broken.Whole = word.sent, word.whole
			s.do(quota.Done, broken)
			for _, stage := range []func(){func() {}, s.publish, archive} {
				stage()
				s.wantDelivery(broken, fmt.Sprintf(`"delivered":%t,"bytes_sent":%d`, word.whole, word.sent))
			}
			s.pass(10 * day)
		}
		s.wantDelivery(whole, "")
	})
}

func TestASearchSkipsToTheEventsThatComeLongAfterTheirRequest(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		const between = 60
		s.log.Step(-25 * day)
		task := s.hold("acme", idAt(s.log.Now()), "")
		s.do(quota.Done, &quota.Track{Request: task, Task: quota.Digest{7}, Expire: 30 * day})
		began, whole, broken := s.log.Now(), s.buy("whole"), s.buy("broken")
		s.busy(3, time.Minute)
		s.do(quota.Done, broken)
		s.busy(between, 2*time.Minute)
		s.busy(between, 8*time.Hour)
		s.do(quota.Done, &quota.FailTask{Request: task, Reason: quota.ReasonNotSuccess})
		broken.Sent, broken.Whole = 900, true
		s.do(quota.Done, broken)
		s.busy(5, time.Hour)

		for what, search := range map[string]func(){
			"the task":          func() { s.wantReceipt(task.String(), time.Time{}, task, events.OutcomeFree) },
			"an unknown id":     func() { s.wantNone("acme", "unknown", began.Add(-29*time.Minute)) },
			"a whole delivery":  func() { s.wantReceipt(whole.Request.String(), time.Time{}, whole.Request, events.OutcomeCharged) },
			"a mended delivery": func() { s.wantReceipt(broken.Request.String(), time.Time{}, broken.Request, events.OutcomeCharged) },
		} {
			s.stream.reads.Store(0)
			search()
			if reads := s.stream.reads.Load(); reads > between*2/3 {
				t.Errorf("the search for %s asked for %d messages", what, reads)
			}
		}
		operators, err := s.receipts().Find(t.Context(), events.Scope{}, task.String(), time.Time{})
		must(t, err)
		equal(t, "the task's receipt, without an account", operators.Request, task)
		s.wantDelivery(broken, `"delivered":true,"bytes_sent":900`)
	})
}

// Other publishers take over at random, one of which is of a release that does not mark rare events.
func TestNoSearchSkipsItsEventWhoeverPublishes(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		random := rand.New(rand.NewPCG(13, 1))
		var open, ended []quota.RequestID
		var bought, broken []*quota.Delivered
		for i, step := range random.Perm(160) {
			s.log.Step(time.Duration(random.IntN(100)) * time.Second)
			step %= 20
			switch {
			case step == 0 || step == 6:
				open = append(open, s.hold("acme", idAt(s.log.Now()), ""))
			case step == 1 && len(open) > 0:
				ended, open = append(ended, s.settle(open[0])), open[1:]
			case step == 2 || step == 7:
				bought = append(bought, s.buy(fmt.Sprint("order ", i)))
			case step == 3 && len(bought) > 0:
				s.do(quota.Done, bought[0])
				broken, bought = append(broken, bought[0]), bought[1:]
			case step == 4:
				s.publisher = newPublisher(s.ledger, s.stream)
			case step == 5:
				s.publisher = newPublisher(s.ledger, &olderStream{Stream: s.stream})
			default:
				s.charge([]quota.AccountID{neighbour(), "other"}[i%2], "")
			}
			s.publish()
		}
		equal(t, "there are several of each", min(len(ended), len(broken)) >= 3, true)
		for _, id := range ended {
			s.wantReceipt(id.String(), time.Time{}, id, events.OutcomeCharged)
		}
		for _, d := range broken {
			receipt := s.wantReceipt(d.Request.String(), time.Time{}, d.Request, events.OutcomeCharged)
			equal(t, "the delivery", deliveryOf(receipt), `"delivered":false,"bytes_sent":0`)
		}
	})
}

func TestASearchAsksOnceForEachMessageOfAShortStream(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		id := s.charge("acme", "")
		s.busy(6, 0)
		s.stream.reads.Store(0)
		s.wantNone("acme", idAt(s.log.Now()).String(), time.Time{})
		s.wantReceipt(id.String(), time.Time{}, id, events.OutcomeCharged)
		if reads := s.stream.reads.Load(); reads > 2*6 {
			t.Errorf("two searches of 6 messages asked for %d", reads)
		}
	})
}
