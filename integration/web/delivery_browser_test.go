//go:build e2e

package web

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestE2EAReceiptOnThePageTellsOfABrokenDelivery(t *testing.T) {
	t.Parallel()
	n, backend := startSite(t, plans, "")
	backend.HandleFunc("/large", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"success": true, "pages": 1, "text": "%s"}`, strings.Repeat("a", 20<<20)) // more than the sockets hold
	})
	key := n.Account("acme", "starter")
	request := rig.Request{Key: key, Path: "/large", Header: http.Header{"Idempotency-Key": {"order-7"}}}
	id := n.Abandon(request).Get("X-Request-Id")
	awaitDelivered := func(want string) {
		rig.Eventually(t, patience, "delivered is "+want, func() bool {
			return n.Get(key, "/v1/receipts/"+id).JSON("data.delivered").Raw == want
		})
	}
	awaitDelivered("false")

	b := newBrowser(t)
	b.open(n.URL + "/usage")
	b.enter("#key", key, kb.Enter)
	b.see("#receipts", "Charged Not delivered: ", " bytes sent 1")
	b.fitsAPhone()

	n.Do(request)
	awaitDelivered("true")
	b.click("#refresh")
	b.see("#receipts", "Charged Delivered on a later try 1")
}
