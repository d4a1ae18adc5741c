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

const morePlans = plans + `
	plan roomy {
		scans 100
		overage 900
		alert 80%
	}
	plan prepaid {
		scans 0
	}
	plan long-trial {
		scans 365 once
	}
	plan vast {
		scans 900000000000
		overage 90000000000
		rate 1000000000
	}`

// The steps share a node and a browser.
func TestE2ETheDashboardsFiguresAndWordsFitUnusualAccounts(t *testing.T) {
	t.Parallel()
	hook := "http://" + rig.Serve(t, http.NotFoundHandler()) + "/hook"
	n, _ := startSite(t, morePlans+"\nwebhook_allow 127.0.0.1/32", "")
	tab := newBrowser(t)
	step := func(name string, check func(t *testing.T, b *browser)) {
		t.Run(name, func(t *testing.T) { check(t, tab.in(t)) })
	}
	settings := func(key string) string { return n.Get(key, "/v1/notifications").JSON("data.[url,thresholds]").Raw }

	step("an imported account has its true state", func(t *testing.T, b *browser) {
		importAccounts(t, n, "nearly,starter,an-imported-key-1,95", "before-overage,roomy,an-imported-key-2,95", "halfway,starter,an-imported-key-3,50")
		for key, want := range map[string]string{
			"an-imported-key-1": "Near the limit. The next request is served. After 4 more scans, requests are refused until",
			"an-imported-key-2": "Near overage. The next request is served. After 4 more, scans are billed as overage.",
			"an-imported-key-3": "At this pace",
		} {
			n.Post(key, "/extract") // which gives it a pace
			b.signIn(n.URL+"/usage", key)
			b.see(".standing", want)
			lacks(t, "the standing", b.text(".standing"), "On track")
		}
	})

	step("an alert that cannot fire says why", func(t *testing.T, b *browser) {
		for _, c := range []struct{ plan, threshold, why string }{
			{"open", "80%", "80% cannot fire: a percentage is of the included scans, and the plan has no limit"},
			{"prepaid", "80%", "the plan includes none"},
			{"starter", "101%", "it takes 101 scans, and requests are refused at the limit of 100"},
			{"elastic", "101", "it takes 101 scans, and requests are refused at the limit of 100"},
			{"trial", "credits < 2", "credits<2 cannot fire: the account has been given no credits"},
		} {
			key := n.Account("silent-"+c.plan, c.plan)
			b.signIn(n.URL+"/usage", key)
			b.see("#alerts", "Webhook URL")
			b.enter("#alert-url", hook, kb.Tab, c.threshold, kb.Enter)
			b.see("#alert-result", c.why)
			lacks(t, "the answer", b.text("#alert-result"), "Saved.")
			b.click("#refresh")
			rig.Eventually(t, patience, "the page is refreshed", func() bool { return evaluate[bool](b, `document.querySelector("#main").ariaBusy == "false"`) })
			b.see("#alert-list", "Cannot fire: ")
		}
		b.enter("#alert-url", kb.Backspace, kb.Tab, "2", kb.Enter)
		b.see("#alert-result", "Without a URL, no alert is sent")
	})

	step("an older tab erases nothing", func(t *testing.T, b *browser) {
		key := n.Account("two-tabs", "starter")
		other := b.newTab()
		for _, each := range []*browser{b, other} {
			each.signIn(n.URL+"/usage", key)
			each.see("#alerts", "Webhook URL")
		}
		other.enter("#alert-url", hook, kb.Enter)
		other.see("#alert-result", "Saved.")
		b.toFront()
		b.enter("#alert-thresholds", "50%", kb.Enter)
		b.see("#alert-result", "Saved.")
		rig.Equal(t, "after the thresholds", settings(key), fmt.Sprintf(`[%q,["50%%"]]`, hook))
		rig.Equal(t, "the older tab's URL", evaluate[string](b, `document.querySelector("#alert-url").value`), hook)
		other.toFront()
		other.enter("#alert-url", hook+"2", kb.Enter)
		other.see("#alert-list", "At 50%")
		rig.Equal(t, "after the URL", settings(key), fmt.Sprintf(`[%q,["50%%"]]`, hook+"2"))
	})

	step("a secret on show is the present one", func(_ *testing.T, b *browser) {
		key := n.Account("rotating", "starter")
		rotate := func() string {
			return n.Do(rig.Request{Method: http.MethodPut, Key: key, Path: "/v1/notifications", Body: []byte(`{"rotate_secret": true}`)}).JSON("data.secret").String()
		}
		b.signIn(n.URL+"/usage", key)
		b.click("#reveal")
		b.see("#secret", "whsec_")
		for _, button := range []string{"#refresh", "#alert-form button", "#end-old"} {
			secret := rotate()
			b.click(button)
			b.see("#secret", secret)
		}
	})

	step("each percentage says of what", func(_ *testing.T, b *browser) {
		key := n.Account("shares", "roomy")
		n.Post(key, "/extract?pages=50")
		b.signIn(n.URL+"/usage", key)
		b.see(".standing", "50 of 1,000 used 5% of the limit · 50% of the included scans")
		b.see("#alerts", "At 80% of the included scans, which is 80 (set by your plan)")
	})

	step("a figure below zero is explained", func(_ *testing.T, b *browser) {
		key := n.Account("made-good", "elastic")
		n.Post(key, "/extract?pages=14")
		n.Run("grant", "made-good", "3", "--reason", "outage")
		b.signIn(n.URL+"/usage", key)
		b.see("#by-key", "14 10 0 4", "0 0 3 -3", "a later grant lowers the account's overage first")
	})

	step("a date has its year", func(_ *testing.T, b *browser) {
		key := n.Account("slow-trial", "long-trial")
		n.Post(key, "/extract")
		b.signIn(n.URL+"/usage", key)
		usage := n.Get(key, "/usage?view=usage").JSON("data.usage")
		b.see(".standing", "run out on "+usage.Get("forecast.runs_out").Time().Format("2 January 2006"))
		b.see("#receipts", usage.Get("now").Time().Format(" 2006, "))
	})

	step("nothing overlaps on a narrow phone", func(t *testing.T, b *browser) {
		account, long := strings.Repeat("W", 256), strings.Repeat("W", 64)
		n.Run("account", "create", account, "--plan", "vast", "--cycle-day", "15")
		n.Run("grant", account, "9000000000", "--id", long, "--reason", "test", "--expires", "2099-01-01T00:00:00Z")
		key := newKey(n, account, "--name", long)
		newKey(n, account, "--name", "مفتاح الإنتاج", "--scans", "123456789", "--rate", "123456")
		importAccounts(t, n, account+",vast,,987654321000")
		n.Do(rig.Request{Key: key, Path: "/extract?pages=98", Header: http.Header{"X-Request-Id": {long + long}}})
		b.signIn(n.URL+"/usage", key)
		b.see("#account", "987,654,321,098", long+long)
		b.review("dashboard-extremes")
	})
}

