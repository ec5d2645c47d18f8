package e2e

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

const profileToken = "for-builds"

// serveProfiles starts a server whose store has the samples and the nightly profile of the program vm.O2.
func serveProfiles(t *testing.T, args ...string) (url, store, binary string) {
	t.Helper()
	capture, binary := afdoCase(t, "ip-vm", "vm.O2")
	store = t.TempDir()
	fleetprof(t, "run", capture, "--symbols", binary, "--store", store, "--label", "service=vm")
	_, url = startServe(t, append(args, "--store", store, "--read-token", profileToken, "--write-token", "for-hosts")...)
	return url, store, binary
}

func contentOf(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	testfleet.Must(t, err)
	return data
}

func TestAServerMakesTheStoresProfile(t *testing.T) {
	url, store, binary := serveProfiles(t)
	image, err := elfimage.Open(binary)
	testfleet.Must(t, err)
	defer image.Close()
	remote := []string{"afdo", "create", "--server", url, "--token", profileToken}
	for _, args := range [][]string{
		{"--binary", "vm.O2", "--select", "service=vm"},
		{"--binary", strings.ToUpper(image.ID()), "--format", "llvm"},
		{"--binary", binary, "--format", "bolt"},
	} {
		args = append(args, "-o", "-")
		local, served := fleetprof(t, append([]string{"afdo", "create", "--store", store}, args...)...), fleetprof(t, append(remote, args...)...)
		if local != served || local.stdout == "" {
			t.Errorf("%s: the store gave %d bytes and %q, the server %d and %q", args, len(local.stdout), local.stderr, len(served.stdout), served.stderr)
		}
	}

	output := filepath.Join(t.TempDir(), "vm.afdo")
	remote = append(remote, "--binary", "vm.O2", "-o", output)
	wantText(t, fleetprof(t, remote...).stderr, "Wrote ")
	written, err := os.Stat(output)
	testfleet.Must(t, err)
	wantText(t, fleetprof(t, remote...).stderr, "Kept ")
	for cause, args := range map[string][]string{
		"401": {"--token", "wrong"}, "no samples fell in it": {"--select", "service=other"},
		"--from: time": {"--from", "soon"}, "--previous: a server": {"--previous", output},
	} {
		got := attempt(t, nil, append(remote, args...)...)
		if got.status == 0 {
			t.Errorf("%s succeeded", args)
		}
		wantText(t, got.stderr, cause)
	}
	if now, err := os.Stat(output); err != nil || !os.SameFile(written, now) || !now.ModTime().Equal(written.ModTime()) {
		t.Errorf("the profile was touched: %v", err)
	}
}

func TestAServerBoundsTheCountsOfAProfile(t *testing.T) {
	url, _, _ := serveProfiles(t, "--query-memory", "1KiB")
	wantText(t, attempt(t, nil, "afdo", "create", "--server", url, "--token", profileToken, "--binary", "vm.O2", "-o", "-").stderr, "too many distinct addresses")
}

// recipe returns the code block in docs/autofdo.md that begins with some text.
func recipe(t *testing.T, start string) []byte {
	t.Helper()
	for _, block := range regexp.MustCompile("(?s)```\\w+\n(.*?)```").FindAllSubmatch(contentOf(t, testenv.Root("docs", "autofdo.md")), -1) {
		if bytes.HasPrefix(block[1], []byte(start)) {
			return block[1]
		}
	}
	t.Fatalf("the docs have no recipe that begins with %q", start)
	return nil
}

// project is a folder with a program and the recipes of the docs.
type project struct {
	dir, output string
	// commands build it from the profile at a URL.
	commands func(url string) [][]string
}

// build runs the commands, and reports whether they compiled.
func (p project) build(t *testing.T, url string) (compiled bool) {
	t.Helper()
	binary := filepath.Join(p.dir, p.output, "app")
	before, _ := os.Stat(binary)
	for _, words := range p.commands(url) {
		command := exec.CommandContext(t.Context(), testenv.Program(t, words[0]), words[1:]...)
		command.Dir, command.Env = p.dir, append(os.Environ(), "CC="+testenv.Program(t, gcc16), "FLEETPROF_TOKEN="+profileToken)
		if output, err := command.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", command, err, output)
		}
	}
	after, err := os.Stat(binary)
	testfleet.Must(t, err)
	return before == nil || !after.ModTime().Equal(before.ModTime())
}

func TestBuildRecipesOfTheDocs(t *testing.T) {
	testenv.Program(t, "curl")
	url, store, _ := serveProfiles(t)
	const path = "/afdo/latest/x86-64/vm.O2.afdo"
	url += "/api/v1" + path
	first, second := contentOf(t, store+path), contentOf(t, createAFDO(t, "--empty"))
	gone := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer gone.Close()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "Please sign in") }))
	defer proxy.Close()

	for name, p := range map[string]project{
		"make": {output: ".", commands: func(url string) [][]string { return [][]string{{"make", "PROFILE_URL=" + url}} }},
		"cmake": {output: "my build", commands: func(url string) [][]string {
			return [][]string{{"cmake", "-B", "my build", "-DPROFILE_URL=" + url}, {"cmake", "--build", "my build"}}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			p.dir = t.TempDir()
			for file, content := range map[string][]byte{
				"fetch-profile": recipe(t, "#!/bin/sh\n# usage: fetch-profile"), "Makefile": recipe(t, "PROFILE_URL"),
				"CMakeLists.txt": recipe(t, "cmake_minimum_required"), "app.c": contentOf(t, afdoSource(t, "vm.c")),
			} {
				testfleet.Must(t, os.WriteFile(filepath.Join(p.dir, file), content, 0o600))
			}
			for _, step := range []struct {
				what, url       string
				published, kept []byte
				compiles        bool
			}{
				{"no profile yet", gone.URL, first, nil, true},
				{"the first profile", url, first, first, true},
				{"the same, published again", url, first, first, false},
				{"no answer", gone.URL, second, first, false},
				{"a proxy's page", proxy.URL, second, first, false},
				{"a new profile", url, second, second, true},
			} {
				testfleet.Must(t, os.WriteFile(store+path, step.published, 0o600))
				compiled := p.build(t, step.url)
				kept, _ := os.ReadFile(filepath.Join(p.dir, p.output, "app.afdo"))
				used := bytes.Contains(contentOf(t, filepath.Join(p.dir, p.output, "app")), []byte("-fauto-profile"))
				if compiled != step.compiles || !bytes.Equal(kept, step.kept) || used != (step.kept != nil) {
					t.Errorf("%s: compiled: %t, with a profile: %t, which has %d bytes", step.what, compiled, used, len(kept))
				}
			}
		})
	}
}
