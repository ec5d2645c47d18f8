package source

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"unicode"

	"github.com/fleetprof/fleetprof/symbolize"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// checkout makes files that each hold their own path.
func checkout(t *testing.T, paths ...string) string {
	folder := t.TempDir()
	for _, path := range paths {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(folder, path)), 0o755))
		must(t, os.WriteFile(filepath.Join(folder, path), []byte(path), 0o644))
	}
	return folder
}

// wantFound checks the first line of each recorded path, or after "!" a part of the error.
func wantFound(t *testing.T, finder *Finder, cases map[string]string) {
	t.Helper()
	for recorded, want := range cases {
		text, err := finder.Find(t.Context(), "ab12", recorded)
		if cause, fails := strings.CutPrefix(want, "!"); fails && (err == nil || !strings.Contains(err.Error(), cause)) || !fails && (err != nil || text.Line(1) != want) {
			t.Errorf("%s: got %v, %v; want %q", recorded, text, err, want)
		}
	}
}

func TestBuildPathsFindTheCheckout(t *testing.T) {
	first := checkout(t, "main.c", "src/net/io.c", "src/disk/io.c", "lib/util.c", "util.h", "deep/er/util.h", "app/src/main/java/shop/Cart.java", "test/Cart.java")
	finder, err := NewFinder([]string{first, checkout(t, "main.c", "other/only.c")}, symbolize.Options{})
	must(t, err)
	wantFound(t, finder, map[string]string{
		"/build/app-1.2/main.c":           "main.c",
		"/build/out/../src/net/io.c":      "src/net/io.c",
		`C:\work\src\disk\io.c`:           "src/disk/io.c",
		"/elsewhere/disk/io.c":            "src/disk/io.c",
		"/b/er/util.h":                    "deep/er/util.h",
		"./util.c":                        "lib/util.c",
		"shop/Cart.java":                  "app/src/main/java/shop/Cart.java",
		"file:///srv/other/only.c":        "other/only.c",
		"io.c":                            "!fit equally",
		"/usr/src/glibc/string/util.c":    "!no --source folder has it",
		"/":                               "!no --source folder has it",
		strings.Repeat("a/", 1e5) + "x.c": "!no --source folder has it",
	})
}

func TestNothingOutsideTheFoldersIsRead(t *testing.T) {
	around := checkout(t, "secret.c", "private/key.c", "repo/real/a.c", "repo/.git/config", "repo/.env")
	repo := filepath.Join(around, "repo")
	for link, target := range map[string]string{"up.c": "../secret.c", "absolute.c": filepath.Join(around, "secret.c"), "folder": "../private", "alias": "real", "loop.c": "loop.c"} {
		must(t, os.Symlink(target, filepath.Join(repo, link)))
	}
	must(t, syscall.Mkfifo(filepath.Join(repo, "pipe.c"), 0o644))
	finder, err := NewFinder([]string{repo}, symbolize.Options{})
	must(t, err)
	cases := map[string]string{"/build/alias/a.c": "repo/real/a.c"}
	for _, path := range []string{"../secret.c", filepath.Join(around, "secret.c"), "real/../../secret.c", "up.c", "absolute.c", "folder/key.c", "loop.c", "pipe.c", ".git/config", "config", ".env", "real"} {
		cases[path] = "!no --source folder has it"
	}
	wantFound(t, finder, cases)
}

func TestLargeFilesAndMissingFoldersAreRefused(t *testing.T) {
	folder := checkout(t, "huge.c")
	must(t, os.Truncate(filepath.Join(folder, "huge.c"), maxFileBytes+1))
	finder, err := NewFinder([]string{folder}, symbolize.Options{})
	must(t, err)
	wantFound(t, finder, map[string]string{"huge.c": "!over the limit of 32 MiB"})
	if _, err := NewFinder([]string{filepath.Join(folder, "huge.c")}, symbolize.Options{}); err == nil {
		t.Error("a file was taken for a folder")
	}
}

func TestDebuginfodGivesWhatTheFoldersLack(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.Path, "/buildid/ab12/source/") {
			t.Errorf("asked for %s", r.URL)
		}
		if r.URL.Path != "/buildid/ab12/source/build/c++ 100%/a?.cc" {
			http.NotFound(w, r)
			return
		}
		_, _ = w.Write([]byte("fetched"))
	}))
	defer server.Close()
	finder, err := NewFinder([]string{checkout(t, "local.c")}, symbolize.Options{DebuginfodURLs: []string{server.URL}})
	must(t, err)
	defer finder.Close()
	wantFound(t, finder, map[string]string{
		"/build/out/../c++ 100%/a?.cc": "fetched", "/build/local.c": "local.c", "/../../../metrics": "!debuginfod lacks it", "/%2e%2e/%2e%2e/x": "!debuginfod lacks it",
	})
}

func TestTextAsUsersSaveIt(t *testing.T) {
	for _, saved := range []string{
		"a\n\té\n", "a\r\n\té\r\n", "a\r\té", "\xef\xbb\xbfa\n\té", "a\n\t\xe9\n", "\xff\xfea\x00\n\x00\t\x00\xe9\x00",
	} {
		if text, err := parseText([]byte(saved), "f"); err != nil || text.Lines() != 2 || text.Line(1) != "a" || text.Line(2) != "    é" {
			t.Errorf("%q gives %q, %v", saved, text, err)
		}
	}
}

func FuzzLinesArePrintable(f *testing.F) {
	f.Add([]byte("\x1b[2J\u202e\u009b" + strings.Repeat("x", 1000)))
	f.Fuzz(func(t *testing.T, data []byte) {
		text, err := parseText(data, "f")
		for number := 1; err == nil && number <= text.Lines(); number++ {
			if line := []rune(text.Line(number)); len(line) > maxColumns+12 || strings.ContainsFunc(string(line), func(r rune) bool { return !unicode.IsPrint(r) }) {
				t.Errorf("%q", string(line))
			}
		}
	})
}
