package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

// frameRowHeight is that of the page's flame graph, in pixels.
const frameRowHeight = 20

// startChromium returns a context from which tabs can be opened.
func startChromium(t testing.TB) context.Context {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testenv.Program(t, "chromium", "chromium-browser", "google-chrome")), chromedp.UserDataDir(t.TempDir()),
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("hide-scrollbars", true))
	allocator, cancel := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(cancel)
	ctx, _ := chromedp.NewContext(allocator)
	t.Cleanup(func() { _ = chromedp.Cancel(ctx) })
	testfleet.Must(t, chromedp.Do(ctx))
	return ctx
}

// tab drives the page as a user would. Each action returns once the page has nothing left to load,
// and the test fails if the console holds a message that was not taken with [tab.complaints].
type tab struct {
	t   testing.TB
	ctx context.Context

	mutex   sync.Mutex
	console []string
}

func openTab(chromium context.Context, t testing.TB, url string) *tab {
	t.Helper()
	ctx, cancel := chromedp.NewContext(chromium)
	p := &tab{t: t, ctx: ctx}
	messages, drained := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(drained)
		for message, err := range messages {
			if err != nil {
				return
			}
			// A job may replace a file of the page's snapshot at any time, and the page then takes a new one.
			if strings.Contains(message.String(), "status of 410") {
				continue
			}
			p.mutex.Lock()
			p.console = append(p.console, message.String())
			p.mutex.Unlock()
		}
	}()
	t.Cleanup(func() {
		cancel()
		if <-drained; len(p.console) > 0 {
			t.Errorf("the console says:\n%s", strings.Join(p.console, "\n"))
		}
	})
	testfleet.Must(t, chromedp.Do(ctx, chromedp.EmulateViewport(1440, 900)))
	p.open(url)
	return p
}

func (p *tab) complaints() (messages []string) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	messages, p.console = p.console, nil
	return messages
}

func runIn[T any](p *tab, action chromedp.Action[T]) T {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, 2*time.Minute)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	testfleet.Must(p.t, err)
	return result
}

// evaluate runs JavaScript in which each %s stands for an argument, as JSON.
func evaluate[T any](p *tab, script string, args ...any) T {
	p.t.Helper()
	literals := make([]any, len(args))
	for i, arg := range args {
		literal, err := json.Marshal(arg)
		testfleet.Must(p.t, err)
		literals[i] = literal
	}
	return runIn(p, chromedp.Evaluate[T](fmt.Sprintf(script, literals...), chromedp.EvalAwaitPromise))
}

// until waits for a JavaScript condition, and then until the page has loaded and painted.
func (p *tab) until(condition string, args ...any) {
	p.t.Helper()
	if !evaluate[bool](p, `(async () => {
		const deadline = Date.now() + 60000;
		for (let calm = 0; calm < 3; await new Promise(requestAnimationFrame)) {
			calm = !document.querySelector("[aria-busy=true]") && (`+condition+`) ? calm + 1 : 0;
			if (Date.now() > deadline) return false;
		}
		return true;
	})()`, args...) {
		p.t.Fatalf("never true: %s %q\nat %s, which says:\n%s", condition, args, p.url(), p.text("body"))
	}
}

func (p *tab) do(action chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	runIn(p, action)
	p.until("true")
}

func (p *tab) open(url string) { p.t.Helper(); p.do(chromedp.Navigate(url)) }

func (p *tab) press(keys string, modifiers ...chromedp.Modifier) {
	p.t.Helper()
	p.do(chromedp.KeyEvent(keys, chromedp.KeyModifiers(modifiers...)))
}

// search presses the slash, and then types. [chromedp.KeyEvent] would type the slash too, though the page has taken it.
func (p *tab) search(keys string) {
	p.t.Helper()
	_, err := chromedp.Call(p.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: "/", Text: "/"})
	testfleet.Must(p.t, err)
	p.press(keys)
}

func (p *tab) url() string { return evaluate[string](p, "location.href") }

// state returns one parameter of the URL.
func (p *tab) state(key string) string {
	return evaluate[string](p, `new URLSearchParams(location.search).get(%s) ?? ""`, key)
}

// text returns what the first element of a selector shows, with single spaces between its words.
func (p *tab) text(selector string) string {
	p.t.Helper()
	return strings.Join(strings.Fields(evaluate[string](p, `document.querySelector(%s)?.innerText ?? ""`, selector)), " ")
}

func (p *tab) wantState(key, want string) {
	p.t.Helper()
	if got := p.state(key); got != want {
		p.t.Errorf("the URL has %s=%q, want %q", key, got, want)
	}
}

type pageBox struct{ X, Y, Width, Height float64 }

// box finds the first visible element of a selector that holds some text, and scrolls to it.
func (p *tab) box(selector, text string) pageBox {
	p.t.Helper()
	box := evaluate[pageBox](p, `(() => {
		const found = [...document.querySelectorAll(%s)].find((e) => e.checkVisibility() && e.textContent.includes(%s));
		found?.scrollIntoView({block: "nearest"});
		const box = found?.getBoundingClientRect();
		return box ? {X: box.x, Y: box.y, Width: box.width, Height: box.height} : {};
	})()`, selector, text)
	if box.Width == 0 {
		p.t.Fatalf("no %s holds %q in:\n%s", selector, text, p.text("body"))
	}
	return box
}

func (p *tab) click(selector, text string) {
	p.t.Helper()
	box := p.box(selector, text)
	p.do(chromedp.MouseClickXY(box.X+box.Width/2, box.Y+box.Height/2))
}

// frameAt gives the middle of a row of the flame graph, at a share of its width.
func (p *tab) frameAt(across float64, row int) (x, y float64) {
	box := p.box("#flame canvas", "")
	return box.X + across*box.Width, box.Y + (float64(row)+0.5)*frameRowHeight
}

// drag brushes a timeline between two shares of its width.
func (p *tab) drag(side string, from, to float64) {
	p.t.Helper()
	box := p.box(side+" .plot", "")
	p.do(chromedp.DragAndDropXY(box.X+from*box.Width, box.Y+20, box.X+to*box.Width, box.Y+20, 2))
}

// picture returns the flame graph's pixels, once a zoom has come to rest.
func (p *tab) picture() string {
	return evaluate[string](p, `(async () => {
		for (let last, still = 0; ; await new Promise(requestAnimationFrame)) {
			const now = document.querySelector("#flame canvas").toDataURL();
			still = now === last ? still + 1 : 0;
			if (still === 3) return now;
			last = now;
		}
	})()`)
}

// download clicks a link, and returns the file that the browser saved.
func (p *tab) download(selector, text string) []byte {
	p.t.Helper()
	folder := p.t.TempDir()
	ctx, cancel := context.WithTimeout(p.ctx, time.Minute)
	defer cancel()
	_, err := chromedp.CallBrowser(ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: "allowAndName", DownloadPath: folder, EventsEnabled: new(true)})
	testfleet.Must(p.t, err)
	progress := chromedp.BrowserEvents(ctx, browser.DownloadProgress)
	p.click(selector, text)
	for event, err := range progress {
		if testfleet.Must(p.t, err); event.State != browser.DownloadProgressStateInProgress {
			content, err := os.ReadFile(filepath.Join(folder, event.GUID))
			testfleet.Must(p.t, err)
			return content
		}
	}
	return nil
}
