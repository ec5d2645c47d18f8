package e2e

import (
	"flag"
	"os"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

var screenshotPath = flag.String("screenshot", "", "write the README's picture of the page to this `file`")

func TestScreenshot(t *testing.T) {
	if *screenshotPath == "" {
		t.Skip("only with -screenshot FILE")
	}
	p := openTab(startChromium(t), t, serveRows(t, shopRows())+"?view=compare")
	p.do(chromedp.EmulateViewport(1440, 860, chromedp.EmulateScale(1.5)))
	p.click(".choices .option", "largest shift")
	p.click("#top .name", "Regex::BuildNFA")
	p.click(`[aria-label="Callers"] a`, "Regex::Compile")
	evaluate[chromedp.Void](p, "document.activeElement.blur(), scrollTo(0, 0)")
	p.do(chromedp.MouseEvent("mouseMoved", 0, 0))
	testfleet.Must(t, os.WriteFile(*screenshotPath, runIn(p, chromedp.CaptureScreenshot()), 0o644))
}
