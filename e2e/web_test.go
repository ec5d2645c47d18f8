package e2e

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/google/go-cmp/cmp"
	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

func TestPage(t *testing.T) {
	chromium := startChromium(t)
	example, folder := serveExample(t)
	shop := serveRows(t, shopRows())
	t.Run("example", func(t *testing.T) { pageShowsExample(chromium, t, example, folder) })
	t.Run("reports", func(t *testing.T) { pageShowsReports(openTab(chromium, t, example), folder) })
	t.Run("finds a regression", func(t *testing.T) { pageFindsRegression(openTab(chromium, t, shop)) })
	t.Run("keyboard", func(t *testing.T) { pageWorksByKeyboard(openTab(chromium, t, shop)) })
	t.Run("phone and dark", func(t *testing.T) { pageFitsPhone(openTab(chromium, t, example)) })
	t.Run("errors", func(t *testing.T) { pageExplainsErrors(openTab(chromium, t, shop), shop) })
	t.Run("hostile names", func(t *testing.T) { pageKeepsText(chromium, t) })
	t.Run("languages", func(t *testing.T) { pageShowsLanguages(chromium, t) })
	t.Run("empty store", func(t *testing.T) { pageWelcomes(chromium, t) })
}

func (p *tab) topNames() []string {
	return evaluate[[]string](p, `[...document.querySelectorAll("#top .name")].map((e) => e.textContent)`)
}

func pageShowsExample(chromium context.Context, t *testing.T, url, folder string) {
	p := openTab(chromium, t, url)
	stored := "'" + folder + "/samples/**/*.parquet'"
	share := func(where string) string {
		return duckdb(t, "SELECT printf('%.1f%%', 100 * sum(value) FILTER ("+where+") / sum(value)) FROM "+stored)
	}
	wantText(t, p.text("#top tbody tr"), "match_length", share("leaf = 'match_length'"))
	wantText(t, p.text("#inspector"), "sensor-1", "edge-1", "server-1")

	x, y := p.frameAt(0.7, 6)
	p.do(chromedp.MouseEvent("mouseMoved", x, y))
	p.until(`/gateway\.c:\d+/.test(document.querySelector(".tooltip").innerText)`)
	wantText(t, p.text(".tooltip"), "match_length", "Inlined")

	whole := p.picture()
	p.do(chromedp.MouseClickXY(p.frameAt(0.1, 3)))
	p.wantState("function", "poll_sensors")
	wantText(t, p.text(`[aria-label="Callers"]`), "main")
	wantText(t, p.text(`[aria-label="Callees"]`), "handle_packet")
	// Zoomed in, the right edge belongs to poll_sensors too.
	p.picture()
	p.do(chromedp.MouseClickXY(p.frameAt(0.9, 4)))
	p.wantState("function", "receive_packet")
	for range 2 {
		evaluate[chromedp.Void](p, `new Promise((resolve) => { addEventListener("popstate", () => resolve(), {once: true}); history.back(); })`)
	}
	p.until(`!document.querySelector("#unzoom")`)
	if p.picture() != whole {
		t.Error("going back does not restore the graph")
	}
	evaluate[chromedp.Void](p, "history.forward()")
	p.until(`document.querySelector("#inspector h2").textContent === "poll_sensors"`)

	p.search("CRC")
	p.until(`location.search.includes("search=CRC")`)
	wantText(t, p.text("#found"), "2 functions", share("folded LIKE '%crc%'"))
	if diff := cmp.Diff([]string{"crc_byte", "crc32"}, p.topNames()); diff != "" {
		t.Error(diff)
	}

	p.click("#tabs a", "Compare")
	p.click(".choices .option", "arch")
	p.wantState("base-select", `{arch="armv7"}`)
	p.wantState("select", `{arch="x86-64"}`)
	shares := strings.Split(duckdb(t, "SELECT printf('%.1f%%', 100 * sum(value) FILTER (leaf = 'crc_byte') / sum(value)) FROM "+stored+" WHERE arch != 'arm64' GROUP BY arch ORDER BY arch"), "\n")
	wantText(t, p.text("#top"), "crc_byte "+shares[0]+" "+shares[1])

	picture, text := p.picture(), p.text("main")
	copied := openTab(chromium, t, p.url())
	if copied.picture() != picture || copied.text("main") != text {
		t.Errorf("a copied URL shows another graph or text:\n%s\nwant:\n%s", copied.text("main"), text)
	}

	copied.open(url + "?select=arch%3Darmv7")
	downloadsEveryFormat(copied, duckdb(t, "SELECT sum(samples) FROM "+stored+" WHERE arch = 'armv7'"))
}

