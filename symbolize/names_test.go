package symbolize

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

func TestFunctionsWithoutLinkageNames(t *testing.T) {
	app := filepath.Join(build(t, "g++ -g -o app"+sources), "app")
	m, burn := open(t, app), symbolOf(t, app, burnSymbol)
	got := chains(m, burn)
	for _, want := range []string{"demo::burn;(anonymous namespace)::Private::touch", "demo::burn;demo::burn::{lambda}::operator()", "demo::burn;demo::both"} {
		if !slices.Contains(got, want) {
			t.Errorf("no %s among %q", want, got)
		}
	}
	if got := chain(m, symbolOf(t, app, "_ZN4demoL4bothEj").Value); got != "demo::both" {
		t.Errorf("the copy that is not inlined is called %s", got)
	}
	sawLambda := false
	for address := range burn.Size {
		for _, f := range m.Frames(nil, Address(burn.Value+address)) {
			if f.SystemName != "operator()" {
				continue
			}
			sawLambda = true
			if f.StartLine != 24 || filepath.Base(f.DeclFile) != "main.cc" {
				t.Fatalf("the lambda is at main.cc:24, got %+v", f)
			}
		}
	}
	if !sawLambda {
		t.Error("no address is in the lambda")
	}
	if got := m.Compiler(Address(burn.Value)); !strings.HasPrefix(got, "GNU C++") {
		t.Errorf("compiler %q", got)
	}
	frames := make([]Frame, 0, 8)
	if allocations := testing.AllocsPerRun(10, func() { m.Frames(frames, Address(burn.Value+burn.Size/2)) }); allocations > 0 {
		t.Errorf("a lookup allocates %v times", allocations)
	}
}

func TestColdPartsBelongToTheirFunction(t *testing.T) {
	for _, flags := range []string{"-g", "-g0"} {
		app := filepath.Join(build(t, "g++ -o app"+sources+flags), "app")
		m, hot, cold := open(t, app), symbolOf(t, app, burnSymbol), symbolOf(t, app, burnSymbol+".cold")
		if f := m.Frames(nil, Address(cold.Value)); len(f) != 1 || f[0].Function != "demo::burn" || f[0].SystemName != burnSymbol {
			t.Errorf("%s: got %+v", flags, f)
		}
		if name, start, _ := m.PhysicalName(Address(cold.Value + 1)); name != cold.Name || uint64(start) != cold.Value {
			t.Errorf("%s: physical name %s at %#x", flags, name, start)
		}
		want := [][2]Address{{Address(hot.Value), Address(hot.Value + hot.Size)}, {Address(cold.Value), Address(cold.Value + cold.Size)}}
		if diff := cmp.Diff(want, m.Ranges(Address(cold.Value))); diff != "" {
			t.Errorf("%s: %s", flags, diff)
		}
	}
}

func TestSymbolExtents(t *testing.T) {
	dir := t.TempDir()
	save(t, filepath.Join(dir, "a.s"), []byte(`
	.macro function name, size
	.type \name, %function
	.size \name, \size
	\name:
	.endm
	.text
	function region, 48
	.zero 16
	function inner, 16
	.zero 8
	label:
	.zero 8
	.zero 16
	.zero 16 /* No symbol reaches this far. */
	unsized:
	.zero 32
	.globl __libc_open, open
	function local_open, 16
	function __libc_open, 16
	function open, 16
	.zero 16
	function bad_X_byte, 16
	.zero 16
`))
	shell(t, dir, "gcc -shared -nostdlib -o app a.s")
	app := filepath.Join(dir, "app")
	save(t, app, []byte(strings.ReplaceAll(string(must(os.ReadFile(app))), "bad_X_byte", "bad_\xff_byte")))
	m, start := open(t, app), symbolOf(t, app, "region").Value
	for offset, want := range map[uint64]string{0: "region", 16: "inner", 31: "inner", 32: "region", 47: "region", 48: "", 64: "unsized", 95: "unsized", 96: "open", 112: "bad_\uFFFD_byte", 128: ""} {
		if got := chain(m, start+offset); got != want || !utf8.ValidString(got) {
			t.Errorf("at %d: got %q, want %q", offset, got, want)
		}
	}
	shell(t, dir, "llvm-objcopy-19 --strip-sections app bare")
	if got := chain(open(t, filepath.Join(dir, "bare")), start+96); got != "open" {
		t.Errorf("with only the dynamic segment: got %q", got)
	}
}

