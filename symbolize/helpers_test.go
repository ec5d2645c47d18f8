package symbolize

import (
	"debug/elf"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

// sources are the two units of the C++ test program.
const sources = " -O2 main.cc other.cc -Wl,--build-id "

func TestMain(m *testing.M) {
	must(0, os.Setenv("DEBUGINFOD_URLS", "")) // Or binutils would ask those servers about our test files.
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// build runs commands in a new folder with the test sources, and returns the folder.
func build(t testing.TB, commands ...string) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata")); err != nil {
		t.Fatal(err)
	}
	shell(t, dir, commands...)
	return dir
}

func shell(t testing.TB, dir string, commands ...string) {
	t.Helper()
	for _, command := range commands {
		testenv.Program(t, strings.Fields(command)[0])
		if strings.Contains(command, "=lld") {
			testenv.Program(t, "ld.lld-19")
		}
		testenv.Run(t, dir, "sh", "-ec", command)
	}
}

func save(t testing.TB, path string, data []byte) {
	t.Helper()
	if err := os.WriteFile(path, data, 0o666); err != nil {
		t.Fatal(err)
	}
}

// buildPair builds the program as "full", and as "app" with "app.debug".
func buildPair(t testing.TB, flags string) (dir, id string) {
	t.Helper()
	dir = build(t, "g++ -g -o full"+sources+flags, "objcopy --only-keep-debug full app.debug", "objcopy -S --add-gnu-debuglink=app.debug full app")
	return dir, idOf(t, filepath.Join(dir, "app"))
}

func imageOf(t testing.TB, path string) *elfimage.Image {
	t.Helper()
	image, err := elfimage.Parse(must(os.ReadFile(path)))
	if err != nil {
		t.Fatal(err)
	}
	return image
}

func idOf(t testing.TB, path string) string { return imageOf(t, path).ID() }

func symbolOf(t testing.TB, path, name string) elf.Symbol {
	t.Helper()
	symbols := must(imageOf(t, path).Symbols())
	i := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == name })
	if i < 0 {
		t.Fatalf("%s has no symbol %s", path, name)
	}
	return symbols[i]
}

func newSymbolizer(t testing.TB, options Options) *Symbolizer {
	t.Helper()
	s := must(New(options))
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func moduleOf(t testing.TB, s *Symbolizer, id string) *Module {
	t.Helper()
	m, err := s.Module(t.Context(), id, "")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.Release)
	return m
}

// open returns the module of the first of some paths, with all of them to search.
func open(t testing.TB, paths ...string) *Module {
	t.Helper()
	return moduleOf(t, newSymbolizer(t, Options{Paths: paths}), idOf(t, paths[0]))
}

// chain returns the functions at an address, outermost first.
func chain(m *Module, address uint64) string {
	var names []string
	for _, frame := range slices.Backward(m.Frames(nil, Address(address))) {
		names = append(names, frame.Function)
	}
	return strings.Join(names, ";")
}

// chains returns the distinct chains within a symbol.
func chains(m *Module, symbol elf.Symbol) (all []string) {
	for address := symbol.Value; address < symbol.Value+symbol.Size; address++ {
		if c := chain(m, address); !slices.Contains(all, c) {
			all = append(all, c)
		}
	}
	return all
}

const (
	burnSymbol   = "_ZN4demo4burnEj"
	deepestChain = "demo::burn;demo::fold<unsigned int>;demo::Mixer::mix"
)

// wantInlining checks that the module of the C++ program has its inlined calls, given the file with its symbols.
func wantInlining(t testing.TB, m *Module, withSymbols string) {
	t.Helper()
	if got := chains(m, symbolOf(t, withSymbols, burnSymbol)); !slices.Contains(got, deepestChain) {
		t.Errorf("no %s among %q; problems: %v", deepestChain, got, m.Problems())
	}
}

func wantProblem(t testing.TB, m *Module, part string) {
	t.Helper()
	if !slices.ContainsFunc(m.Problems(), func(err error) bool { return strings.Contains(err.Error(), part) }) {
		t.Errorf("want %q among the problems %q", part, m.Problems())
	}
}

// overwrite copies a file with some bytes of a section changed.
func overwrite(t testing.TB, from, to, section string, offset uint64, patch []byte) {
	t.Helper()
	image := imageOf(t, from)
	copy(image.Bytes()[image.Section(section).Offset+offset:], patch)
	save(t, to, image.Bytes())
}
