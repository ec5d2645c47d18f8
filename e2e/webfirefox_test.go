package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

// firefox drives a browser through Marionette, whose messages are JSON after their length and a colon.
type firefox struct {
	t         *testing.T
	conn      net.Conn
	answers   *bufio.Reader
	downloads string
}

func startFirefox(t *testing.T) *firefox {
	path, profile, port := testenv.Program(t, "firefox-esr"), t.TempDir(), testfleet.Port(t)
	f := &firefox{t: t, downloads: t.TempDir()}
	// All that Firefox would fetch from beyond this machine ends at a proxy that has nothing.
	sink := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(sink.Close)
	sinkPort := sink.Listener.Addr().(*net.TCPAddr).Port
	var preferences []byte
	for name, value := range map[string]any{
		"marionette.port": port, "browser.download.folderList": 2, "browser.download.dir": f.downloads,
		"network.proxy.type": 1, "network.proxy.http": "127.0.0.1", "network.proxy.http_port": sinkPort, "network.proxy.ssl": "127.0.0.1", "network.proxy.ssl_port": sinkPort,
		"network.proxy.allow_bypass": false, "network.proxy.failover_direct": false, "network.dns.native-is-localhost": true, "network.trr.mode": 5,
		"network.connectivity-service.enabled": false, "network.captive-portal-service.enabled": false,
	} {
		preferences = fmt.Appendf(preferences, "user_pref(%q, %#v);\n", name, value)
	}
	testfleet.Must(t, os.WriteFile(filepath.Join(profile, "user.js"), preferences, 0o600))
	browser := startDaemon(t, path, []string{"HOME=" + profile}, "--headless", "--marionette", "--no-remote", "--profile", profile, "--width", "1440", "--height", "900")
	f.conn = dialWhenUp(t, fmt.Sprint("127.0.0.1:", port))
	f.answers = bufio.NewReader(f.conn)
	f.read() // The greeting.
	f.call("WebDriver:NewSession", map[string]any{"timeouts": map[string]int{"implicit": 60000}})
	t.Cleanup(func() {
		f.call("Marionette:Quit", map[string]any{})
		browser.wait()
		f.conn.Close()
	})
	return f
}

func (f *firefox) read() []byte {
	f.t.Helper()
	testfleet.Must(f.t, f.conn.SetDeadline(time.Now().Add(3*time.Minute)))
	var size int
	_, err := fmt.Fscanf(f.answers, "%d:", &size)
	testfleet.Must(f.t, err)
	message := make([]byte, size)
	_, err = io.ReadFull(f.answers, message)
	testfleet.Must(f.t, err)
	return message
}

// call returns the value of a command's result.
func (f *firefox) call(command string, parameters map[string]any) any {
	f.t.Helper()
	message, err := json.Marshal([]any{0, 1, command, parameters})
	testfleet.Must(f.t, err)
	_, err = fmt.Fprintf(f.conn, "%d:%s", len(message), message)
	testfleet.Must(f.t, err)
	var failure any
	var result struct{ Value any }
	testfleet.Must(f.t, json.Unmarshal(f.read(), &[]any{new(int), new(int), &failure, &result}))
	if failure != nil {
		f.t.Fatalf("%s %v: %v", command, parameters, failure)
	}
	return result.Value
}

func (f *firefox) click(selector string) {
	f.t.Helper()
	for _, id := range f.call("WebDriver:FindElement", map[string]any{"using": "css selector", "value": selector}).(map[string]any) {
		f.call("WebDriver:ElementClick", map[string]any{"id": id})
	}
}

func (f *firefox) until(condition string) {
	f.t.Helper()
	testfleet.Eventually(f.t, condition, func() bool {
		return f.call("WebDriver:ExecuteScript", map[string]any{"script": `return Boolean(!document.querySelector("[aria-busy=true]") && ` + condition + ")"}) == true
	})
}

func TestPageInFirefox(t *testing.T) {
	t.Parallel()
	f := startFirefox(t)
	example, folder := serveExample(t)
	f.call("WebDriver:Navigate", map[string]any{"url": example})
	f.until(`document.querySelector("#top .name")?.textContent === "match_length"`)
	f.until(`new Set(document.querySelector("#flame canvas").getContext("2d").getImageData(0, 0, 400, 100).data).size > 20`)
	f.click("#top .name")
	f.until(`document.querySelector("[aria-label='By host']")?.textContent.includes("sensor-1")`)

	f.click("#download")
	f.click(`a[download="profile.folded"]`)
	want := storedSamples(t, folder)
	testfleet.Eventually(t, "the download has "+want+" samples", func() bool {
		folded, _ := os.ReadFile(filepath.Join(f.downloads, "profile.folded"))
		return fmt.Sprint(foldedTotal(string(folded))) == want
	})
	for view, text := range map[string]string{"Compare": "What do you want to compare?", "Health": "Balanced", "AutoFDO": "GCC 16"} {
		f.click(`#tabs [data-key="` + view + `"]`)
		f.until(fmt.Sprintf(`document.querySelector("main").textContent.includes(%q)`, text))
	}
}
