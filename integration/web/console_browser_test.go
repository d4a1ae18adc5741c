//go:build e2e

package web

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestE2EAnOperatorFindsAnAccountAndItsReceipts(t *testing.T) {
	t.Parallel()
	const odd = markup + " #a&b=c/%2F?"
	n := rig.Start(t, rig.Config{App: plans, Site: fmt.Sprintf("handle_path /internal/* {\n%sscanmeter_console\n}\nhandle {\nscanmeter {\n%s}\nreverse_proxy %s\n}",
		basicAuth(t, "", "operator"), paged, rig.NewBackend(t).Address)})
	b := newBrowser(t)
	b.openAs("operator", n.URL+"/internal/")
	b.see("body", "operator", "No accounts yet", "Cluster healthy", "Embedded")

	lines := []string{"spent,trial,,3", strings.Repeat("w", 256) + ",open,,500"}
	for i := range 45 {
		lines = append(lines, fmt.Sprintf("customer-%02d,starter,,%d", i, i))
	}
	importAccounts(t, n, lines...)
	n.Run("account", "create", odd, "--plan", "starter")
	key := strings.TrimSpace(n.Run("key", "create", odd, "--name", "Key "+markup))
	request := n.Post(key, "/extract?pages=91").Header.Get("X-Request-Id")
	awaitAccounts(t, n, "/internal/", "census.active", "47")
	n.Run("maintenance", "on")
	b.click("#refresh")
	b.see("body", "Accounts 48", "1–20 of 48", "Maintenance is on")
	b.see("#nearest", odd+" 9 of 100 left")
	b.fitsAPhone()

	b.click("#accounts .next")
	b.see("#accounts .range", "21–40 of 48")
	b.press(kb.Enter)
	b.see("#accounts", "41–48 of 48", "customer-00")
	rig.Equal(t, "focus on the last page", evaluate[string](b, `document.activeElement.className`), "next")

	b.click(`#census a[href*="exhausted"]`)
	b.see("#accounts", "1–1 of 1", "spent trial 3 / 3 100% Used up")
	b.click("a.brand")
	b.see("#accounts .range", "1–20 of 48")
	b.choose("#state", "Suspended")
	b.see("#rows", "No account matches")

	b.press("/")
	rig.Equal(t, "the focus after a slash", b.focused(), "search")
	b.enter("#search", "customer-", kb.Enter)
	b.see("#results", "1–20 of 45", "customer-44")
	b.click("#results .next")
	b.see("#results", "21–40 of 45")
	b.enter("#search", "<IMG", kb.Enter)
	b.see("#results", odd+" starter 91 / 100 91% Near limit")
	b.fitsAPhone()
	b.click("#results a")
	b.see("#account", odd, "9 scans left", "Today: 91 scans", "Key "+markup+" Active", request+" Charged 91", "You can look, but not make changes.")
	rig.Equal(t, "buttons that change something", evaluate[int](b, `document.querySelectorAll(".grant, .change-plan, .suspend, .refund, .revoke").length`), 0)
	b.fitsAPhone()
	evaluate[bool](b, `(history.back(), true)`)
	b.see("#results", odd)

	evaluate[string](b, `location.hash = "account=nobody"`)
	b.see("main", `There is no account "nobody"`, "All accounts")
}

