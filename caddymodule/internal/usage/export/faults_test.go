package export

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/integration/stripetest"
)

func TestEachScanIsBilledOnceThroughFaultsAndCrashes(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				faults, random := rand.New(rand.NewPCG(seed, 1)), rand.New(rand.NewPCG(seed, 2))
				w.stripe.Misbehave(func(stripetest.Event) stripetest.Fault {
					return []stripetest.Fault{
						stripetest.RateLimit, stripetest.Unavailable, stripetest.Fail, stripetest.FailLate, stripetest.LoseAnswer, stripetest.Hang, 11: stripetest.None,
					}[faults.IntN(12)]
				})
				s, customers, want := w.newStore(), names(5), map[string]int64{}
				nodes := []*node{s.start(w.toStripe()), s.start(w.toStripe())}
				s.customers(customers...)
				var refunds []*quota.Refund
				for range 300 {
					customer, scans := customers[random.IntN(len(customers))], 1+random.Int64N(5)
					refunds = append(refunds, s.charge(customer, quota.Scans(scans)))
					want[customer] += scans
					switch at := random.IntN(len(refunds)); random.IntN(40) {
					case 0:
						nodes[at%2].crash()
						nodes[at%2] = s.start(w.toStripe())
					case 1:
						w.unreachable.Store(!w.unreachable.Load())
					case 2, 3, 4, 5:
						s.do(quota.Done, refunds[at])
						want[string(refunds[at].Charge.Account)] -= int64(refunds[at].Charge.Scans)
						refunds = slices.Delete(refunds, at, at+1)
					}
					time.Sleep(time.Duration(random.IntN(1000)) * time.Millisecond)
				}
				w.unreachable.Store(false)
				s.drain(20 * time.Minute)
				s.wantListed()
				running := map[string]int64{}
				for _, e := range w.stripe.Events() {
					running[e.Customer] += e.Value
					equal(t, "a correction came before its charge", running[e.Customer] < 0, false)
				}
				for _, customer := range customers {
					equal(t, customer, running[customer], want[customer])
				}
			})
		})
	}
}

func TestAfterDaysInWhichNothingCanHaveArrivedAllIsBilled(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		s, customers := w.newStore(), names(20)
		s.start(w.toStripe())
		s.customers(customers...)
		w.stripe.Misbehave(stripetest.Always(stripetest.RateLimit))
		for hour := range 60 {
			w.unreachable.Store(hour%10 < 5)
			s.chargeEach(customers...)
			time.Sleep(soon)
			s.skip(time.Hour)
		}
		w.stripe.Misbehave(nil)
		s.drain(soon)
		s.wantListed()
		for _, customer := range customers {
			equal(t, customer, w.stripe.Total(customer), 60)
		}
	})
}

// Any 503 may hide an arrival.
func TestADayOf503sLeavesFewItemsInDoubt(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		s, customers := w.newStore(), names(60)
		s.start(w.toStripe())
		s.customers(customers...)
		w.stripe.Misbehave(stripetest.Always(stripetest.Unavailable))
		for range 25 {
			s.chargeEach(customers...)
			time.Sleep(5 * time.Second)
			s.skip(time.Hour)
		}
		w.stripe.Misbehave(nil)
		s.drain(soon)
		listed := s.listed()
		if len(listed) < maxInFlight || len(listed) > maxInFlight+9 {
			t.Fatalf("%d items are listed", len(listed))
		}
		s.resolve(false, s.wantListed(slices.Repeat([]quota.Hindrance{quota.InDoubt}, len(listed))...)...)
		s.drain(soon)
		for _, customer := range customers {
			equal(t, customer, w.stripe.Total(customer), 25)
		}
	})
}

func TestADayOfProbesAddsNineDoubtsAndNeverStops(t *testing.T) {
	pace, items := newPacer(), make([]quota.ExportItem, 45)
	for i, name := range names(len(items)) {
		items[i] = quota.ExportItem{ID: quota.ItemID(i), Customer: quota.BillingID(name)}
	}
	began := time.Unix(0, 0)
	doubtful, lastProbe := 0, began
	for now := began; now.Sub(began) < day; now = now.Add(2 * time.Second) {
		chosen := pace.choose(slices.Clone(items), now)
		for _, item := range chosen {
			if item.Doubts == 0 {
				doubtful++
			}
			items[item.ID].Tries++
			items[item.ID].Doubts++
			pace.start(items[item.ID], now)
			lastProbe = now
		}
		for _, item := range chosen {
			pace.end(attempt{items[item.ID], outcome{ItemReport: quota.ItemReport{Fate: quota.MayHaveArrived}}}, now)
		}
		equal(t, "a long pause", now.Sub(lastProbe) > 5*time.Second, false)
	}
	equal(t, "items in doubt", doubtful, maxInFlight+9)
}