func TestThumbSymbols(t *testing.T) {
	app := filepath.Join(build(t, "arm-linux-gnueabihf-g++ -mthumb -o app"+sources), "app")
	m, burn := open(t, app), symbolOf(t, app, burnSymbol)
	if name, start, _ := m.PhysicalName(Address(burn.Value - 1)); burn.Value&1 == 0 || name != burnSymbol || uint64(start) != burn.Value-1 {
		t.Errorf("got %s at %#x for the symbol at %#x", name, start, burn.Value)
	}
	text := imageOf(t, app).Section(".text")
	for address := text.Addr; address < text.Addr+text.Size; address++ {
		if got := chain(m, address); strings.HasPrefix(got, "$") {
			t.Fatalf("%#x is named %s", address, got)
		}
	}
}

func TestStubs(t *testing.T) {
	label := regexp.MustCompile(`(?m)^([0-9a-f]+) <(\w+@plt)>:`)
	for _, c := range []struct{ prefix, flags string }{
		{"", ""}, {"", "-fcf-protection -Wl,-z,ibtplt"}, {"", "-Wl,-z,now"}, {"", "-fuse-ld=gold"},
		{"aarch64-linux-gnu-", ""}, {"aarch64-linux-gnu-", "-no-pie -Wl,-z,force-bti,-z,pac-plt"}, {"arm-linux-gnueabihf-", "-mthumb"},
	} {
		dir := build(t, c.prefix+"g++ -s -o app"+sources+c.flags)
		m := open(t, filepath.Join(dir, "app"))
		stubs := label.FindAllStringSubmatch(testenv.Run(t, dir, c.prefix+"objdump", "-d", "app"), -1)
		for _, stub := range stubs {
			if got := chain(m, must(strconv.ParseUint(stub[1], 16, 64))+4); got != stub[2] {
				t.Errorf("%v: got %q, want %s", c, got, stub[2])
			}
		}
		if len(stubs) < 2 {
			t.Errorf("%v: objdump found %d stubs", c, len(stubs))
		}
	}
}

func TestNamesakesAndFoldedFunctions(t *testing.T) {
	dir := t.TempDir()
	save(t, filepath.Join(dir, "a.c"), []byte("static int helper(int x) { return x * 3; }\nint left(int x) { return x * 77 + 1; }\nint (*a)(int) = helper;\n"))
	save(t, filepath.Join(dir, "b.c"), []byte("static int helper(int x) { return x * 5; }\n\nint right(int x) { return x * 77 + 1; }\nint (*b)(int) = helper;\n"))
	for _, order := range []string{"a.c b.c", "b.c a.c"} {
		shell(t, dir, "gcc -O2 -g -shared -fPIC -ffunction-sections -fuse-ld=gold -Wl,--icf=all -o app "+order)
		app := filepath.Join(dir, "app")
		m, folded := open(t, app), symbolOf(t, app, "right").Value
		if f := m.Frames(nil, Address(folded)); folded != symbolOf(t, app, "left").Value || f[0].Function != "left" {
			t.Errorf("%s: got %+v", order, f)
		}
		var files []string
		for _, s := range must(imageOf(t, app).Symbols()) {
			if s.Name == "helper" {
				files = append(files, filepath.Base(m.Frames(nil, Address(s.Value))[0].DeclFile))
			}
		}
		if slices.Sort(files); !slices.Equal(files, []string{"a.c", "b.c"}) {
			t.Errorf("%s: the helpers are in %q", order, files)
		}
	}
}

// Hosts with and without libc's debug file must give one name to one function.
func TestOneNameFromAnySource(t *testing.T) {
	debug := testenv.DebugFile(t, "libc")
	const libc = "/lib/x86_64-linux-gnu/libc.so.6"
	stripped, full := open(t, libc), open(t, libc, debug)
	compared := 0
	for _, s := range must(imageOf(t, libc).DynamicSymbols()) {
		if want := chain(stripped, s.Value); want != "" {
			compared++
			if got, _, _ := strings.Cut(chain(full, s.Value), ";"); got != want {
				t.Errorf("%s is %s with DWARF and %s without", s.Name, got, want)
			}
		}
	}
	if got := chain(stripped, symbolOf(t, debug, "__libc_malloc").Value); got != "malloc" || compared < 1000 {
		t.Errorf("got %q, and compared %d functions", got, compared)
	}
}

func TestDemangle(t *testing.T) {
	for name, want := range map[string]string{
		"_ZNSt6vectorIiSaIiEE9push_backERKi":          "std::vector<int, std::allocator<int> >::push_back",
		"_ZN4core3fmt5write17h0123456789abcdefE":      "core::fmt::write",
		"_RNvNtCs1234_7mycrate3foo3bar":               "mycrate::foo::bar",
		"_ZdlPv@plt":                                  "operator delete@plt",
		"_Znot a name":                                "_Znot a name",
		"main.(*T).Run":                               "main.(*T).Run",
		"_Z" + strings.Repeat("N", 60_000) + "broken": "_Z" + strings.Repeat("N", 60_000) + "broken",
	} {
		if got := Demangle(name); got != want {
			t.Errorf("%.50s: got %.50q, want %.50q", name, got, want)
		}
	}
}
