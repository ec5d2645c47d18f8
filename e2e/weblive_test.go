package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/store/storeurl"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

func TestLivePage(t *testing.T) {
	t.Parallel()
	chromium, f, folder := startChromium(t), startProxiedFleet(t), t.TempDir()
	fleetprof(t, "run", "--store", folder, testenv.Root("examples", "fleet"))
	_, example := startServe(t, "--store", folder, "--afdo-at", "off")
	for _, c := range []struct {
		name string
		test func(*testing.T, *tab, *proxiedFleet)
	}{
		{"uploads go on", pageShowsOneSnapshot},
		{"events and advice", healthShowsOneEvent},
		{"symbol commands", healthCommandsGiveNames},
		{"restart", pageOutlastsRestart},
		{"proxy", pageExplainsProxy},
		{"two servers in turn", pageWarnsOfLostSnapshots},
	} {
		t.Run(c.name, func(t *testing.T) { c.test(t, openTab(chromium, t, "about:blank"), f) })
	}
	t.Run("AutoFDO", func(t *testing.T) { autoFDOStaysCurrent(t, openTab(chromium, t, example+"?view=autofdo"), folder) })
	t.Run("the folder vanishes", func(t *testing.T) { pageMissesItsStore(t, openTab(chromium, t, example), folder) })
}

// untilText waits for the first element of a selector to hold some text.
func (p *tab) untilText(selector, text string) {
	p.t.Helper()
	p.until(`document.querySelector(%s)?.innerText.replace(/\s+/g, " ").includes(%s)`, selector, text)
}

// wantOnlyStatus takes the console's messages, which must all be about answers with one status.
func (p *tab) wantOnlyStatus(status string) {
	p.t.Helper()
	p.open("about:blank")
	for _, message := range p.complaints() {
		if !strings.Contains(message, "status of "+status) {
			p.t.Errorf("the console says %s", message)
		}
	}
}

func (p *tab) downloadProfile(label string) string {
	p.click("#download", "")
	return string(p.download(".popover a", label))
}

func (p *tab) copyFromDownloads(label string) string {
	evaluate[chromedp.Void](p, `void (navigator.clipboard.writeText = async (text) => { window.copied = text; })`)
	p.click("#download", "")
	p.click(".popover button", label)
	return evaluate[string](p, "window.copied")
}

// wantAgreement wants the same figures for the function hot in the table, the panel and a download. It returns the samples on show.
func (p *tab) wantAgreement(f *proxiedFleet, service string) int {
	t := p.t.(*testing.T)
	t.Helper()
	samples, err := strconv.Atoi(strings.ReplaceAll(regexp.MustCompile(`Samples ([\d,]+)`).FindStringSubmatch(p.text("#inspector"))[1], ",", ""))
	testfleet.Must(t, err)
	f.awaitMore(t, service, samples)
	p.click("#top .name", "hot")
	// Only the first upload has other samples than hot's.
	share := fmt.Sprintf("%.1f%%", 100*float64(samples-6000)/float64(samples))
	for _, selector := range []string{"#top tr[aria-current]", "#inspector .stats", `[aria-label="By host"]`} {
		wantText(t, p.text(selector), share)
	}
	if got := foldedTotal(p.downloadProfile("Folded")); got != samples {
		t.Errorf("the download has %d samples, and the page %d", got, samples)
	}
	p.click(`[aria-label="Back to the whole profile"]`, "")
	return samples
}

const firstUpload, laterUpload = "main;hot 4000\nmain;cold 6000\n", "main;hot 7\n"

func pageShowsOneSnapshot(t *testing.T, p *tab, f *proxiedFleet) {
	f.upload("shop", firstUpload)
	f.awaitMore(t, "shop", 0)
	p.open(f.page("select=service%3Dshop"))
	f.keepUploading(t, "shop", laterUpload)
	f.awaitMore(t, "shop", 10000)
	f.commit(t) // The rows on show were uncommitted, and are now in one file with later ones.
	if samples := p.wantAgreement(f, "shop"); samples != 10000 {
		t.Errorf("the page has moved on to %d samples by itself", samples)
	}
	for before := 10000; before < 10100; {
		p.press("r")
		samples := p.wantAgreement(f, "shop")
		if samples <= before {
			t.Fatalf("a refresh leaves %d samples", samples)
		}
		before = samples
	}

	p.click("#top th button", "Total")
	p.search("hot" + kb.Enter)
	p.click("#download", "")
	if menu := p.text(".popover"); !strings.Contains(menu, "leave out the zoom and the search.") {
		t.Errorf("the menu says %q", menu)
	}
	if top := string(p.download(".popover a", "Top table")); strings.Index(top, "main") > strings.Index(top, "cold") {
		t.Errorf("the table is not by total:\n%s", top)
	}
	wantText(t, paste(t, p.copyFromDownloads("fleetprof query")), "cold")
	wantText(t, paste(t, strings.Replace(p.copyFromDownloads("go tool pprof"), "go tool pprof", "gzip -cd", 1)), "cold")
}

