package symbolize

import (
	"bytes"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/incident"
	"github.com/fleetprof/fleetprof/internal/store/soundness"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

// damages change a file in place, as a mapping of it sees.
var damages = map[string]func(path string) error{
	"cut short": func(path string) error { return os.Truncate(path, 40) },
	"emptied":   func(path string) error { return os.Truncate(path, 0) },
	"flipped": func(path string) error {
		data := must(os.ReadFile(path))
		data = bytes.ReplaceAll(data, []byte("burn"), []byte("barn"))
		data[len(data)/2] ^= 1
		later := time.Now().Add(time.Second) // The file system's clock may not have ticked.
		return errors.Join(os.WriteFile(path, data, 0o600), os.Chtimes(path, later, later))
	},
}

func damageAll(t *testing.T, pattern string, damage func(string) error) {
	t.Helper()
	paths := must(filepath.Glob(pattern))
	if len(paths) == 0 {
		t.Fatalf("there is no %s", pattern)
	}
	for _, path := range paths {
		must(0, damage(path))
	}
}

func wantIncidents(t *testing.T, bucket Bucket, kind incident.Kind, want int) {
	t.Helper()
	if got := must(incident.OfKind(t.Context(), bucket, kind)); len(got) != want {
		t.Errorf("want %d incidents of %s, got %+v", want, kind, got)
	}
}

func TestDamagedCacheIsRebuilt(t *testing.T) {
	dir, id := buildPair(t, "")
	full := filepath.Join(dir, "full")
	bucket := &remote{Folder: store.Folder(t.TempDir())}
	add(t, bucket, dir, "full")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, full) }))
	defer server.Close()
	for origin, options := range map[string]Options{"store": {Store: bucket}, "debuginfod": {DebuginfodURLs: []string{server.URL}}} {
		for name, damage := range damages {
			t.Run(origin+" "+name, func(t *testing.T) {
				options.Cache = t.TempDir()
				running := newSymbolizer(t, options)
				for _, pattern := range []string{"index*", "[fd]*", "*"} {
					wantInlining(t, moduleOf(t, running, id), full)
					damageAll(t, filepath.Join(options.Cache, "*", pattern), damage)
					wantInlining(t, moduleOf(t, running, id), full)
					damageAll(t, filepath.Join(options.Cache, "*", pattern), damage)
					wantInlining(t, moduleOf(t, newSymbolizer(t, options), id), full)
				}
				wantIncidents(t, bucket, soundness.Incident, 0)
			})
		}
	}
}

func TestIndexCutShortUnderAReader(t *testing.T) {
	dir, id := buildPair(t, "")
	full, cache := filepath.Join(dir, "full"), t.TempDir()
	m := moduleOf(t, newSymbolizer(t, Options{Paths: []string{full}, Cache: cache}), id)
	m.Frames(nil, 0)
	damageAll(t, filepath.Join(cache, "*", "index*"), damages["emptied"])
	wantInlining(t, m, full)
}

func TestDeletedFilesServeOn(t *testing.T) {
	dir, id := buildPair(t, "")
	shell(t, dir, "cp full gone")
	gone, cache := filepath.Join(dir, "gone"), t.TempDir()
	s := newSymbolizer(t, Options{Paths: []string{gone}, Cache: cache})
	m := moduleOf(t, s, id)
	m.Frames(nil, 0)
	must(0, errors.Join(os.Remove(gone), os.RemoveAll(cache)))
	if moduleOf(t, s, id) != m {
		t.Error("a sound mapping was given up")
	}
	wantInlining(t, m, filepath.Join(dir, "full"))
}

func TestDamagedStoredFileIsMissingUntilItIsAddedAgain(t *testing.T) {
	dir, id := buildPair(t, "")
	shell(t, dir, "cp full renamed")
	full := filepath.Join(dir, "full")
	source := must(newSymbolizer(t, Options{}).inspect(full))
	for name, damage := range damages {
		for _, finder := range []string{"worker", "remote worker", "host", "add"} {
			t.Run(name+" found by "+finder, func(t *testing.T) {
				folder := store.Folder(t.TempDir())
				var bucket Bucket = folder
				if finder == "remote worker" {
					bucket = &remote{Folder: folder}
				}
				add(t, bucket, dir, "full")
				s, now := newSymbolizer(t, Options{Store: bucket, Cache: t.TempDir()}), time.Now()
				s.now = func() time.Time { return now }
				if bucket.Local() {
					wantInlining(t, moduleOf(t, s, id), full)
					must(heldSound(t.Context(), bucket, id))
				}
				damageAll(t, folder.Location("symbols/*/v1_*"), damage)

				if finder == "host" {
					must(heldSound(t.Context(), bucket, id))
				} else if finder != "add" {
					wantAbsent(t, s, id, "", "is damaged")
				}
				if finder != "add" {
					if !must(Held(t.Context(), bucket, id)).Lacks(source) {
						t.Error("the damaged file counts as held")
					}
					wantIncidents(t, bucket, soundness.Incident, 1)
				}

				if !add(t, bucket, dir, "renamed") || add(t, bucket, dir, "full") {
					t.Error("the sound file should be added once")
				}
				now = now.Add(storeInterval)
				wantInlining(t, moduleOf(t, s, id), full)
				if objects := must(store.All(t.Context(), bucket, "")); len(objects) != 1 {
					t.Errorf("the store holds %v", objects)
				}
			})
		}
	}
}

