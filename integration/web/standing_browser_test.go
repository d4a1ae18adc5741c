//go:build e2e

package web

import "testing"

func TestE2EThePagesShowTheOverageThatWasBooked(t *testing.T) {
	t.Parallel()
	n, _ := startSite(t, plans, "")
	keys := changePlans(t, n)
	b := newBrowser(t)
	for _, c := range planChanges {
		b.signIn(n.URL+"/usage", keys[c.account])
		b.see(".standing", c.dashboard)
	}
	b.openAs("operator", n.URL+"/ops")
	b.see("#overview", "In overage", "Ledger version")
	b.click(`#rows a[href$="raised"]`)
	b.see("#account", "In overage", "100 included · 3 overage used")
}

func TestE2ETheDashboardCountsOneInTheSingular(t *testing.T) {
	t.Parallel()
	n, _ := startSite(t, "plan tiny {\nrate 1 1h\nscans 1\n}", "")
	b := newBrowser(t)
	b.signIn(n.URL+"/usage", n.Account("acme", "tiny"))
	b.see("#account", "1 scan left", "request per hour")
}
