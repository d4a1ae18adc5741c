//go:build e2e

package web

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// paste searches for a text.
func (b *browser) paste(text string) {
	b.t.Helper()
	evaluate[bool](b, fmt.Sprintf(`(box => (box.value = %q, box.focus(), true))(document.querySelector("#search"))`, text))
	b.press(kb.Enter)
}

// confirm gives the open dialog a reason, and waits for the page to say how the change ended.
func (b *browser) confirm(reason, ending string) {
	b.t.Helper()
	b.enter("#reason", reason, kb.Enter)
	b.see("#ending", ending)
}

// losingAnswers relays a node. While lose is set, a change reaches the node and its answer is lost.
func losingAnswers(t *testing.T, n *rig.Node, lose *atomic.Bool) string {
	relay := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: n.Address})
	relay.ModifyResponse = func(answer *http.Response) error {
		if lose.Load() && answer.Request.URL.Query().Get("view") == "change" {
			return errors.New("the answer is lost")
		}
		return nil
	}
	relay.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	return "http://" + rig.Serve(t, relay)
}

func TestE2EAnOperatorGoesFromAComplaintToItsRemedy(t *testing.T) {
	t.Parallel()
	const imported, unknown = "plainwordsandnumber42", "mistypedwordsandnumber77"
	n := startOperatedSite(t)
	importAccounts(t, n, "acme,starter,"+imported+",0")
	generated, leaver := newKey(n, "acme", "--name", "Scanner"), n.Account("leaver", "starter")
	disputed := n.Do(rig.Request{Key: imported, Path: "/extract?pages=7", Header: http.Header{"X-Request-Id": {"invoice-17"}}}).Header.Get("X-Request-Id")
	other, last := n.Post(generated, "/extract?pages=2").Header.Get("X-Request-Id"), n.Post(leaver, "/extract?pages=3").Header.Get("X-Request-Id")
	n.Run("account", "delete", "leaver", "--yes")
	var lose atomic.Bool
	b := newBrowser(t)
	b.openAs("ann", losingAnswers(t, n, &lose)+"/ops")
	b.see("#accounts", "1–1 of 1")

	t.Run("a key leads to its requests, and reaches no URL or log", func(t *testing.T) {
		b := b.in(t)
		for _, c := range []struct{ text, key, request, not string }{
			{imported, imported, disputed, other},
			{`curl -H "Authorization: Bearer ` + generated + `" -F file=@scan.pdf`, generated, other, disputed},
			{" " + keyID(imported) + " ", imported, disputed, other},
		} {
			b.paste(c.text)
			b.see("#found-key", keyID(c.key), "Active")
			b.see("#receipts", c.request)
			lacks(t, "the key's requests", b.text("#receipts"), c.not)
			rig.Equal(t, "what is left in the box", evaluate[string](b, `document.querySelector("#search").value`), "")
		}
		b.enter("#request-id", generated, kb.Enter)
		b.see("#receipts", "No request has that id")
		b.paste(unknown)
		b.see("#results", "Nothing found")

		history, err := chromedp.Call(b.ctx, page.GetNavigationHistory, struct{}{})
		rig.Must(t, err)
		visited := b.asked()
		for _, entry := range history.Entries {
			visited = append(visited, entry.URL, entry.Title)
		}
		rig.Contains(t, "the history", strings.Join(visited, " "), "#account=acme&key="+keyID(imported))
		lacks(t, "the URLs and the history", strings.Join(visited, " "), imported, generated, unknown)
		rig.Contains(t, "the access log", n.Log(), "/ops?view=search")
		lacks(t, "the log", n.Log(), imported, generated, unknown)
	})

	t.Run("a deleted account and its receipts are found", func(t *testing.T) {
		b := b.in(t)
		b.paste("leav")
		b.see("#results", "leaver starter Deleted")
		b.paste(last)
		b.see("#account", "leaver Deleted", last+" Charged Refund 3")
		lacks(t, "its page", b.text("#account"), "scans left", "Suspend")
		b.paste(leaver)
		b.see("#found-key", "no longer works")
	})

	t.Run("a request id leads to a refund, which a double click makes once", func(t *testing.T) {
		b := b.in(t)
		b.paste("invoice-17")
		b.see("#found-request", "acme", disputed)
		b.click("#found-request a.button")
		b.see("#receipts", disputed, "1–1 of 1")
		b.click(".refund")
		b.see("#change", "acme gets back the 7 scans", "Refund 7 scans")
		rig.Equal(t, "the focus", b.focused(), "reason")
		b.click("#confirm")
		rig.Equal(t, "without a reason", evaluate[bool](b, `document.querySelector("#reason").validity.valueMissing`), true)
		b.enter("#reason", "Blank page")
		evaluate[bool](b, `(button => (button.click(), button.click(), true))(document.querySelector("#confirm"))`)
		b.see("#ending", "Refunded 7 scans.")
		rig.Equal(t, "the notice covers a faded element that lies under it", evaluate[bool](b, `(() => {
			const faded = document.body.appendChild(document.createElement("div"));
			Object.assign(faded.style, { position: "fixed", inset: 0, opacity: 0.5 });
			const notice = document.getElementById("ending"), box = notice.getBoundingClientRect();
			const top = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
			faded.remove();
			return notice.contains(top);
		})()`), true)
		b.see("#receipts", "Refunded Blank page")
		rig.Equal(t, "orders sent", strings.Count(strings.Join(b.asked(), " "), "view=change"), 1)
	})

	t.Run("a grant whose answer is lost is made once", func(t *testing.T) {
		b := b.in(t)
		fillIn := func() {
			b.click(".grant")
			b.enter("#grant-scans", "40")
			b.choose("#grant-lasts", "For good")
			b.see("#confirm", "Grant 40 scans")
		}
		lose.Store(true)
		fillIn()
		b.enter("#reason", "Goodwill", kb.Enter)
		b.see("#change", "It may have been made all the same.")
		b.press(kb.Escape)
		b.see("#ending", "may or may not")
		b.see("#credits", "40 of 40 left")
		lose.Store(false)
		run(b, chromedp.Reload())
		fillIn()
		b.confirm("Goodwill", "done already")
		b.see("#credits", "40 scans left", "Never expires")
	})

	t.Run("the other changes", func(t *testing.T) {
		b := b.in(t)
		b.click(".suspend")
		b.enter("#reason", "Second thoughts", kb.Escape)
		b.click(".suspend")
		b.confirm("Unpaid", "The account is suspended.")
		b.see("#account h1", "Suspended")
		rig.Equal(t, "while suspended", n.Post(imported, "/extract").Status, 403)
		b.click(".resume")
		b.confirm("Paid", "The account is resumed.")
		b.see("#account", "Change plan Suspend")
		n.Run("account", "set", "acme", "--plan", "open")
		b.click(".change-plan")
		b.choose("#new-plan", "elastic")
		b.enter("#reason", "Asked", kb.Enter)
		b.see("#change", `moved to plan "open" meanwhile`, "Cancel to see the account")
		b.press(kb.Escape)
		b.see("#account h1", "open")
		b.click(".change-plan")
		b.choose("#new-plan", "elastic")
		b.confirm("Asked", "The plan is now elastic.")
		b.see("#account h1", "elastic")
		b.click("#keys .revoke")
		b.see("#change", "Scanner "+keyID(generated))
		b.confirm("Leaked", "is revoked.")
		b.see("#keys", "Scanner Revoked")
		b.press(kb.Tab)
		rig.Equal(t, "the notice, once the focus has moved on", b.text("#ending"), "")
		b.fitsAPhone()
	})

	rig.Equal(t, "the changes", recorded(n),
		"refunded by ann: Blank page; granted by ann: Goodwill; changed by ann: Unpaid; changed by ann: Paid; changed by ann: Asked; changed by ann: Leaked")
}
