//go:build e2e

package web

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

const patience = 30 * time.Second

// browser is one tab of headless Chromium. The test fails if a page throws, breaks its
// content security policy, runs markup, or asks any other address than its own.
type browser struct {
	t *testing.T
	*tab
}

// tab is what the subtests that share a browser have in common.
type tab struct {
	ctx context.Context

	mu       sync.Mutex
	requests []string
	other    string // a host that pages may ask too
}

func newBrowser(t *testing.T) *browser {
	path, err := exec.LookPath("chromium")
	rig.Must(t, err)
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1280, 900),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	return openTab(allocator, t)
}

// newTab opens another tab in the same browser, in front.
func (b *browser) newTab() *browser { return openTab(b.ctx, b.t) }

// in returns the same tab, in front, for a subtest.
func (b *browser) in(t *testing.T) *browser {
	sub := &browser{t: t, tab: b.tab}
	sub.toFront()
	return sub
}

func (b *browser) toFront() {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, page.BringToFront, struct{}{})
	rig.Must(b.t, err)
}

func openTab(parent context.Context, t *testing.T) *browser {
	ctx, closeTab := chromedp.NewContext(parent)
	b := &browser{t: t, tab: &tab{ctx: ctx}}
	rig.Must(t, chromedp.Listen(ctx, b.noteRequest))

	var watching sync.WaitGroup
	messages := chromedp.Console(ctx)
	watching.Go(func() {
		for message, err := range messages {
			if err == nil && message.Source != "network" && (message.IsException() || message.Type == "error") {
				t.Errorf("the page reports: %v", message)
			}
		}
	})
	t.Cleanup(func() {
		closeTab()
		watching.Wait()
	})
	return b
}

func (b *browser) noteRequest(event any) {
	sent, ok := event.(*network.EventRequestWillBeSent)
	if !ok || strings.HasPrefix(sent.Request.URL, "data:") || strings.HasPrefix(sent.Request.URL, "blob:") {
		return
	}
	address := func(text string) string {
		parsed, err := url.Parse(text)
		if err != nil {
			return text
		}
		return parsed.Host + parsed.Path
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	asked := address(sent.Request.URL)
	if asked != address(sent.DocumentURL) && !strings.HasPrefix(asked, b.other+"/") {
		b.t.Errorf("%s asked for %s", sent.DocumentURL, sent.Request.URL)
	}
	b.requests = append(b.requests, sent.Request.URL)
}

func (b *browser) mayAsk(host string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.other = host
}

// asked returns the URLs requested so far.
func (b *browser) asked() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.requests)
}

func run[T any](b *browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	value, err := chromedp.Run(ctx, action)
	rig.Must(b.t, err)
	return value
}

func evaluate[T any](b *browser, expression string) T {
	b.t.Helper()
	return run(b, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
}

func (b *browser) open(url string) {
	b.t.Helper()
	run(b, chromedp.Navigate(url))
}

func (b *browser) openAs(user, url string) {
	b.t.Helper()
	b.open(strings.Replace(url, "://", "://"+user+":"+password+"@", 1))
}

// aimScript lets the next click through only if it lands on the element that was meant. Until then, "missed" is true.
const aimScript = `(selector => {
	removeEventListener("click", window.aim, true);
	window.aim = event => {
		window.missed = !document.querySelector(selector)?.contains(event.target);
		if (window.missed) event.preventDefault(), event.stopPropagation();
	};
	addEventListener("click", window.aim, {capture: true, once: true});
	return window.missed = true;
})(%q)`

// click uses the mouse. The page may move or redraw the element between aiming and releasing, so a miss is tried again.
func (b *browser) click(selector string) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	for {
		evaluate[bool](b, fmt.Sprintf(aimScript, selector))
		_, err := chromedp.Run(ctx, chromedp.Click(chromedp.CSS(selector), chromedp.NodeVisible))
		if !evaluate[bool](b, `window.missed === true`) {
			return
		}
		if ctx.Err() != nil {
			b.t.Fatalf("no click landed on %s: %v", selector, err)
		}
	}
}

// press sends keys to whatever has the focus. A longer text is pasted, which is far quicker than typing it.
func (b *browser) press(keys ...string) {
	b.t.Helper()
	for _, key := range keys {
		if utf8.RuneCountInString(key) == 1 {
			run(b, chromedp.KeyEvent(key))
			continue
		}
		_, err := chromedp.Call(b.ctx, input.InsertText, input.InsertTextParams{Text: key})
		rig.Must(b.t, err)
	}
}