func TestE2ETheOverviewAddsUpAndSaysWhoIsRefused(t *testing.T) {
	t.Parallel()
	n, backend := startSite(t, plans, "capacity 1 ocr")
	var lines []string
	for i, used := range slices.Concat(slices.Repeat([]int{20}, 29), slices.Repeat([]int{90}, 20), slices.Repeat([]int{100}, 5)) {
		lines = append(lines, fmt.Sprintf("elastic-%02d,elastic,key-of-elastic-%02[1]d,%d", i, used))
	}
	importAccounts(t, n, append(lines, "prepaid,starter,key-of-the-prepaid-one,100", "gone,starter,,7", "free,open,key-of-the-free-one,0")...)
	n.Run("grant", "prepaid", "50", "--reason", "Order", "--expires", "never")
	rig.Equal(t, "a request that credits pay for", n.Post("key-of-the-prepaid-one", "/extract?pages=4").Status, 200)
	n.Run("account", "set", "elastic-00", "--suspended")
	n.Run("account", "delete", "gone", "--yes")
	b := newBrowser(t)
	b.openAs("operator", n.URL+"/ops")

	t.Run("a filter tests its own condition", func(t *testing.T) {
		b := b.in(t)
		b.see("#census", "Accounts 56", "In overage 54", "Near limit 20", "Used up 5")
		for state, listed := range map[string]string{"In overage": "1–20 of 54", "Near limit": "1–20 of 20", "Used up": "1–5 of 5", "Suspended": "1–1 of 1"} {
			b.choose("#state", state)
			b.see("#accounts .range", listed)
			b.see("#rows", state, "In overage")
		}
	})

	t.Run("the totals are the statement's", func(t *testing.T) {
		b := b.in(t)
		b.see("#totals", "elastic 54 accounts 2,880 540 0 2,340", "starter 2 accounts 111 107 4 0", "2,991 647 4 2,340")
		month := evaluate[string](b, `document.querySelector("#month").value`)
		rig.Equal(t, "the statement", b.download("#statement-by-account"), n.Run("statement", "--month", month))
		rig.Equal(t, "the statement by key", b.download("#statement-by-key"), n.Run("statement", "--month", month, "--by", "key"))
		present, err := time.Parse("2006-01", month)
		rig.Must(t, err)
		offered := evaluate[[]string](b, `Array.from(document.querySelector("#month").options, (option) => option.value)`)
		rig.Equal(t, "the months on offer", len(offered), 13)
		for back, choice := range offered {
			rig.Equal(t, "a month on offer", choice, present.AddDate(0, -back, 0).Format("2006-01"))
		}
		b.choose("#month", evaluate[string](b, `document.querySelector("#month").options[1].text`))
		b.see("#totals", "No period that starts in this month has any usage.")
	})

	t.Run("who is refused", func(t *testing.T) {
		b := b.in(t)
		b.see("#refusals", "this node only", "No request was refused.")
		n.Run("key", "revoke", keyID("key-of-elastic-01"))
		for key, times := range map[string]int{"key-of-elastic-53": 4, "key-of-elastic-00": 3, "key-of-elastic-01": 2, "key-of-nobody": 1} {
			for range times {
				n.Post(key, "/extract")
			}
		}
		rig.Eventually(t, patience, "all are counted", func() bool { return get(n, as("operator"), "/ops?view=refusals").JSON("total").Int() == 10 })
		b.click("#refresh")
		b.see("#refusals", "elastic-53 No scans left 429 quota_exhausted", "elastic-00 Suspended 403 account_suspended 3",
			"elastic-01 No valid key 401 unauthorized Key "+keyID("key-of-elastic-01")+" is revoked. 2", "Not identified No valid key 401 unauthorized 1")
		b.fitsAPhone()
	})

	t.Run("the backend's errors and its queue", func(t *testing.T) {
		b := b.in(t)
		b.see("#verdict", "Cluster healthy")
		for range 5 {
			n.Post("key-of-the-free-one", "/extract?status=502")
			n.Post("key-of-the-free-one", "/extract")
		}
		var waiting sync.WaitGroup
		defer waiting.Wait()
		defer backend.Release("busy")
		for range 2 {
			waiting.Go(func() { n.Post("key-of-the-free-one", "/extract?hold=busy") })
		}
		b.see("#health", "Last hour 5 of 11 calls failed", "status 502", "ocr 1 of 1 place in use 1 waiting")
		b.see("#verdict", "1 warning")
	})

	t.Run("a suspended account says so", func(t *testing.T) {
		b := b.in(t)
		b.click(`#refusals a[href$="elastic-00"]`)
		b.see("#account h1", "Suspended", "In overage")
		b.see("#account", "The account is suspended. The next request is refused with 403", "403 account_suspended 3 requests")
		lacks(t, "its page", b.text("#account"), "On track", "At this pace")
	})
}

