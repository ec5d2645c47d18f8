package symbolize

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

func wantAbsent(t *testing.T, s *Symbolizer, id, mappedPath, reason string) {
	t.Helper()
	if _, err := s.Module(t.Context(), id, mappedPath); !errors.Is(err, ErrNotFound) || !strings.Contains(err.Error(), reason) {
		t.Errorf("%s: got %v, want it absent with %q", id, err, reason)
	}
}

func TestRecordedBuildIDs(t *testing.T) {
	for _, id := range []string{"0123456789abcdef", "0123456789abcdef0123456789abcd00", strings.Repeat("ab", 19) + "00", strings.Repeat("cd", 32)} {
		dir, own := buildPair(t, "-Wl,--build-id=0x"+id)
		bucket := store.Folder(t.TempDir())
		add(t, bucket, dir, "app")
		for _, options := range []Options{{Paths: []string{dir}}, {Store: bucket}} {
			s := newSymbolizer(t, options)
			if m := moduleOf(t, s, id); own != id || m.BuildID() != id || m != moduleOf(t, s, strings.ToUpper(asRecorded(id))) {
				t.Errorf("%s: the file has %s and the module %s, or the recorded form finds another", id, own, m.BuildID())
			}
			wantAbsent(t, s, id[:len(id)-2], "", "no symbol file")
			wantAbsent(t, s, "../../x", "", "not a build ID")
		}
	}
}

func TestAnotherBuildIsNeverUsed(t *testing.T) {
	dir, _ := buildPair(t, "")
	other, id := buildPair(t, "-O1")
	wantAbsent(t, newSymbolizer(t, Options{Paths: []string{dir}}), id, "/srv/app (deleted)", "another build ID")
	wantAbsent(t, newSymbolizer(t, Options{Local: true}), id, filepath.Join(dir, "app"), "another build ID")
	wantAbsent(t, newSymbolizer(t, Options{}), id, filepath.Join(other, "app"), "no symbol file") // Not Local.
	shell(t, other, "cp "+filepath.Join(dir, "app.debug")+" .", "rm full")
	m := open(t, filepath.Join(other, "app"), other)
	if wantProblem(t, m, "debug file of another build"); m.HasDWARF() {
		t.Error("the debug file was used")
	}
}

func TestDebugLinkWithoutBuildID(t *testing.T) {
	dir, id := buildPair(t, "-Wl,--build-id=none")
	full := filepath.Join(dir, "full")
	if idOf(t, full) != id {
		t.Error("stripping changed the hash")
	}
	bucket := store.Folder(t.TempDir())
	s := newSymbolizer(t, Options{Paths: []string{filepath.Join(dir, "app")}, Store: bucket})
	wantInlining(t, moduleOf(t, s, id), full)
	if err := s.Keep(t.Context(), id, ""); err != nil {
		t.Fatal(err)
	}
	wantInlining(t, moduleOf(t, newSymbolizer(t, Options{Store: bucket}), id), full)

	shell(t, dir, "objcopy -R .comment app.debug")
	if open(t, filepath.Join(dir, "app")).HasDWARF() {
		t.Error("a debug file with another checksum was used")
	}
	if _, err := Add(t.Context(), bucket, Source{BuildID: id, Path: filepath.Join(dir, "app.debug")}); !errors.Is(err, ErrRejected) {
		t.Errorf("adding it: %v", err)
	}
}

func TestIdentify(t *testing.T) {
	dir := build(t, "mkdir -p root/opt v1/bin v2/sbin", "g++ -o root/opt/app"+sources, "g++ -o v1/bin/app"+sources+"-O1", "g++ -o v2/sbin/app"+sources+"-O0")
	s := newSymbolizer(t, Options{Paths: []string{filepath.Join(dir, "root"), dir}})
	for _, c := range []struct {
		mapped    string
		arch      batch.Arch
		file, how string
	}{
		{"/opt/app (deleted)", batch.Arch_ARCH_UNKNOWN, "root/opt/app", "by path"},
		{"/usr/sbin/app", batch.Arch_ARCH_UNKNOWN, "v2/sbin/app", "by file name"},
		{"/srv/app", batch.Arch_ARCH_UNKNOWN, "", ""},
		{"/opt/app", batch.Arch_ARCH_ARM, "", ""},
	} {
		var want string
		if c.file != "" {
			want = idOf(t, filepath.Join(dir, c.file))
		}
		if got, how := s.Identify(c.mapped, c.arch); got != want || how != c.how {
			t.Errorf("%+v: got %q %q", c, got, how)
		}
	}
}

