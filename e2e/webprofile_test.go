package e2e

import (
	"math"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const deepClass = "acme::storage::indexing::detail::compaction::levelled::policies::tiered::background::scheduling::v2::internal::generated::adapters::SegmentMerger::"

// storyRows holds one small service for each thing that a reader could be misled about.
func storyRows() (all []aggregate.Row) {
	at := func(minute int) int64 { return rows.Start.Add(time.Duration(minute) * time.Minute).UnixMicro() }
	cpu := func(minute int, series *aggregate.Series, stack string, seconds float64) {
		all = append(all, aggregate.Row{
			Time: at(minute), Series: series, Stack: rows.Stack(stack), Unwind: aggregate.Complete,
			Counts: aggregate.Counts{Samples: int64(seconds * 100), Value: int64(seconds * 1e9)},
		})
	}
	cpu(0, rows.CPU("names", "h1"), "main "+deepClass+"mergeLeft copy", 2)
	cpu(0, rows.CPU("names", "h1"), "main "+deepClass+"mergeRight copy", 1)

	cpu(0, rows.CPU("focus", "h1"), "main read alloc", 3)
	cpu(0, rows.CPU("focus", "h2"), "main write alloc", 7)

	cpu(0, rows.CPU("hashes", "h1", "release", "e71b0d4"), "main work", 1)
	cpu(30, rows.CPU("hashes", "h1", "release", "3fa9c21"), "main work", 2)
	cpu(0, rows.CPU("candidates", "h1", "release", "2.0-rc1"), "main work", 1)
	cpu(0, rows.CPU("candidates", "h2", "release", "2.0"), "main work", 2)

	random := rand.New(rand.NewPCG(3, 0))
	noisy := func(seconds float64, grown bool) float64 {
		if grown {
			seconds *= 1.3
		}
		return seconds * (0.98 + 0.04*random.Float64())
	}
	for minute := 0; minute < 120; minute += 10 {
		cpu(minute, rows.CPU("sparse", "h1"), "main work", noisy(10, minute >= 50))
	}
	for hour := range 72 {
		cpu(hour*60, rows.CPU("days", "h1"), "main work", noisy([]float64{10, 50, 50}[hour%24/8], hour >= 37))
	}
	for minute := 0; minute < 24*60; minute += 10 {
		cpu(minute, rows.CPU("one day", "h1"), "main work", noisy(30*math.Exp(-math.Cos(float64(minute)*2*math.Pi/1440)), minute >= 14*60))
	}
	for minute := range 600 {
		cpu(minute, rows.CPU("bars", "h1"), "main work", 1)
	}

	for minute := range 20 {
		labels := map[string]string{"release": []string{"1", "2"}[minute/10]}
		for _, series := range []*batch.Series{
			{Service: "heap", Labels: labels, Event: "alloc_objects", Unit: "count", Kind: batch.Kind_KIND_TOTAL},
			{Service: "heap", Labels: labels, Event: "inuse_space", Unit: "bytes", Kind: batch.Kind_KIND_GAUGE},
		} {
			all = append(all, aggregate.Row{
				Time: at(minute), Series: aggregate.NewSeries(series), Stack: rows.Stack("main cache"), Unwind: aggregate.Complete,
				Counts: aggregate.Counts{Samples: 1, Value: 8 << 20, Snapshots: 1},
			})
		}
	}
	return all
}

func TestPageDoesNotMislead(t *testing.T) {
	chromium, page := startChromium(t), serveRows(t, storyRows())
	story := func(name, service, parameters string, run func(*tab)) {
		t.Run(name, func(t *testing.T) {
			run(openTab(chromium, t, page+"?select="+url.QueryEscape(`{service="`+service+`"}`)+"&"+parameters))
		})
	}
	story("long names", "names", "function=copy", pageShowsTheEndsOfNames)
	story("focus", "focus", "function=read", func(p *tab) {
		p.click("button", "Show only its stacks")
		p.click("#top .name", "alloc")
		for section, want := range map[string]string{"Callers": "read 3 s 100%", "By host": "h1 3 s 100%", "Source lines": "3 s 100%"} {
			if got := p.text(`[aria-label="` + section + `"] tbody`); !strings.HasSuffix(got, want) || strings.Contains(got, "7 s") {
				p.t.Errorf("%s has %q, want only %q", section, got, want)
			}
		}
	})
	story("releases by time", "hashes", "view=compare", func(p *tab) {
		wantText(p.t, p.text(".choices"), "e71b0d4 → 3fa9c21")
		p.open(page + "?view=compare")
		wantText(p.t, p.text(".choices"), "in candidates 2.0-rc1 → 2.0")
		p.click(".choices .option", "in hashes")
		p.wantState("base-select", `{service="hashes", release="e71b0d4"}`)
		p.wantState("select", `{service="hashes", release="3fa9c21"}`)
	})
	story("show only on one side", "hashes", "view=compare&base-part=2026-03-01T00:00:00Z/2026-03-01T00:10:00Z&part=2026-03-01T00:10:00Z/2026-03-01T01:00:00Z", func(p *tab) {
		p.click(`[aria-label="By release"] .name`, "3fa9c21")
		p.click(".option", "Show only 3fa9c21 in the comparison")
		wantText(p.t, p.text("#inspector .stats"), "Baseline 1 s", "Comparison 2 s")
	})
	for service, want := range map[string]string{"sparse": "Mar 1 00:50", "days": "Mar 2 13:00", "one day": "Mar 1 14:00"} {
		story("shift in "+service, service, "view=compare", func(p *tab) { wantText(p.t, p.text(".choices"), "largest shift "+want) })
	}
	story("heap", "heap", "", func(p *tab) { wantText(p.t, p.text("#inspector .stats"), "Average 8 MiB inuse_space") })
	story("first bar", "bars", "from=2026-03-01T00:03:00Z", func(p *tab) {
		box := p.box("#selection .plot", "")
		p.do(chromedp.MouseClickXY(box.X+2, box.Y+20))
		p.wantState("part", "2026-03-01T00:03:00Z/2026-03-01T00:05:00Z")
		wantText(p.t, p.text("#inspector .stats"), "Total 2 s")
	})
	story("from the table to the panel", "focus", "", func(p *tab) {
		p.click("#top .name", "alloc")
		if p.press(kb.Tab); !evaluate[bool](p, `Boolean(document.activeElement.closest("#inspector"))`) {
			p.t.Error("one Tab does not lead from a row to the panel")
		}
	})
	story("ages", "focus", "", func(p *tab) {
		wantText(p.t, evaluate[string](p, `import("./ui/static/js/format.js").then(({ago}) => ago(new Date(Date.now() - 289_000).toISOString()))`), "5 minutes ago")
	})
}

func pageShowsTheEndsOfNames(p *tab) {
	// The last characters of each name must lie within all the boxes that clip it.
	const endsShow = `[...document.querySelectorAll(%s)].filter((e) => e.textContent.includes("::merge")).map((element) => {
		const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), range = new Range(), text = texts.lastChild();
		range.setStart(text, text.length - 10);
		range.setEnd(text, text.length);
		const [end, box] = [range.getBoundingClientRect(), element.getBoundingClientRect()];
		return end.left >= box.left - 1 && end.right <= box.right + 1 && end.bottom <= box.bottom + 1;
	}).join()`
	check := func(selector, want string) {
		if got := evaluate[string](p, endsShow, selector); got != want {
			p.t.Errorf("whether %s shows the ends of its names: %s", selector, got)
		}
	}
	p.do(chromedp.EmulateViewport(1100, 900))
	check(`[aria-label="Callers"] .name`, "true,true")
	check("#top .name", "true,true")
	p.click(`[aria-label="Callers"] .name`, "mergeRight")
	check("#inspector h2", "true")
	x, y := p.frameAt(0.2, 2)
	p.do(chromedp.MouseEvent("mouseMoved", x, y))
	check(".tooltip strong", "true")
}