func TestE2ETheBadgeIsNeverGreenAfterAFailure(t *testing.T) {
	t.Parallel()
	nats := rig.StartNATS(t, 1)
	n := rig.Start(t, rig.Config{Store: nats.Store(), App: plans, Site: basicAuth(t, "", "operator") + "scanmeter_console"})
	n.Run("account", "create", "acme", "--plan", "starter")
	b := newBrowser(t)
	b.openAs("operator", n.URL+"/")
	b.see("body", "Cluster healthy", "NATS n0", "acme")

	n.Pause()
	b.see("#verdict", "No news for")
	b.see("#health", "has not reported lately")
	n.Resume()
	b.see("#verdict", "Cluster healthy")

	nats.Servers[0].Kill()
	b.see("body", "Not ready", "Not connected")
	rig.Eventually(t, patience, "accounts cannot be read", func() bool { return get(n, as("operator"), "/?view=accounts").Status == 503 })
	b.click("#refresh")
	b.see("#accounts", "Accounts cannot be read just now")
	b.see("#totals", "cannot be read just now")
	lacks(t, "the page", b.text("main"), "acme", "with usage")

	evaluate[string](b, `location.hash = "account=acme"`)
	n.Kill()
	b.see("#verdict", "Health unknown")
}

func TestE2ETheConsoleShowsAnExportFailAndRecover(t *testing.T) {
	t.Parallel()
	var mended atomic.Bool
	receiver := rig.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !mended.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	n, _ := startSite(t, plans+"\nexport cloudevents http://"+receiver, "")
	b := newBrowser(t)
	b.openAs("operator", n.URL+"/ops")
	b.see("#health", "cloudevents Running", "0 sent")

	n.Post(n.Account("acme", "starter"), "/extract")
	b.see("#health", "cloudevents Failing", "answered 503")
	lacks(t, "the badge", b.text("#verdict"), "healthy")
	mended.Store(true)
	b.see("#health", "cloudevents Running", "up to date")
	b.see("#verdict", "Cluster healthy")
}

func TestE2ETheConsoleDrawsABusySite(t *testing.T) {
	t.Parallel()
	n, _ := startBusySite(t)
	receiver := rig.Serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	config := n.Config
	config.App += "\nexport cloudevents http://" + receiver
	config.Site = strings.NewReplacer("scanmeter_console /ops", "scanmeter_console /ops {\noperators operator\n}", "brand Acme", "brand Acme\ncapacity 16 ocr").Replace(config.Site)
	rig.Must(t, n.Reload(config))
	importAccounts(t, n, "oakridge-lettings,trial,sample-key-trial,50", "pinewood-clinics,starter,sample-key-revoked,12", "quarry-surveys,starter,sample-key-prepaid,2000")
	n.Run("grant", "quarry-surveys", "500", "--reason", "Order", "--expires", "never")
	n.Post("sample-key-prepaid", "/extract?pages=120")
	n.Run("key", "revoke", keyID("sample-key-revoked"))
	for _, key := range slices.Concat(slices.Repeat([]string{"sample-key-trial"}, 7), slices.Repeat([]string{"sample-key-revoked"}, 3)) {
		n.Post(key, "/extract")
	}

	b := newBrowser(t)
	b.openAs("operator", withSample(t, n, "running-out")+"/ops")
	b.see("body", "atlas-freight", "Cluster healthy", "All plans", "pinewood-clinics", "cloudevents Running", "sent · up to date")
	b.review("console")
	b.enter("#search", "waybill-20419", kb.Enter)
	b.see("#found-request", "northwind-logistics")
	b.review("console-search")
	b.click("#found-request p a")
	b.see("#account", "Runs out 28 Dec", "production", "Sent twice")
	b.review("console-account")
	b.click(".grant")
	b.see("#change", "Grant scans")
	b.review("console-grant")
}