func healthShowsOneEvent(t *testing.T, p *tab, f *proxiedFleet) {
	row := func(series *aggregate.Series, binary, buildID, unwind string, samples int64) aggregate.Row {
		stack := aggregate.NewStack([]*aggregate.Location{aggregate.NewLocation(aggregate.Location{Binary: binary, BuildID: buildID, Address: 16})})
		return aggregate.Row{Time: rows.Start.UnixMicro(), Series: series, Stack: stack, Unwind: unwind, Counts: aggregate.Counts{Samples: samples, Value: samples}}
	}
	cpu, heap := rows.CPU("mixed", "h1"), aggregate.NewSeries(&batch.Series{Service: "mixed", Host: "h1", Event: "alloc_space", Unit: "bytes"})
	bucket, err := storeurl.Open(t.Context(), f.store)
	testfleet.Must(t, err)
	rows.Commit(t, bucket, "mixed", []aggregate.Row{
		row(cpu, "[vdso]", "aa01", aggregate.Complete, 677), row(cpu, "/bin/plain", "", "binary missing", 323), row(heap, "/bin/app", "aa02", aggregate.Complete, 2000),
	})
	p.open(f.page("view=health&select=service%3Dmixed"))
	wantText(t, p.text("main"), "Event cpu", "Whole stacks 67.7%", "has no file to add", "gave no build ID, so no stored file")
	if text := p.text("main"); strings.Contains(text, "symbols add") || strings.Contains(text, "Supply") {
		t.Errorf("this advice cannot help:\n%s", text)
	}
	p.click(`[data-key="event"]`, "")
	p.click(".option", "alloc_space")
	wantText(t, p.text("main"), "Whole stacks 100%", "of 2,000 samples")
}

func healthCommandsGiveNames(t *testing.T, p *tab, f *proxiedFleet) {
	example := testenv.Root("examples", "fleet", "arm64")
	fleetprof(t, "send", filepath.Join(example, "perf.data.zst"), "--no-upload", "--server", f.direct, "--token", writeSecret)
	f.awaitMore(t, "gateway", 0)
	p.open(f.page("view=health&select=service%3Dgateway"))
	wantText(t, p.text("main"), "Missing symbols 1 binary", "Supply the binary")
	if strings.Contains(evaluate[string](p, "document.documentElement.outerHTML"), "secret") {
		t.Error("the page holds a token")
	}
	commands := evaluate[string](p, `document.querySelector(".command pre").textContent`)
	p.click("#tabs a", "AutoFDO")
	wantText(t, paste(t, strings.Replace(commands, "BINARY-OR-DEBUG-FILE", filepath.Join(example, "gateway"), 1)), "Added 1 file", "Repaired the names")
	p.click("#tabs a", "Health")
	wantText(t, p.text("main"), "Missing symbols 0 binaries", "The store has this binary by now")
}

func pageOutlastsRestart(t *testing.T, p *tab, f *proxiedFleet) {
	f.upload("mail", firstUpload)
	f.awaitMore(t, "mail", 0)
	f.keepUploading(t, "mail", laterUpload)
	p.open(f.page("view=health&select=service%3Dmail"))
	f.serve.stop()
	p.untilText("#banner", "cannot reach the server (status 502)")
	p.press("r")
	wantText(t, p.text("[role=alert]"), "status 502")
	f.serve.start()
	p.until(`!document.querySelector("#banner p, [role=alert]")`)
	wantText(t, p.text("main"), "Whole stacks", "Audit")

	// A profile that is on show does not notice a restart until it asks for more.
	p.click("#tabs a", "Explore")
	f.serve.stop()
	f.serve.start()
	testfleet.Must(t, dialWhenUp(t, hostOf(f.direct)).Close())
	p.click("#top .name", "cold")
	p.click(`[aria-label="Back to the whole profile"]`, "")
	p.wantAgreement(f, "mail")
	p.wantOnlyStatus("502")
}

func pageExplainsProxy(t *testing.T, p *tab, f *proxiedFleet) {
	p.open(f.page("view=health"))
	for _, name := range []string{"sign-in", "redirect"} {
		path := filepath.Join(f.nginxFolder, name)
		testfleet.Must(t, os.WriteFile(path, nil, 0o600))
		p.press("r")
		wantText(t, p.text("[role=alert]"), "Reload this page to sign in")
		p.untilText("#banner", "sign-in page")
		testfleet.Must(t, os.Remove(path))
		p.until(`!document.querySelector("#banner p, [role=alert]")`)
	}
	f.serve.signal(syscall.SIGSTOP)
	defer f.serve.signal(syscall.SIGCONT)
	p.untilText("#banner", "No answer for 10 seconds")
	f.serve.signal(syscall.SIGCONT)
	p.until(`!document.querySelector("#banner p, [role=alert]")`)
}

func pageWarnsOfLostSnapshots(t *testing.T, p *tab, f *proxiedFleet) {
	f.upload("chat", firstUpload)
	f.awaitMore(t, "chat", 0)
	p.open(strings.Replace(f.page("select=service%3Dchat"), "/profiles/", "/balanced/", 1))
	p.untilText("#banner", "keep each browser on one server")
	p.untilText("#top", "40.0%")
}