func TestLibrariesInAnAPK(t *testing.T) {
	dir := build(t, "g++ -g -o liba.so"+sources, "g++ -g -o libb.so"+sources+"-O1")
	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	for _, name := range []string{"liba.so", "libb.so"} {
		must(must(writer.CreateHeader(&zip.FileHeader{Name: "lib/" + name})).Write(must(os.ReadFile(filepath.Join(dir, name)))))
	}
	must(0, writer.Close())
	symbols, bucket := t.TempDir(), store.Folder(t.TempDir())
	save(t, filepath.Join(symbols, "base.apk"), archive.Bytes())
	s := newSymbolizer(t, Options{Paths: []string{symbols}, Store: bucket})
	for _, name := range []string{"liba.so", "libb.so"} {
		library := filepath.Join(dir, name)
		at := uint64(bytes.Index(archive.Bytes(), must(os.ReadFile(library))))
		id, path, start := s.IdentifyInArchive("/data/app/base.apk", at+0x1000, batch.Arch_ARCH_UNKNOWN)
		if id != idOf(t, library) || path != "/data/app/base.apk!/lib/"+name || start != at {
			t.Fatalf("%s: got %s, %s, %d", name, id, path, start)
		}
		must(0, s.Keep(t.Context(), id, path))
		wantInlining(t, moduleOf(t, newSymbolizer(t, Options{Store: bucket}), id), library)
	}
}

func TestBatch(t *testing.T) {
	dir, id := buildPair(t, "")
	burn := Address(symbolOf(t, filepath.Join(dir, "full"), "main").Value)
	var results Results
	s := newSymbolizer(t, Options{Paths: []string{dir}})
	s.Symbolize(t.Context(), []Request{{BuildID: id, Address: burn}, {BuildID: "abcd"}, {BuildID: id, Address: 1 << 40}, {BuildID: id, Address: burn}}, &results)
	for i, want := range []error{nil, ErrNotFound, ErrUnnamed, nil} {
		got := results.Requests[i]
		if frames := results.Frames[got.Start:got.End]; !errors.Is(got.Err, want) || (want == nil) != (len(frames) == 1 && frames[0].Function == "main") {
			t.Errorf("request %d: got %+v, %v", i, frames, got.Err)
		}
	}
	if must(0, s.Close()); len(s.modules) != 0 || results.Frames[0].Function != "main" {
		t.Error("a module stayed open, or took its strings with it")
	}
}

func TestCachedIndex(t *testing.T) {
	dir, id := buildPair(t, "")
	full, cache, bucket := filepath.Join(dir, "full"), t.TempDir(), store.Folder(t.TempDir())
	indexes := func() []string { return must(filepath.Glob(filepath.Join(cache, "*", "index*"))) }
	local := Options{Paths: []string{filepath.Join(dir, "app")}, Cache: cache, Store: bucket}
	var group sync.WaitGroup
	for range 4 {
		m := moduleOf(t, newSymbolizer(t, local), id)
		group.Go(func() { wantInlining(t, m, full) })
	}
	group.Wait()
	must(0, newSymbolizer(t, local).Keep(t.Context(), id, ""))
	wantInlining(t, moduleOf(t, newSymbolizer(t, Options{Store: bucket, Cache: cache}), id), full)
	if len(indexes()) != 1 {
		t.Fatalf("files and their copies in the store should share one index, got %q", indexes())
	}

	sound := must(os.ReadFile(indexes()[0]))
	for _, damaged := range [][]byte{nil, sound[:len(sound)/2], append(bytes.Clone(sound[:len(sound)-9]), "scribbled"...)} {
		must(0, os.Remove(indexes()[0]))
		save(t, filepath.Join(cache, "symbol-cache", moduleOf(t, newSymbolizer(t, local), id).indexName()), damaged)
		wantInlining(t, moduleOf(t, newSymbolizer(t, local), id), full)
	}
	local.Cache = full // Not a folder.
	wantInlining(t, moduleOf(t, newSymbolizer(t, local), id), full)
}

