package unwind

import (
	"cmp"
	"debug/elf"
	"flag"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/arch/x86/x86asm"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind/internal/code"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

var (
	stride  = flag.Int("stride", 47, "compare the code reader with CFI at every Nth instruction")
	another = flag.String("elf", "", "an unstripped ELF file to compare as well")
)

// TestCodeReaderAgreesWithCFI hides a library's tables, and holds what its code
// says against the compiler's call frame information, instruction by instruction.
func TestCodeReaderAgreesWithCFI(t *testing.T) {
	testenv.Long(t)
	for _, c := range []struct {
		name, system, path string
		keepExidx          bool
	}{
		{"armhf libc as shipped", "armv7", "lib/arm-linux-gnueabihf/libc.so.6", true},
		{"armhf libc", "armv7", "lib/arm-linux-gnueabihf/libc.so.6", false},
		{"armhf libm", "armv7", "lib/arm-linux-gnueabihf/libm.so.6", false},
		{"arm64 libc", "arm64", "lib/aarch64-linux-gnu/libc.so.6", false},
		{"x86-64 libc", "x86-64", "usr/lib/x86_64-linux-gnu/libc.so.6", false},
	} {
		t.Run(c.name, func(t *testing.T) {
			compareWithCFI(t, systemFiles(t, c.system, c.path), c.keepExidx)
		})
	}
	if *another != "" {
		t.Run("another", func(t *testing.T) {
			data := must(os.ReadFile(*another))
			compareWithCFI(t, Files{Binary: data, Debug: data}, false)
		})
	}
}

// The reader remembers what it has found in the code around, which must not make a rule depend on the order of samples.
func TestRulesDoNotDependOnEarlierOnes(t *testing.T) {
	testenv.Long(t)
	files := systemFiles(t, "armv7", "lib/arm-linux-gnueabihf/libc.so.6")
	places := instructions(must(Compile(files)), must(elfimage.Parse(files.Debug)))
	rules := func(order iter.Seq2[int, code.Point]) map[code.Point]string {
		table, found := withoutTables(files.Binary, false), map[code.Point]string{}
		for i, at := range order {
			if i%*stride == 0 {
				proven, doubtful := table.code.Rule(at)
				found[at] = string(doubtful.AppendKey(append(proven.AppendKey(nil), '/')))
			}
		}
		return found
	}
	forward, backward := rules(slices.All(places)), rules(slices.Backward(places))
	if len(forward) == 0 {
		t.Fatal("no instructions")
	}
	for at, want := range forward {
		if backward[at] != want {
			t.Errorf("the rule at %#x depends on the order", at.Address)
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// systemFiles returns a Debian library of the corpus with its debug file.
func systemFiles(t testing.TB, system, path string) Files {
	root := testenv.Unpack(t, testenv.Shared(t, "corpus", "system", system+".tar.zst"))
	binary := must(os.ReadFile(filepath.Join(root, path)))
	id := must(elfimage.Parse(binary)).BuildID()
	return Files{Binary: binary, Debug: must(os.ReadFile(filepath.Join(root, "usr/lib/debug/.build-id", id[:2], id[2:]+".debug")))}
}

// withoutTables compiles a binary as if it were stripped and had no tables, or only .ARM.exidx.
func withoutTables(binary []byte, keepExidx bool) *Table {
	table := must(Compile(Files{Binary: binary}))
	if symbols := table.binary.SectionByType(elf.SHT_SYMTAB); symbols != nil {
		symbols.Type = elf.SHT_NULL
	}
	if table.tables = table.tables[len(table.tables)-min(len(table.tables), 1):]; !keepExidx {
		table.tables = nil
	}
	return table
}

type tally map[string]int

func (c tally) share(verdict string) float64 { return 100 * float64(c[verdict]) / float64(c["all"]) }

func compareWithCFI(t *testing.T, files Files, keepExidx bool) {
	truth, subject := must(Compile(files)), withoutTables(files.Binary, keepExidx)
	counts := map[bool]tally{true: {}, false: {}}
	for i, at := range instructions(truth, must(elfimage.Parse(files.Debug))) {
		if i%*stride != 0 {
			continue
		}
		where := at.Address
		if !at.Exact {
			where--
		}
		want := truth.fromTables(where, !at.Exact)
		if want == nil || want.Source > rule.DebugFrame || want.Signal || want.CFA.Base >= rule.Registers {
			continue
		}
		var got *rule.Rule
		if at.Exact {
			got = subject.compilePC(code.Point{Address: at.Address, Exact: true}).rule
		} else {
			got = subject.compileReturn(at).rule
		}
		verdict := judge(truth.abi, got, want, at.Exact)
		if at.Exact && truth.abi == &machine.ARM && subject.code.IsThumb(at.Address) != at.Thumb {
			counts[true]["mistaken instruction set"]++
		}
		counts[at.Exact]["all"]++
		counts[at.Exact][verdict]++
		if testing.Verbose() && verdict != "same" {
			text := "-"
			if got != nil {
				text = got.Source.String() + ": " + got.Text(batch.Arch(truth.abi.ID))
			}
			t.Logf("%#x exact=%v %s: %s; CFI: %s", at.Address, at.Exact, verdict, text, want.Text(batch.Arch(truth.abi.ID)))
		}
	}
	for exact, c := range counts {
		t.Logf("exact=%v: %v", exact, c)
		if c["all"] == 0 || c.share("different") > 0.5 || c.share("none") > 3 {
			t.Errorf("exact=%v: %.2f%% differ, and %.2f%% have no rule", exact, c.share("different"), c.share("none"))
		}
	}
}

func judge(abi *machine.Arch, got, want *rule.Rule, exact bool) string {
	// Around a push or a pop, a value is both in its register and on the stack.
	same := func(a, b rule.Place, register uint8) bool {
		return a == b || exact && (a == rule.In(register) || b == rule.In(register))
	}
	switch {
	case got == nil:
		return "none"
	case got.Kind != want.Kind, !same(got.Return, want.Return, abi.LR):
		return "different"
	case got.CFA.Base != want.CFA.Base:
		return "another base"
	case got.CFA != want.CFA:
		return "different"
	}
	for _, register := range []uint8{abi.FP, 7} {
		if abi.Preserved>>register&1 != 0 && !same(got.Find(register), want.Find(register), register) {
			return "frame pointer differs"
		}
	}
	return "same"
}

// instructions lists every instruction of every function but padding, and every return address.
func instructions(table *Table, debug *elfimage.Image) (points []code.Point) {
	marks := slices.DeleteFunc(must(debug.Symbols()), func(s elf.Symbol) bool { return !strings.HasPrefix(s.Name, "$") })
	slices.SortFunc(marks, func(a, b elf.Symbol) int { return cmp.Compare(a.Value, b.Value) })
	for _, f := range readFunctions(debug) {
		for address := f.start; address < f.start+uint64(f.size); {
			after, _ := slices.BinarySearchFunc(marks, address+1, func(s elf.Symbol, a uint64) int { return cmp.Compare(s.Value, a) })
			if after > 0 && marks[after-1].Name[1] == 'd' {
				address++
				continue
			}
			thumb := after > 0 && marks[after-1].Name[1] == 't'
			size, padding, call := measure(table, address, thumb)
			if size == 0 {
				break
			}
			if !padding {
				points = append(points, code.Point{Address: address, Exact: true, Thumb: thumb})
			}
			if address += size; call {
				points = append(points, code.Point{Address: address, Thumb: thumb})
			}
		}
	}
	return points
}

func measure(table *Table, address uint64, thumb bool) (size uint64, padding, call bool) {
	data := table.code.ReadOnly(address)
	if len(data) < 4 {
		return 0, false, false
	}
	if table.abi == &machine.AMD64 {
		instruction, err := x86asm.Decode(data, 64)
		if err != nil || instruction.Op == 0 {
			return 0, false, false
		}
		return uint64(instruction.Len), instruction.Op == x86asm.NOP, instruction.Op == x86asm.CALL
	}
	if size = 4; thumb && data[1] < 0xe8 {
		size = 2
	}
	nops := []string{"\x00\xbf", "\xaf\xf3\x00\x80", "\x00\xf0\x20\xe3", "\x1f\x20\x03\xd5"}
	call = table.code.FollowsCall(code.Point{Address: address + size, Thumb: thumb}) && (size == 4 && (!thumb || data[1]&0xf8 == 0xf0) || size == 2 && data[1] == 0x47)
	return size, slices.Contains(nops, string(data[:size])), call
}