// enter types over what a field holds.
func (b *browser) enter(selector string, keys ...string) {
	b.t.Helper()
	evaluate[bool](b, fmt.Sprintf(`(field => (field.focus(), field.select(), true))(document.querySelector(%q))`, selector))
	b.press(keys...)
}

// choose picks the option of a list whose text starts as given.
func (b *browser) choose(selector, text string) {
	b.t.Helper()
	evaluate[bool](b, fmt.Sprintf(`(list => {
		[...list.options].find(option => option.text.startsWith(%q)).selected = true;
		return list.dispatchEvent(new Event("change", {bubbles: true}));
	})(document.querySelector(%q))`, text, selector))
}

// text is what a reader sees of an element, with white space collapsed.
func (b *browser) text(selector string) string {
	b.t.Helper()
	text := evaluate[string](b, fmt.Sprintf(`(e => e?.checkVisibility() ? e.innerText ?? e.textContent : "")(document.querySelector(%q))`, selector))
	return strings.Join(strings.Fields(text), " ")
}

// see waits until an element shows all parts.
func (b *browser) see(selector string, parts ...string) {
	b.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		text := b.text(selector)
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) }) {
			break
		}
		if time.Now().After(deadline) {
			b.t.Fatalf("%s does not show %q: %s\nthe page shows: %s", selector, parts, text, b.text("body"))
		}
	}
	rig.Equal(b.t, "text became markup", evaluate[bool](b, `"ran" in window || document.images.length > 0`), false)
}

func (b *browser) focused() string {
	b.t.Helper()
	return evaluate[string](b, `document.activeElement.id || document.activeElement.role || document.activeElement.localName`)
}

// overlapsScript waits for the layout of a phone. It then lists the texts that lie over one another, or reach out of their card.
const overlapsScript = `new Promise(function settle(done) {
	const plot = document.querySelector(".plot"), isDrawn = !plot?.checkVisibility() || plot.firstChild?.getAttribute("width") == plot.clientWidth;
	requestAnimationFrame(() => innerWidth == 320 && isDrawn ? done() : settle(done));
}).then(() => {
	const walker = document.createTreeWalker(document.querySelector("dialog[open]") ?? document.body, NodeFilter.SHOW_TEXT), lines = [], found = [];
	for (let node; node = walker.nextNode();) {
		const parent = node.parentElement, range = new Range();
		if (!node.data.trim() || !parent.checkVisibility() || parent.closest("thead, select, header, [tabindex='0']:not(.plot)")) continue;
		range.selectNode(node);
		for (const box of range.getClientRects()) lines.push({node, box, card: parent.closest(".card")?.getBoundingClientRect()});
	}
	// A line's box is taller than its letters, so the boxes of close lines may meet.
	const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1 &&
		Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > Math.max(a.height, b.height) / 4;
	lines.forEach((a, i) => {
		if (a.card && (a.box.left < a.card.left || a.box.right > a.card.right)) found.push(a.node.data + " leaves its card");
		for (const b of lines.slice(0, i)) if (a.node !== b.node && meet(a.box, b.box)) found.push(a.node.data + " meets " + b.node.data);
	});
	return found.join("; ");
})`

// fitsAPhone also checks that no text overlaps, and that every control has a name.
func (b *browser) fitsAPhone() {
	b.t.Helper()
	run(b, chromedp.EmulateViewport(320, 700))
	rig.Equal(b.t, "overlaps on a phone", evaluate[string](b, overlapsScript), "") // first, since it names the text at fault
	rig.Eventually(b.t, patience, "nothing is wider than a phone", func() bool { return evaluate[bool](b, `document.documentElement.scrollWidth <= innerWidth`) })
	rig.Equal(b.t, "controls without a name", evaluate[string](b, `[...document.querySelectorAll("a, button, input, select, [role=slider]")]
		.filter(e => e.checkVisibility() && !(e.ariaLabel || e.labels?.length || e.innerText.trim())).map(e => e.outerHTML).join()`), "")
	run(b, chromedp.EmulateViewport(1280, 900))
}

func (b *browser) signIn(url, key string) {
	b.t.Helper()
	b.open(url)
	b.enter("#key", key, "\r")
}

// at may be asked while the tab navigates.
func (b *browser) at(url string) bool {
	location, err := chromedp.Run(b.ctx, chromedp.Location())
	return err == nil && location == url
}