func autoFDOStaysCurrent(t *testing.T, p *tab, folder string) {
	const card = `[aria-label="gateway for armv7"] `
	names := evaluate[[]string](p, `[...document.querySelectorAll("a[download]")].map((a) => a.download)`)
	if len(names) < 3 || len(slices.Compact(slices.Sorted(slices.Values(names)))) != len(names) {
		t.Errorf("the files download as %q", names)
	}
	p.click(card+"summary", "")
	wantText(t, p.text(card), "-fauto-profile=armv7-gateway.afdo -fprofile-partial-training")
	wantDocumentedFlags(t, p, folder)

	stem := filepath.Join(folder, "afdo", "latest", "armv7", "gateway")
	publish := func(content string) (checksum string) {
		old, err := os.ReadFile(stem + ".afdo")
		testfleet.Must(t, err)
		manifest, err := os.ReadFile(stem + ".json")
		testfleet.Must(t, err)
		checksum = fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
		testfleet.Must(t, os.WriteFile(stem+".afdo", []byte(content), 0o600))
		testfleet.Must(t, os.WriteFile(stem+".json", []byte(strings.Replace(string(manifest), fmt.Sprintf("%x", sha256.Sum256(old)), checksum, 1)), 0o600))
		return checksum
	}
	const holds = `document.querySelector(%s).textContent.includes(%s)`
	checksum := publish("second")
	p.click(card+"a", "GCC 16")
	p.untilText("#toast", "A newer profile")
	p.until(holds, card, checksum)
	if got := string(p.download(card+"a", "GCC 16")); got != "second" {
		t.Errorf("downloaded %q", got)
	}
	checksum = publish("third")
	evaluate[bool](p, `dispatchEvent(new Event("focus"))`)
	p.until(holds, card, checksum)

	p.click("#tabs a", "Health")
	testfleet.Must(t, os.WriteFile(stem+".json", []byte(`{"version": 1, "bin`), 0o600))
	p.click("#tabs a", "AutoFDO")
	wantText(t, p.text("main"), "armv7/gateway.json is damaged", "gateway arm64", "gateway x86-64")
}

// wantDocumentedFlags holds the compilers' lines to the manual's table.
func wantDocumentedFlags(t *testing.T, p *tab, folder string) {
	// GCC built the example, so one of its files has to pass for clang's.
	path := filepath.Join(folder, "afdo", "latest", "arm64", "gateway.json")
	manifest, err := os.ReadFile(path)
	testfleet.Must(t, err)
	testfleet.Must(t, os.WriteFile(path, []byte(strings.Replace(string(manifest), `"gcov2"`, `"llvm"`, 1)), 0o600))
	p.press("r")
	commands := evaluate[string](p, `[...document.querySelectorAll(".command")].map((e) => e.textContent).join()`)
	manual, err := os.ReadFile(testenv.Root("docs", "autofdo.md"))
	testfleet.Must(t, err)
	compilers := regexp.MustCompile(`(?m)^\| (GCC 16 and later|GCC 12 to 15|clang) \| .-g.*`).FindAllString(string(manual), -1)
	if len(compilers) != 3 {
		t.Fatalf("the manual's table has the rows %q", compilers)
	}
	wantText(t, commands, regexp.MustCompile(`-f[a-z]+-[a-z-]+`).FindAllString(strings.Join(compilers, "\n"), -1)...)
}

func pageMissesItsStore(t *testing.T, p *tab, folder string) {
	// As after an unmount, an empty folder stays behind.
	aside := filepath.Join(t.TempDir(), "aside")
	testfleet.Must(t, os.Rename(folder, aside))
	testfleet.Must(t, os.Mkdir(folder, 0o700))
	p.press("r")
	wantText(t, p.text("[role=alert]"), folder+" has gone")
	p.untilText("#banner", "has gone")
	testfleet.Must(t, os.RemoveAll(folder))
	testfleet.Must(t, os.Rename(aside, folder))
	p.untilText("#top", "match_length")
	p.wantOnlyStatus("503")
}

func TestSymbolCommandsSayWhenThereIsNoStore(t *testing.T) {
	t.Parallel()
	folder := filepath.Join(t.TempDir(), "new")
	add := []string{"symbols", "add", testenv.Root("examples", "fleet", "arm64", "gateway"), "--store", folder}
	wantText(t, fleetprof(t, "symbols", "repair", "--store", folder).stderr, "there is no store at "+folder)
	wantText(t, fleetprof(t, add...).stderr, "there is no store at "+folder, "Added 1 file")
	if again := fleetprof(t, add...).stderr; strings.Contains(again, "warning") {
		t.Error(again)
	}
	// The first release's repair took no server, and so passed over the variable.
	wantText(t, paste(t, "FLEETPROF_SERVER=no-url fleetprof symbols repair --store "+folder), "No archived frame gains")
}
