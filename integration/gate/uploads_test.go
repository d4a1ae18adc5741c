package gate

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestTheBackendIsCalledOnlyOnceAnUploadIsWhole(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{App: "plan narrow {\nconcurrency 1\nscans 5\n}", Handler: "capacity 4"})

	t.Run("four slow uploads tie up nothing", func(t *testing.T) {
		c := s.customer(t, "narrow")
		var ends []func() reply
		for _, each := range []struct{ framing, start, end string }{
			{"Content-Length: 8", "page", "page"},
			{"Content-Length: 8", "page", "page"},
			{"Content-Length: 2000004", "page", strings.Repeat("x", 2_000_000)},
			{"Transfer-Encoding: chunked", "4\r\npage\r\n", "0\r\n\r\n"},
		} {
			upload := c.open(http.MethodPost, "/echo", each.framing)
			upload.write(each.start)
			ends = append(ends, func() reply {
				upload.write(each.end)
				return upload.reply()
			})
		}
		s.awaitMetric(t, "scanmeter_spool_bytes", 16)
		c.owes(0)
		s.awaitLoad(t, 0, 0)
		c.post("/x").is(200)
		rig.Equal(t, "calls", s.backend.Calls(), 1)
		for i, length := range []string{"8", "8", "2000004", "4"} {
			ends[i]().has("X-Body-Length", length).backendSaw("Content-Length", length)
		}
		c.owes(5)
	})

	t.Run("a refusal that needs no body comes before a large one", func(t *testing.T) {
		spent, limited := s.customer(t, "one"), s.customer(t, "rate2")
		for _, c := range []caller{spent, limited, limited} {
			c.post("/x").is(200)
		}
		begin := func(c caller) reply {
			upload := c.open(http.MethodPost, "/x", "Content-Length: 10000000")
			go func() { _, _ = io.CopyN(upload, endless{}, mebibyte) }() // the server reads some before it sends any answer
			return upload.reply()
		}
		begin(spent).refused(429, "quota_exhausted").has(remaining, "0", rateLimit, "1")
		begin(limited).refused(429, "rate_limited")
		begin(s.stranger(t)).refused(401, "unauthorized")
	})

	t.Run("a small body that is refused counts in the window", func(t *testing.T) {
		c := s.customer(t, "rate2")
		for _, left := range []string{"1", "0"} {
			upload := c.open(http.MethodPost, "/x", "Content-Length: 8")
			upload.write("page")
			rig.Must(t, upload.Conn.(interface{ CloseWrite() error }).CloseWrite())
			upload.reply().has(rateRemaining, left)
		}
		c.post("/x").refused(429, "rate_limited")
	})

	t.Run("an account's rate bounds its stalled small uploads", func(t *testing.T) {
		const withoutSlot, rate = 256, 2
		c := s.customer(t, "rate2")
		stall := func(count int) {
			for range count {
				c.open(http.MethodPost, "/x", "Content-Length: 8").write("page")
			}
		}
		stall(withoutSlot + rate)
		s.awaitMetric(t, "scanmeter_spool_bytes", 4*(withoutSlot+rate))
		refused := func() float64 { return s.Metric("scanmeter_decisions_total", `outcome="rate_limited"`) }
		before := refused()
		stall(10)
		rig.Eventually(t, soon, "the rest are refused unread", func() bool { return refused() == before+10 })
		s.customer(t, "five").do(rig.Request{Path: "/x", Body: []byte("page")}).is(200)
	})

	t.Run("an account that is suspended during its upload is refused", func(t *testing.T) {
		c := s.customer(t, "five")
		upload := c.open(http.MethodPost, "/x", "Content-Length: 8")
		upload.write("page")
		s.awaitMetric(t, "scanmeter_spool_bytes", 4)
		s.Run("account", "set", c.id, "--suspended=true")
		upload.write("page")
		upload.reply().refused(403, "account_suspended")
	})
}