func downloadsEveryFormat(p *tab, wantSamples string) {
	download := func(label string) []byte {
		p.click("#download", "")
		return p.download(".popover a", label)
	}
	parsed, err := profile.ParseData(download("pprof"))
	testfleet.Must(p.t, err)
	var samples int64
	for _, sample := range parsed.Sample {
		samples += sample.Value[0]
	}
	if got := strconv.FormatInt(samples, 10); got != wantSamples {
		p.t.Errorf("the downloaded pprof has %s samples, want %s", got, wantSamples)
	}
	for label, want := range map[string]string{"Folded": "_start;main;poll_sensors", "Flame graph": "<svg", "Top table": "match_length", "Arrow": "\xff\xff\xff\xff"} {
		if !bytes.Contains(download(label), []byte(want)) {
			p.t.Errorf("the download %q lacks %q", label, want)
		}
	}
}

func pageShowsReports(p *tab, folder string) {
	p.click("#tabs a", "Health")
	wantText(p.t, p.text("main"), "Whole stacks 100%", "Missing symbols 0 binaries", "Backlog 0 batches", "Audit Balanced")

	p.click("#tabs a", "AutoFDO")
	const card = `[aria-label="gateway for armv7"] `
	want, err := os.ReadFile(filepath.Join(folder, "afdo", "latest", "armv7", "gateway.afdo"))
	testfleet.Must(p.t, err)
	if !bytes.Equal(p.download(card+"a", "GCC 16"), want) {
		p.t.Error("the downloaded profile is not the store's")
	}
	p.click(card+"summary", "")
	wantText(p.t, p.text(card), "sensor-1", "-fauto-profile=armv7-gateway.afdo", fmt.Sprintf("%x", sha256.Sum256(want)))
}

func pageFindsRegression(p *tab) {
	p.click("#tabs a", "Compare")
	p.click(".choices .option", "largest shift")
	p.wantState("part", "2026-03-01T15:00:00Z/2026-03-02T00:00:00Z")
	p.click("#top .name", "")
	p.wantState("function", "Regex::BuildNFA")
	wantText(p.t, p.text(`[aria-label="By release"] tbody tr`), "1.10")
	if hosts := p.text(`[aria-label="By host"]`); strings.Count(hosts, "web-") != 3 || strings.Contains(hosts, "web-1") {
		p.t.Errorf("want the three hosts with the new release in %q", hosts)
	}
	p.click("button", "Swap sides")
	wantText(p.t, p.text("#inspector .stats"), "Total −", "→ 0%")

	p.click("#tabs a", "Explore")
	p.drag("#selection", 0.252, 0.498)
	p.wantState("part", "2026-03-01T06:00:00Z/2026-03-01T12:00:00Z")
	wantText(p.t, p.text("#inspector"), "no samples in this profile")
	p.click(`[aria-label="Clear the selection"]`, "")
	p.click("button", "Show only its stacks")
	p.click("#top th button", "Function")
	if names := p.topNames(); !slices.IsSorted(names) || slices.Contains(names, "json::Parse") {
		p.t.Errorf("want the functions of its stacks, by name: %q", names)
	}
	p.click(`[aria-label="By release"] .name`, "1.10")
	p.click(".option", "Compare against 1.9")
	p.wantState("base-select", `{release="1.9"}`)
	wantText(p.t, p.text("#inspector"), "0% →")
}

func pageWorksByKeyboard(p *tab) {
	tabTo := func(selector string) {
		for tries := 0; !evaluate[bool](p, "document.activeElement.matches(%s)", selector); tries++ {
			if runIn(p, chromedp.KeyEvent(kb.Tab)); tries > 30 {
				p.t.Fatalf("Tab does not reach %s", selector)
			}
		}
	}
	tabTo("[data-key=filter]")
	p.press(kb.Enter)
	p.press("host web-5" + kb.Enter)
	p.wantState("select", `{host="web-5"}`)
	tabTo("[data-key=range]")
	p.press(kb.Enter)
	tabTo(".popover input")
	p.press("2026-03-01T16:00:00Z" + kb.Enter)
	p.wantState("from", "2026-03-01T16:00:00Z")
	tabTo("#selection .plot")
	p.press(kb.ArrowRight+kb.ArrowRight, chromedp.ModifierShift)
	p.press(kb.Enter)
	wantText(p.t, p.state("part"), "2026-03-01T16:00:00Z/2026-03-01T1")

	p.press("g" + strings.Repeat(kb.ArrowDown, 4) + kb.ArrowLeft)
	wantText(p.t, p.text(".tooltip"), "Catalog::Handle")
	p.press(kb.Enter)
	p.wantState("function", "Catalog::Handle")
	p.press(kb.Backspace)
	wantText(p.t, p.text(".tooltip"), "Router::Dispatch")
	p.press(kb.Escape)
	p.wantState("zoom", "")
	p.search("/^regex::(p|t)/" + kb.Enter)
	p.wantState("function", "Regex::Parse")
	tabTo("#top [aria-current] .name")
	p.press(kb.ArrowUp + kb.Enter)
	p.wantState("function", "Regex::Token")
	p.press("?")
	wantText(p.t, p.text("dialog[open]"), "Zoom out fully")
	p.press(kb.Escape)
	p.press("3")
	p.wantState("view", "health")
}

