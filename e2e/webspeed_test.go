package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/chromedp/cdproto/performance"
	"github.com/chromedp/chromedp"

	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

// gestures holds what a user does in frame i, as JavaScript.
var gestures = []struct{ name, script string }{
	{"hover", `at("pointermove", (i * 37) % 900, 30 + (i * 13) % 400)`},
	{"scroll", `flame.scrollTop = (i * 7) % 200`},
	{"zoom", `i % 12 || (i % 24 ? document.querySelector("#unzoom")?.click() : at("click", 20 + (i * 7) % 800, 130))`},
	{"search", `i % 12 || (search.value = "Method" + i, search.dispatchEvent(new Event("input")))`},
	{"sort", `i % 12 || document.querySelectorAll("#top th button")[(i / 12) % 3].click()`},
}

// BenchmarkPage measures the page with 100,000 distinct stacks: the time between frames
// during each gesture, and the CPU time that the page's thread spends on a frame.
func BenchmarkPage(b *testing.B) {
	const frames = 240
	url := serveRows(b, manyStacks(100_000))
	p := openTab(startChromium(b), b, url+"?view=autofdo")
	_, err := chromedp.Call(p.ctx, performance.Enable, performance.EnableParams{TimeDomain: "threadTicks"})
	testfleet.Must(b, err)
	threadMilliseconds := func() float64 {
		result, err := chromedp.Call(p.ctx, performance.GetMetrics, struct{}{})
		testfleet.Must(b, err)
		return 1000 * result.Metrics[slices.IndexFunc(result.Metrics, func(m *performance.Metric) bool { return m.Name == "TaskDuration" })].Value
	}
	before := threadMilliseconds()
	p.press("1")
	b.Logf("loading took %.0f ms of the page's thread: %s", threadMilliseconds()-before, p.text("#inspector .stats"))

	for _, gesture := range gestures {
		b.Run(gesture.name, func(b *testing.B) {
			var gaps []float64
			before := threadMilliseconds()
			for b.Loop() {
				gaps = append(gaps, runIn(p, chromedp.Evaluate[[]float64](fmt.Sprintf(`(async () => {
					const flame = document.querySelector("#flame"), search = document.querySelector("#search");
					const box = flame.getBoundingClientRect(), gaps = [];
					const at = (type, x, y) => flame.firstChild.dispatchEvent(new PointerEvent(type, {clientX: box.x + x, clientY: box.y + y}));
					for (let i = 0, last = await new Promise(requestAnimationFrame); i < %d; i++) {
						%s;
						const now = await new Promise(requestAnimationFrame);
						gaps.push(now - last);
						last = now;
					}
					return gaps;
				})()`, frames, gesture.script), chromedp.EvalAwaitPromise))...)
			}
			slices.Sort(gaps)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric((threadMilliseconds()-before)/float64(len(gaps)), "cpu-ms/frame")
			b.ReportMetric(gaps[len(gaps)/2], "median-ms")
			b.ReportMetric(gaps[len(gaps)*95/100], "p95-ms")
		})
		evaluate[chromedp.Void](p, `history.pushState(null, "", "?"), dispatchEvent(new PopStateEvent("popstate"))`)
		p.until("true")
	}
}