func TestOneAccountsUploadsLeaveRoomForOthersAndShadowNeedsNone(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{App: "spool_size 8MiB", Site: below(map[string]string{"strict": "scanmeter", "shadow": "scanmeter {\nshadow\n}"})})
	greedy, other := s.customer(t, "open"), s.customer(t, "open")
	for range 4 {
		greedy.open(http.MethodPost, "/strict/x", "Content-Length: 2000000").write(strings.Repeat("x", mebibyte))
	}
	s.awaitMetric(t, "scanmeter_spool_bytes", 4*mebibyte)
	greedy.do(rig.Request{Path: "/strict/x", Body: make([]byte, 100_000)}).refused(503, "service_unavailable")

	other.do(rig.Request{Path: "/strict/echo", Body: make([]byte, 3_000_000)}).is(200).has("X-Body-Length", "3000000")
	other.post("/strict/padded?size=7000000").is(200)
	for _, upload := range []rig.Request{{Body: make([]byte, 9_000_000)}, {Stream: io.LimitReader(endless{}, 9_000_000)}} {
		upload.Path = "/shadow/echo"
		other.do(upload).has("X-Body-Length", "9000000", shadowHeader, "service_unavailable").is(200)
	}
	other.owes(4)
}

func TestASpareBackendGetsTheWholeUpload(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{Site: "scanmeter\nreverse_proxy BACKEND {\n@first status 500\nhandle_response @first {\nerror 500\n}\n}\n" +
		"handle_errors {\nrewrite /echo\nreverse_proxy BACKEND\n}"})
	s.customer(t, "five").do(rig.Request{Path: "/x?status=500", Body: []byte("page")}).is(200).has("X-Body-Length", "4", used, "1")
}

func TestAReceiptSaysThatADeliveryBrokeOff(t *testing.T) {
	t.Parallel()
	const size = 32 * mebibyte // more than sockets buffer
	s := start(t, rig.Config{})
	c := s.customer(t, "five")
	whole := c.post("/x").is(200).Header.Get(requestID)

	download := c.open(http.MethodGet, fmt.Sprint("/padded?declared&size=", size))
	answer := download.head()
	_, err := io.CopyN(io.Discard, answer.Body, mebibyte)
	rig.Must(t, err)
	rig.Must(t, download.Close())
	var receipt reply
	rig.Eventually(t, soon, "the receipt says so", func() bool {
		receipt = c.get("/v1/receipts/" + answer.Header.Get(requestID))
		return receipt.JSON("data.delivered").Raw == "false"
	})
	if sent := receipt.says(`"outcome":"charged"`).JSON("data.bytes_sent").Int(); sent < mebibyte || sent >= size {
		t.Errorf("the receipt says that %d bytes were sent", sent)
	}
	rig.Equal(t, "what the receipt of a whole answer says of it", c.get("/v1/receipts/"+whole).is(200).JSON("data.delivered").Raw, "")
	c.owes(2)
}

func TestShadowPassesOnAtOnceABodyThatItWouldNotRead(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{Handler: "shadow\nmax_request_size 1000"})
	c := s.customer(t, "five")
	c.open(http.MethodPost, "/x", "Content-Length: 1001").write("page")
	s.awaitRunning(t, 1)
	c.open(http.MethodPost, "/x", "Connection: Upgrade", "Upgrade: websocket", "Transfer-Encoding: chunked").write("4\r\npage\r\n")
	s.awaitRunning(t, 2)
}

func TestAReceiptSaysThatAClientHadLeftBeforeItsChargedAnswer(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{Handler: "capacity 1"})
	c := s.customer(t, "five")
	leaver := c.open(http.MethodPost, "/x?hold=left", "Content-Length: 0", "Idempotency-Key: order-7", requestID+": left")
	s.awaitRunning(t, 1)
	rig.Must(t, leaver.Close())
	next := c.later(rig.Request{})
	s.awaitLoad(t, 1, 1)
	s.backend.Release("left")
	next().is(200).has(used, "2")
	rig.Eventually(t, soon, "the receipt says so", func() bool {
		return c.get("/v1/receipts/left").JSON("data.[outcome,delivered,bytes_sent]").Raw == `["charged",false,0]`
	})
}
