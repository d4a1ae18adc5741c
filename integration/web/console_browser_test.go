//go:build e2e

package web

import (
	"fmt"
	"strings"
	"testing"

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
	awaitAccounts(t, n, "/internal/", "totals.scans", "1584")
	n.Run("maintenance", "on")
	b.click("#refresh")
	b.see("#overview", "Scans 1,584", "Accounts 48", "1–20 of 48", "Maintenance is on")
	b.see("#nearest", odd+" 9 of 100 left")
	b.fitsAPhone()

	b.click("#next")
	b.see("#range", "21–40 of 48")
	b.press(kb.Enter)
	b.see("#accounts", "41–48 of 48", "customer-00")
	rig.Equal(t, "focus on the last page", b.focused(), "next")

	b.click(`#totals a[href*="exhausted"]`)
	b.see("#accounts", "1–1 of 1", "spent trial 3 / 3 100% Used up")
	b.click("a.brand")
	b.see("#range", "1–20 of 48")
	b.enter("#search", "nobody")
	b.see("#rows", "No account matches")
	evaluate[bool](b, fmt.Sprintf(`(search.value = %q, search.dispatchEvent(new Event("input", {bubbles: true})))`, key))
	b.see("#notice", "looks like an API key")
	lacks(t, "the URLs", strings.Join(b.asked(), " "), key)

	b.enter("#search", "<IMG")
	b.see("#accounts", "1–1 of 1", odd+" starter 91 / 100 91% Near limit")
	b.press(kb.Tab, kb.Tab, kb.Tab, kb.Tab, kb.Enter)
	b.see("#account", odd, "9 scans left", "Today: 91 scans", "Key "+markup+" Active", request+" Charged 91")
	b.fitsAPhone()
	evaluate[bool](b, `(history.back(), true)`)
	b.see("#range", "1–1 of 1")
	rig.Equal(t, "the search after going back", evaluate[string](b, `search.value`), "<IMG")

	evaluate[string](b, `location.hash = "account=nobody"`)
	b.see("main", `There is no account "nobody"`, "All accounts")
}

func TestE2ETheConsoleShowsWhatIsWrongWhileNATSIsDown(t *testing.T) {
	t.Parallel()
	nats := rig.StartNATS(t, 1)
	n := rig.Start(t, rig.Config{Store: nats.Store(), App: plans, Site: basicAuth(t, "", "operator") + "scanmeter_console"})
	b := newBrowser(t)
	b.openAs("operator", n.URL+"/")
	b.see("#overview", "Cluster healthy", "NATS n0")
	nats.Servers[0].Kill()
	rig.Eventually(t, patience, "accounts cannot be read", func() bool { return get(n, as("operator"), "/?view=accounts").Status == 503 })
	b.click("#refresh")
	b.see("main", "Not ready", "Not connected", "Accounts cannot be read just now")
}