func TestOtherCuresOfADamagedStoredFile(t *testing.T) {
	dir, id := buildPair(t, "")
	for name, cure := range map[string]func(Bucket, Stored){
		"a better file": func(bucket Bucket, _ Stored) { add(t, bucket, dir, "full") },
		"a backup": func(_ Bucket, damaged Stored) {
			save(t, damaged.Path, must(os.ReadFile(filepath.Join(dir, "app.debug"))))
		},
		"a run": func(bucket Bucket, _ Stored) {
			must(0, newSymbolizer(t, Options{Store: bucket, Paths: []string{filepath.Join(dir, "app.debug")}}).Keep(t.Context(), id, ""))
		},
	} {
		bucket := store.Folder(t.TempDir())
		add(t, bucket, dir, "app.debug")
		stored := must(List(t.Context(), bucket))[0]
		must(0, damages["cut short"](stored.Path))
		wantAbsent(t, newSymbolizer(t, Options{Store: bucket}), id, "", "is damaged")
		cure(bucket, stored)
		wantInlining(t, moduleOf(t, newSymbolizer(t, Options{Store: bucket}), id), filepath.Join(dir, "full"))
		if objects := must(store.All(t.Context(), bucket, "")); len(objects) != 1 {
			t.Errorf("after %s the store holds %v", name, objects)
		}
	}
}

func TestDamagedCompanionsAreReplaced(t *testing.T) {
	const gcc = "g++ -g -o app" + sources
	table := testenv.Shared(t, "chrome-table", "orders.unwind_cfi_32_v2")
	for kind, commands := range map[Kind][]string{
		KindSplit:       {gcc + "-gsplit-dwarf"},
		KindSupplement:  {gcc, "cp app twin", "dwz -5 -m common app twin"},
		KindUnwindTable: {gcc, "cp " + table + " app.unwind_cfi_32_v2"},
	} {
		app := filepath.Join(build(t, commands...), "app")
		bucket, id := store.Folder(t.TempDir()), idOf(t, app)
		host := newSymbolizer(t, Options{Local: true, Store: bucket})
		must(0, host.Keep(t.Context(), id, app))
		damageAll(t, bucket.Location("symbols/*/v1_"+string(kind)+"_*"), damages["flipped"])
		wantProblem(t, moduleOf(t, newSymbolizer(t, Options{Store: bucket}), id), "is damaged")

		must(0, host.Keep(t.Context(), id, app))
		m := moduleOf(t, newSymbolizer(t, Options{Store: bucket}), id)
		if !slices.ContainsFunc(m.sources(), func(s Source) bool { return s.Kind == kind }) || m.Problems() != nil {
			t.Errorf("%s: %v, problems %v", kind, m.sources(), m.Problems())
		}
		wantInlining(t, m, app)
		wantIncidents(t, bucket, soundness.Incident, 0)
	}
}

func TestUnwritableCacheCostsNoNames(t *testing.T) {
	dir, id := buildPair(t, "")
	bucket, cache := &remote{Folder: store.Folder(t.TempDir())}, filepath.Join(t.TempDir(), "cache")
	add(t, bucket, dir, "full")
	s := newSymbolizer(t, Options{Store: bucket, Cache: cache})
	s.cache.Lookup("anything")
	must(0, os.RemoveAll(cache))
	save(t, cache, nil) // A file in the folder's place refuses root too.
	m := must(s.Module(t.Context(), id, ""))
	wantInlining(t, m, filepath.Join(dir, "full"))
	m.Release()
	wantIncidents(t, bucket, unwritableCache, 1)

	must(0, os.Remove(cache))
	s.Forget(id)
	wantInlining(t, moduleOf(t, s, id), filepath.Join(dir, "full"))
	wantIncidents(t, bucket, unwritableCache, 0)
}