func TestDebuginfod(t *testing.T) {
	dir := build(t, "g++ -g -o full"+sources, "mkdir served", "objcopy --only-keep-debug full served/app.debug", "objcopy -S full served/app",
		"cp served/app.debug twin", "dwz -m served/common -M /nowhere/common served/app.debug twin")
	id := idOf(t, filepath.Join(dir, "full"))
	url, stop := startDebuginfod(t, filepath.Join(dir, "served"))
	options := Options{DebuginfodURLs: []string{url}, Cache: t.TempDir()}
	for range 2 { // The second time, from the cache.
		s := newSymbolizer(t, options)
		m := moduleOf(t, s, id)
		wantInlining(t, m, filepath.Join(dir, "full"))
		if binary, debug, _ := m.Files(); binary == nil || debug == nil || m.Problems() != nil {
			t.Errorf("want both files, and no problems: %v", m.Problems())
		}
		if _, err := s.Module(t.Context(), "abcdef12", ""); err == nil || err.Error() != "no symbol file has build ID abcdef12" {
			t.Errorf("a miss gives %v", err)
		}
		stop()
	}
	wantAbsent(t, newSymbolizer(t, options), "12345678", "", "connection refused")
}

// startDebuginfod returns once the server has scanned a folder.
func startDebuginfod(t *testing.T, dir string) (url string, stop func()) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	port := listener.Addr().(*net.TCPAddr).Port
	must(0, listener.Close())
	server := exec.Command(testenv.Program(t, "debuginfod"), "-F", "-p", fmt.Sprint(port), "-d", filepath.Join(t.TempDir(), "index"), dir)
	server.Env = []string{"DEBUGINFOD_URLS=", "DEBUGINFOD_CACHE_PATH=" + t.TempDir()}
	must(0, server.Start())
	stop = sync.OnceFunc(func() { _, _ = server.Process.Kill(), server.Wait() })
	t.Cleanup(stop)
	url = fmt.Sprintf("http://127.0.0.1:%d", port)
	served := func(name, artifact string) bool {
		response, err := http.Get(url + "/buildid/" + idOf(t, filepath.Join(dir, name)) + "/" + artifact)
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	}
	// The server announces neither that it listens nor that it has scanned.
	for tick, deadline := time.Tick(20*time.Millisecond), time.After(time.Minute); !served("app", "executable") || !served("app", "debuginfo") || !served("common", "debuginfo"); {
		select {
		case <-tick:
		case <-deadline:
			t.Fatal("debuginfod did not come to serve the files")
		}
	}
	return url, stop
}

func TestFaultyDebuginfodServers(t *testing.T) {
	dir, id := buildPair(t, "")
	debug := must(os.ReadFile(filepath.Join(dir, "app.debug")))
	for reason, handler := range map[string]http.HandlerFunc{
		"another build ID":   func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(debug) },
		"not an ELF file":    func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>Log in</html>") },
		"503":                func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) },
		"DEBUGINFOD_MAXSIZE": func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 200_000)) },
		"sent nothing":       func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		t.Setenv("DEBUGINFOD_MAXSIZE", "100000")
		if t.Setenv("DEBUGINFOD_TIMEOUT", ""); reason == "sent nothing" {
			t.Setenv("DEBUGINFOD_TIMEOUT", "1")
		}
		server := httptest.NewServer(handler)
		wantAbsent(t, newSymbolizer(t, Options{DebuginfodURLs: []string{server.URL}}), "abcdef12", "", reason)
		server.Close()
	}

	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	defer server.Close()
	moduleOf(t, newSymbolizer(t, Options{Paths: []string{dir}, DebuginfodURLs: []string{server.URL}}), id)
	if requests.Load() > 0 {
		t.Error("a server was told a build ID whose files were at hand")
	}
}