func TestATryBeforeACrashIsRepeatedFor23HoursAndListedAfter(t *testing.T) {
	for away, want := range map[time.Duration][]quota.Hindrance{23*time.Hour - time.Minute: nil, 23 * time.Hour: {quota.InDoubt}, 3 * day: {quota.InDoubt}} {
		t.Run(away.String(), func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				s := w.newStore()
				n := s.start(w.toStripe())
				s.customers("acme")
				w.stripe.Misbehave(stripetest.Always(stripetest.Hang))
				s.charge("acme", 3)
				w.await("it has arrived", soon, func() bool { return w.stripe.Total("acme") == 3 })
				n.crash()
				w.stripe.Misbehave(nil)
				s.charge("acme", 4)
				s.skip(away)
				s.start(w.toStripe())
				s.drain(soon)
				equal(t, "billed", w.stripe.Total("acme"), 7)
				s.wantListed(want...)
			})
		})
	}
}

func TestCustomersWhoseRequestsAlwaysFailHoldUpNoOther(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		w.stripe.Misbehave(func(e stripetest.Event) stripetest.Fault {
			return map[string]stripetest.Fault{"limited": stripetest.RateLimit, "failing": stripetest.Fail, "hanging": stripetest.Hang}[e.Customer]
		})
		s := w.newStore()
		s.start(w.toStripe())
		s.customers("limited", "failing", "hanging", "good")
		for round := range int64(10) {
			s.chargeEach("limited", "failing", "hanging")
			time.Sleep(time.Minute)
			s.charge("good", 1)
			w.await("the good customer is billed", soon, func() bool { return w.stripe.Total("good") == round+1 })
		}
	})
}

func TestRetryAfterIsHonouredUpToFiveMinutes(t *testing.T) {
	for header, want := range map[string]time.Duration{"40": 40 * time.Second, "86400": maxRetryAfter, "99999999999": maxRetryAfter} {
		t.Run(header, func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				var requests atomic.Int64
				w.serve(http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) {
					requests.Add(1)
					rw.Header().Set("Retry-After", header)
					rw.WriteHeader(http.StatusTooManyRequests)
				}))
				s := w.newStore()
				s.start(w.toStripe())
				s.start(w.toStripe())
				s.customers("acme")
				s.charge("acme", 1)
				time.Sleep(want)
				equal(t, "requests", requests.Load(), 1)
				w.serve(w.stripe)
				s.drain(soon)
			})
		})
	}
}

func TestEventsThatAreGoneAreListedAndTheRestIsSent(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		s := w.newStore()
		s.start(w.toStripe()).stop()
		s.customers("acme")
		s.charge("acme", 1)
		before := s.own.LastEvent()
		gone := s.charge("acme", 2)
		s.charge("acme", 4)
		s.lose(before, before+1, &quota.Loss{})
		n := s.start(w.toStripe())
		time.Sleep(time.Minute)
		equal(t, "billed while the loss may be repaired", w.stripe.Total("acme"), 1)
		contains(t, "the warning", n.warnings(), "cannot read the usage events")

		s.lose(before, before+1, &quota.Loss{Accepted: true})
		s.drain(soon)
		equal(t, "billed", w.stripe.Total("acme"), 5)
		equal(t, "the last that is gone", s.wantListed(quota.EventsGone)[0].Through, before+1)

		time.Sleep(time.Second)
		s.do(quota.Done, gone, s.charge("acme", 8))
		s.drain(soon)
		equal(t, "billed after both refunds", w.stripe.Total("acme"), 5)
		equal(t, "the listed correction", s.wantListed(quota.EventsGone, quota.ChargeNotSent)[1].Scans, -2)
	})
}

func TestAFullListMakesTheExportWaitAndDropsNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		s := w.newStore()
		n := s.start(w.toStripe())
		s.do(quota.Done,
			&quota.QueueExport{Name: StripeName, Items: slices.Repeat([]quota.ExportItem{{Listed: quota.EventsGone}}, 2500)},
			&quota.QueueExport{Name: StripeName, Items: slices.Repeat([]quota.ExportItem{{Listed: quota.EventsGone}}, 2500)},
			&quota.QueueExport{Name: StripeName, Items: slices.Repeat([]quota.ExportItem{{Listed: quota.EventsGone}}, 2500)},
			&quota.QueueExport{Name: StripeName, Items: slices.Repeat([]quota.ExportItem{{Listed: quota.EventsGone}}, 2499)},
			&quota.StepExport{Name: StripeName, Release: true})
		w.stripe.Misbehave(func(e stripetest.Event) stripetest.Fault {
			return map[string]stripetest.Fault{"bad": stripetest.Refuse}[e.Customer]
		})
		s.customers("bad", "good")
		s.chargeEach("bad", "good")
		time.Sleep(soon)
		equal(t, "listed", s.export().Listed, quota.MaxExportItems)
		equal(t, "billed", w.stripe.Total("good"), 0)
		equal(t, "the state", n.Statuses()[0].State, Full)
		contains(t, "the warning", n.warnings(), "its list is full")
		s.resolve(true, s.listed()[0])
		s.drain(soon)
		equal(t, "billed once there is room", w.stripe.Total("good"), 1)
	})
}
