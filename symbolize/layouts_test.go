package symbolize

import (
	"errors"
	"os"
	"testing"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/cache"
)

// buildLayouts makes two layouts of one program: "one" and "two", each also as a ".bin" that links to a ".debug".
func buildLayouts(t *testing.T) string {
	t.Helper()
	commands := []string{"g++ -g -Wl,-q -o plain" + sources}
	for name, order := range map[string]string{"one": "main " + burnSymbol, "two": burnSymbol + " main"} {
		commands = append(commands, "printf '%s\\n' "+order+" >order",
			"llvm-bolt-19 plain -o "+name+" --update-debug-sections --reorder-functions=user --function-order=order",
			"objcopy --only-keep-debug "+name+" "+name+".debug",
			"llvm-objcopy-19 --strip-all --add-gnu-debuglink="+name+".debug "+name+" "+name+".bin")
	}
	return build(t, commands...)
}

func wantLayout(t *testing.T, m *Module, path string) {
	t.Helper()
	if name, _, _ := m.PhysicalName(Address(symbolOf(t, path, burnSymbol).Value)); name != burnSymbol || m.BuildID() != idOf(t, path) {
		t.Errorf("the module %s has %q where %s has %s", m.BuildID(), name, path, burnSymbol)
	}
}

func TestEachLayoutByBOLTHasItsOwnFiles(t *testing.T) {
	dir, bucket := buildLayouts(t), must(OpenStore(t.Context(), t.TempDir()))
	split := newSymbolizer(t, Options{Paths: []string{dir + "/one.bin", dir + "/two.bin", dir + "/one.debug", dir + "/two.debug"}})
	found, skipped, err := split.Inventory(t.Context())
	if err != nil || len(skipped) > 0 {
		t.Fatal(skipped, err)
	}
	for _, source := range found {
		must(Add(t.Context(), bucket, source))
	}
	for _, s := range []*Symbolizer{split, newSymbolizer(t, Options{Store: bucket})} {
		for _, path := range []string{dir + "/one", dir + "/two"} {
			wantLayout(t, moduleOf(t, s, idOf(t, path)), path)
		}
		if _, err := s.Module(t.Context(), imageOf(t, dir+"/one").BuildID(), ""); !errors.Is(err, ErrNotFound) {
			t.Errorf("the shared ID gives %v", err)
		}
	}
	if m := open(t, dir+"/one.bin", dir+"/two.debug"); m.HasDWARF() {
		t.Error("the debug file of another layout is used")
	}
}

func TestALayoutThatTheFirstReleaseStoredIsFound(t *testing.T) {
	dir := buildLayouts(t)
	shared := imageOf(t, dir+"/one").BuildID()
	for _, names := range [][]string{{"/one"}, {"/one.bin", "/one.debug", "/two.debug"}} {
		bucket := must(OpenStore(t.Context(), t.TempDir()))
		for _, name := range names {
			source, data := describe(dir+name, imageOf(t, dir+name)), must(os.ReadFile(dir+name))
			source.BuildID, source.Hash = shared, cache.Sum(data)
			must(0, store.Put(t.Context(), bucket, keyOf(source), data))
		}
		s := newSymbolizer(t, Options{Store: bucket})
		wantLayout(t, moduleOf(t, s, shared), dir+"/one")
		wantLayout(t, moduleOf(t, s, idOf(t, dir+"/one")), dir+"/one")
		if _, err := s.Module(t.Context(), idOf(t, dir+"/two"), ""); !errors.Is(err, ErrNotFound) {
			t.Errorf("another layout gives %v", err)
		}
	}
}