func pageFitsPhone(p *tab) {
	light := p.picture()
	p.click(`[aria-label*="light and dark"]`, "")
	if p.picture() == light {
		p.t.Error("the graph keeps its colours in the other theme")
	}
	p.click(`[aria-label*="light and dark"]`, "")
	p.do(chromedp.EmulateViewport(360, 740))
	for _, view := range []string{"Explore", "Compare", "Health", "AutoFDO"} {
		if p.click("#tabs a", view); view == "Compare" {
			p.click(".choices .option", "host")
		}
		if width := evaluate[int](p, "document.documentElement.scrollWidth"); width > 360 {
			p.t.Errorf("%s is %d pixels wide", view, width)
		}
	}
}

func pageExplainsErrors(p *tab, url string) {
	for query, want := range map[string]string{"select=%7Bhost%3D": "column 7", "from=yesterdayish": `"yesterdayish"`} {
		p.open(url + "?" + query)
		wantText(p.t, p.text("[role=alert]"), want)
		for _, message := range p.complaints() {
			wantText(p.t, message, "400")
		}
	}
	p.open(url + "?select=host%3Dnone&zoom=9.x&sort=odd&view=odd")
	wantText(p.t, p.text(".notice"), "Nothing matches", `"cpu"`, "2026-03-01", `"web-1"`)
	p.click("a", "Clear the filters")
	p.search("/(/" + kb.Enter)
	wantText(p.t, p.text("#found"), "Invalid regular expression")
}

func pageKeepsText(chromium context.Context, t *testing.T) {
	names := append([]string{`<img src=x onerror="console.error(1)">`, `"}, {x="\`, "__proto__", "a&b=c#d%20+ "}, rows.Hostile...)
	var stored []aggregate.Row
	for i, name := range names {
		location := aggregate.NewLocation(aggregate.Location{Binary: name, Frames: []aggregate.Frame{{Function: name, SystemName: name, File: name, Line: 1}}})
		nameless := aggregate.NewLocation(aggregate.Location{Binary: "/lib/<b>.so", BuildID: "bb02", Address: 16})
		stored = append(stored, aggregate.Row{
			Time: rows.Start.UnixMicro(), Series: rows.CPU(name, "h1", "<i>", name), Stack: aggregate.NewStack([]*aggregate.Location{location, nameless}),
			Unwind: "no rule", Counts: aggregate.Counts{Samples: 1, Value: int64(100 - i)},
		})
	}
	url := serveRows(t, stored)
	p := openTab(chromium, t, url)
	wantNoMarkup := func() {
		if evaluate[bool](p, `Boolean(document.querySelector("main :is(img, script, b, i)"))`) {
			t.Errorf("a name became markup at %s", p.url())
		}
	}
	for _, name := range names {
		p.click(`[data-key="service"]`, "")
		p.click(".option", name)
		p.click("#top .name", name)
		if p.wantState("function", name); !slices.Equal(p.topNames(), []string{name, "[<b>.so]"}) {
			t.Errorf("the service %q shows %q", name, p.topNames())
		}
		wantText(t, p.text("#inspector"), "[<b>.so]", strings.Join(strings.Fields(name+":1"), " "))
		wantNoMarkup()
	}
	p.open(url + "?view=health")
	wantText(t, p.text("main"), "Whole stacks 0%", "<script>", "<b>.so", "no rule", "-fasynchronous-unwind-tables", "bb02", "fleetprof symbols add")
	wantNoMarkup()
}

func pageWelcomes(chromium context.Context, t *testing.T) {
	serve, url := startServe(t, "--store", t.TempDir(), "--flush", "200ms")
	p := openTab(chromium, t, url)
	wantText(t, p.text("h1"), "Send your first profile")
	command := strings.Fields(p.text(".command pre"))
	testenv.Run(t, testenv.Root(), program(t), command[1:]...)
	p.until(`document.querySelector("#top .name")`)

	serve.stop()
	p.press("r")
	wantText(t, p.text("[role=alert]"), "The server does not answer")
	p.open("about:blank") // The page would go on asking.
	for _, message := range p.complaints() {
		wantText(t, message, "ERR_CONNECTION_REFUSED")
	}
}
