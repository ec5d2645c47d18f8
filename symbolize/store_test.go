package symbolize

import (
	"context"
	"errors"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

func add(t testing.TB, bucket Bucket, dir, name string) bool {
	t.Helper()
	added, err := Add(t.Context(), bucket, Source{Path: filepath.Join(dir, name)})
	if err != nil {
		t.Error(err)
	}
	return added
}

func storedNames(t *testing.T, bucket Bucket) string {
	var names []string
	for _, stored := range must(List(t.Context(), bucket)) {
		names = append(names, stored.Name)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

// remote is a folder that must be fetched from, and that can be down.
type remote struct {
	store.Folder
	down error
}

func (*remote) Local() bool                { return false }
func (*remote) Location(key string) string { return "remote:" + key }

func (r *remote) List(ctx context.Context, folder string) iter.Seq2[store.Info, error] {
	if r.down != nil {
		return func(yield func(store.Info, error) bool) { yield(store.Info{}, r.down) }
	}
	return r.Folder.List(ctx, folder)
}

func TestBetterFilesStay(t *testing.T) {
	dir, id := buildPair(t, "")
	shell(t, dir, "objcopy -g full symtab")
	overwrite(t, filepath.Join(dir, "full"), filepath.Join(dir, "damaged"), ".debug_info", 4, []byte{99})
	for order, want := range map[string]string{
		"app app.debug app":        "app app.debug",
		"app.debug symtab app":     "app.debug symtab",
		"app app.debug full":       "full",
		"full symtab app.debug":    "full",
		"full damaged":             "full",
		"app.debug damaged symtab": "app.debug damaged",
	} {
		bucket := &remote{Folder: store.Folder(t.TempDir())}
		for name := range strings.FieldsSeq(order) {
			add(t, bucket, dir, name)
		}
		if got := storedNames(t, bucket); got != want {
			t.Errorf("after %s: got %s, want %s", order, got, want)
		}
		wantInlining(t, moduleOf(t, newSymbolizer(t, Options{Store: bucket}), id), filepath.Join(dir, "full"))
	}

	bucket := store.Folder(t.TempDir())
	if !add(t, bucket, dir, "damaged") || !add(t, bucket, dir, "full") {
		t.Error("a damaged file kept out a sound one")
	}
	var group sync.WaitGroup
	for _, name := range []string{"app", "full", "damaged", "app.debug", "symtab", "full"} {
		group.Go(func() { add(t, bucket, dir, name) })
	}
	group.Wait()
	wantInlining(t, moduleOf(t, newSymbolizer(t, Options{Store: bucket}), id), filepath.Join(dir, "full"))
}

func TestAddRejects(t *testing.T) {
	dir, id := buildPair(t, "")
	shell(t, dir, "head -c 9000 full > cut")
	bucket := store.Folder(t.TempDir())
	for reason, source := range map[string]Source{
		"not abcd":        {BuildID: "abcd", Path: "app"},
		"not a build ID":  {BuildID: "../x", Path: "app"},
		"cut short":       {Path: "cut"},
		"not an ELF file": {Path: "main.cc"},
		"not a whole":     {BuildID: id, Kind: KindUnwindTable, Path: "main.cc"},
	} {
		source.Path = filepath.Join(dir, source.Path)
		if _, err := Add(t.Context(), bucket, source); !errors.Is(err, ErrRejected) || !strings.Contains(err.Error(), reason) {
			t.Errorf("got %v, want %s", err, reason)
		}
	}
	must(0, store.Put(t.Context(), bucket, "symbols/README", nil))
	if got := storedNames(t, bucket); got != "" {
		t.Errorf("stored %s", got)
	}
	must(0, store.Put(t.Context(), bucket, "symbols/"+id+"/v2_new", nil))
	if _, err := List(t.Context(), bucket); !errors.Is(err, errLaterStore) {
		t.Errorf("a later format gives %v", err)
	}
}

func TestKeepTakesCompanions(t *testing.T) {
	const gcc = "g++ -g -o app" + sources
	table := testenv.Shared(t, "chrome-table", "orders.unwind_cfi_32_v2")
	for want, commands := range map[string][]string{
		"app app-main.dwo app-other.dwo": {gcc + "-gsplit-dwarf"},
		"app app.dwp":                    {gcc + "-gsplit-dwarf -gdwarf-4", "dwp -e app -o app.dwp"},
		"app common":                     {gcc, "cp app twin", "dwz -5 -m common app twin"},
		"app app.unwind_cfi_32_v2":       {gcc, "cp " + table + " app.unwind_cfi_32_v2"},
	} {
		app := filepath.Join(build(t, commands...), "app")
		bucket, id := &remote{Folder: store.Folder(t.TempDir())}, idOf(t, app)
		s := newSymbolizer(t, Options{Local: true, Store: bucket})
		for range 2 {
			if must(0, s.Keep(t.Context(), id, app)); storedNames(t, bucket) != want {
				t.Errorf("got %s, want %s", storedNames(t, bucket), want)
			}
		}
		sources := must(s.Sources(t.Context(), id, app))
		if len(sources) == 0 {
			t.Errorf("%s: the binary has no sources", want)
		}
		for _, source := range sources {
			if must(Held(t.Context(), bucket, source.BuildID)).Lacks(source) {
				t.Errorf("the store still lacks %+v", source)
			}
		}
		m := moduleOf(t, newSymbolizer(t, Options{Store: bucket}), id)
		wantInlining(t, m, app)
		if _, _, got := m.Files(); strings.HasSuffix(want, "v2") != slices.Equal(got, must(os.ReadFile(table))) || m.Problems() != nil {
			t.Errorf("%s: a table of %d bytes, problems %v", want, len(got), m.Problems())
		}
	}
}

func TestLateFiles(t *testing.T) {
	dir, id := buildPair(t, "")
	shell(t, dir, "cp app.debug twin", "dwz -m common app.debug twin")
	bucket := &remote{Folder: store.Folder(t.TempDir()), down: errors.New("the store is down")}
	s, now := newSymbolizer(t, Options{Store: bucket}), time.Now()
	s.now = func() time.Time { return now }
	if _, err := s.Module(t.Context(), id, ""); !errors.Is(err, bucket.down) || errors.Is(err, ErrNotFound) {
		t.Errorf("got %v", err)
	}
	bucket.down = nil
	wantAbsent(t, s, id, "", id)

	add(t, bucket, dir, "app")
	s.Forget(id)
	m := moduleOf(t, s, id)
	for _, name := range []string{"app.debug", "common"} {
		if now = now.Add(storeInterval); moduleOf(t, s, id) != m {
			t.Error("the module changed though the store did not")
		}
		add(t, bucket, dir, name)
		now = now.Add(storeInterval)
		before := m
		if m = moduleOf(t, s, id); m == before {
			t.Errorf("%s was not noticed", name)
		}
	}
	wantInlining(t, m, filepath.Join(dir, "full"))
	if bucket.down, now = errors.New("down again"), now.Add(time.Hour); moduleOf(t, s, id) != m {
		t.Error("an open module should outlast the store")
	}
}

func TestOpenModulesAreBounded(t *testing.T) {
	dir, id := buildPair(t, "")
	image := imageOf(t, filepath.Join(dir, "app"))
	note, folder := image.Bytes()[image.Section(".note.gnu.build-id").Offset+16:], t.TempDir()
	s := newSymbolizer(t, Options{Local: true})
	held := must(s.Module(t.Context(), id, filepath.Join(dir, "full")))
	defer held.Release()
	for i := range maxOpenModules + 10 {
		image.ByteOrder.PutUint32(note, uint32(i))
		path := filepath.Join(folder, image.ID())
		save(t, path, image.Bytes())
		must(s.Module(t.Context(), image.ID(), path)).Release()
	}
	if len(s.modules) > maxOpenModules {
		t.Errorf("%d modules are open", len(s.modules))
	}
	wantInlining(t, held, filepath.Join(dir, "full"))
}