func TestE2EEachStateSaysWhatHappensNextAndWhatToDo(t *testing.T) {
	t.Parallel()
	n, _ := startSite(t, morePlans+"\nplan retired", "upgrade_url https://acme.example/pricing")
	states := []struct {
		account, plan, pages string
		// status is what the next request really gets.
		status int
		want   []string
	}{
		{"trial-ended", "trial", "3", 429, []string{"The trial has ended.", "the next request is refused with 429", "To go on, change your plan."}},
		{"in-overage", "elastic", "10", 200, []string{"In overage.", "The next request is served, and billed as overage. After 90 more scans", "To avoid further overage"}},
		{"used-up", "starter", "100", 429, []string{"All scans are used.", "refused with 429", "until the scans reset on 1 ", "add credits or change your plan"}},
		{"no-credits", "prepaid", "1", 429, []string{"No credits are left.", "refused with 429", "To go on, add credits"}},
		{"suspended", "starter", "7", 403, []string{"The account is suspended.", "refused with 403", "Contact the service's operator"}},
		{"plan-missing", "retired", "7", 503, []string{"The account's plan is missing.", "refused with 503", "Contact the service's operator"}},
	}
	keys := map[string]string{}
	for _, s := range states {
		keys[s.account] = n.Account(s.account, s.plan)
		n.Post(keys[s.account], "/extract?pages="+s.pages)
	}
	n.Run("account", "set", "suspended", "--suspended=true")
	without := n.Config
	without.App = morePlans
	rig.Must(t, n.Reload(without))

	b := newBrowser(t)
	for _, s := range states {
		b.signIn(n.URL+"/usage", keys[s.account])
		b.see(".situation", s.want...)
		lacks(t, s.account, b.text(".standing"), "On track", "no limit")
		if s.pages == "7" { // an account that is not served still has its records, and no settings
			b.see("#receipts", "Charged 7")
			rig.Equal(t, s.account+": the CSV's scans", sumOf(t, b.download("#periods button"), "scans"), 7)
			rig.Equal(t, s.account+": the alerts", b.text("#alerts"), "")
		}
		b.review("dashboard-" + s.account)
		rig.Equal(t, s.account+": the next request", n.Post(keys[s.account], "/extract").Status, s.status)
	}
}
