package gate

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// exact lets no wait for a hold run out on a slow machine.
var exact = rig.Config{
	App:     "plan rate5 {\nrate 5 1h\n}\nplan hundred {\nscans 100\n}\nplan thousand {\nscans 1000\n}\nplan narrow {\nconcurrency 1\nqueue 2\n}",
	Handler: "reserve_wait 1m\ncost `json(\"pages\")`",
}

func TestLimitsAreExactOnOneNode(t *testing.T) {
	t.Parallel()
	testExactLimits(t, []site{start(t, exact)})
}

func TestLimitsAreExactOnThreeNodes(t *testing.T) {
	t.Parallel()
	testExactLimits(t, startThree(t, exact))
}

func testExactLimits(t *testing.T, sites []site) {
	s := sites[0]
	// customer returns an account's caller for each request, going round the nodes.
	customer := func(t *testing.T, plan string) func(int) caller {
		c := s.customer(t, plan)
		var callers []caller
		for _, other := range sites {
			callers = append(callers, c.at(other))
		}
		return func(i int) caller { return callers[i%len(callers)] }
	}

	t.Run("a burst gets exactly the window", func(t *testing.T) {
		c := customer(t, "rate5")
		var answers tally
		rig.Parallel(100, 100, func(i int) { answers.add(c(i).post("/extract")) })
		rig.Equal(t, "answers", answers.String(), "map[200:5 429 rate_limited:95]")
		c(0).owes(5)
	})

	t.Run("the last scan goes to one of many", func(t *testing.T) {
		c, calls := customer(t, "one"), s.backend.Calls()
		var answers tally
		var waiting []func() reply
		for i := range 50 {
			waiting = append(waiting, c(i).later(rig.Request{Path: "/extract?hold=last"}))
		}
		s.awaitMetric(t, "scanmeter_waiting_requests", 49)
		s.backend.Release("last")
		for _, answer := range waiting {
			answers.add(answer())
		}
		rig.Equal(t, "answers", answers.String(), "map[200:1 429 quota_exhausted:49]")
		rig.Equal(t, "calls of the backend", s.backend.Calls()-calls, 1)
	})

	t.Run("a failure leaves the last scan to the next", func(t *testing.T) {
		c := customer(t, "one")
		c(0).post("/extract?fail").is(200).has(used, "0")
		holder := c(1).later(rig.Request{Path: "/extract?fail&hold=failure"})
		s.awaitRunning(t, 1)
		next := c(2).later(rig.Request{Path: "/echo", Body: make([]byte, 100_000)})
		s.awaitMetric(t, "scanmeter_waiting_requests", 1)
		s.backend.Release("failure")
		holder().is(200).has(used, "0")
		next().is(200).has(used, "1", "X-Body-Length", "100000")
	})

	t.Run("a thousand requests get a hundred successes", func(t *testing.T) {
		c := customer(t, "hundred")
		var answers tally
		var delivered [101]atomic.Int64 // by the count in their header
		rig.Parallel(1000, 64, func(i int) {
			answer := c(i / 3).post([]string{"/extract?sleep=2ms", "/extract", "/extract?fail"}[i%3])
			answers.add(answer)
			if answer.JSON("success").Bool() {
				count, _ := strconv.Atoi(answer.Header.Get(used))
				delivered[min(count, 100)].Add(1)
			}
		})
		for count := range delivered {
			rig.Equal(t, fmt.Sprint("successes that were number ", count), delivered[count].Load(), int64(min(count, 1)))
		}
		rig.Equal(t, "answers of 200 or quota_exhausted", answers.counts["200"]+answers.counts["429 quota_exhausted"], 1000)
		for i := range sites {
			c(i).owes(100)
		}
	})

	t.Run("pages of mixed sizes are charged exactly", func(t *testing.T) {
		c, random := customer(t, "thousand"), rand.New(rand.NewPCG(1, 2))
		paths := make([]string, 400)
		for i := range paths {
			paths[i] = fmt.Sprintf("/extract?pages=%d&sleep=%dms%s", 1+random.IntN(20), random.IntN(10), []string{"", "", "&fail"}[random.IntN(3)])
		}
		var answers tally
		var delivered atomic.Int64
		count := func(answer reply) reply {
			if answer.JSON("success").Bool() {
				delivered.Add(answer.JSON("pages").Int())
			}
			return answer
		}
		rig.Parallel(len(paths), 64, func(i int) { answers.add(count(c(i).post(paths[i]))) })
		rig.Equal(t, "answers of the expected kinds", answers.counts["200"]+answers.counts["402 insufficient_scans"]+answers.counts["429 quota_exhausted"], len(paths))
		c(1).owes(delivered.Load())
		fresh := c(0).withNewKey() // the first may be paused, after results that cost more than was left
		for i := 0; i <= 1000 && count(fresh.at(c(i).site).post("/extract")).Status == http.StatusOK; i++ {
			c(i + 1).owes(delivered.Load())
		}
		rig.Equal(t, "pages delivered", delivered.Load(), 1000)
	})

	t.Run("requests queue for the account's places", func(t *testing.T) {
		c := customer(t, "narrow")
		var waiting []func() reply
		for i := range 3 {
			waiting = append(waiting, c(i).later(rig.Request{Path: "/extract?hold=place"}))
		}
		s.awaitMetric(t, "scanmeter_queue_depth", 2)
		s.awaitRunning(t, 1)
		c(0).post("/extract").refused(503, "queue_full").says("1 running and 2 waiting")
		s.backend.Release("place")
		for _, answer := range waiting {
			answer().is(200)
		}
		c(0).owes(3)
	})
}
