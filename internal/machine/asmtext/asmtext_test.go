package asmtext

import (
	"bytes"
	"debug/elf"
	"flag"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/machine/disasm"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

var otherBinary = flag.String("binary", "", "compare this file with objdump too, given as TRIPLET-:PATH")

func noLabel(uint64) string { return "" }

func open(t *testing.T, path string) (*elfimage.Image, *disasm.Program) {
	t.Helper()
	image, err := elfimage.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { image.Close() })
	program, err := disasm.Open(image)
	if err != nil {
		t.Fatal(err)
	}
	return image, program
}

// functions returns those of .text, or all of it for a stripped file.
func functions(image *elfimage.Image) (ranges []disasm.Range) {
	text := image.Section(".text")
	symbols, _ := image.Symbols()
	for _, symbol := range symbols {
		if start := symbol.Value; elf.ST_TYPE(symbol.Info) == elf.STT_FUNC && start-text.Addr < text.Size {
			if image.Machine == elf.EM_ARM {
				start &^= 1
			}
			ranges = append(ranges, disasm.Range{Start: start, End: start + symbol.Size})
		}
	}
	if ranges == nil {
		return []disasm.Range{{Start: text.Addr, End: text.Addr + text.Size}}
	}
	return ranges
}

func objdump(t *testing.T, prefix, path string) map[uint64]string {
	texts := map[uint64]string{}
	for line := range strings.Lines(testenv.Run(t, "", testenv.Program(t, prefix+"objdump"), "-dz", "-j", ".text", "--no-show-raw-insn", path)) {
		head, text, _ := strings.Cut(line, ":\t")
		if address, err := strconv.ParseUint(strings.TrimSpace(head), 16, 64); err == nil {
			texts[address] = strings.TrimSpace(text)
		}
	}
	return texts
}

var (
	remarks  = regexp.MustCompile(`\s(@|//|# |;|<).*|\.[wn]\b`)
	integers = regexp.MustCompile(`-?\b0x[0-9a-f]+\b`)
)

// plain drops what is a matter of taste: remarks, spaces, Thumb's widths, the base of numbers, and x86's scale of 1 and offset of 0.
func plain(text string) string {
	text = integers.ReplaceAllStringFunc(remarks.ReplaceAllString(text, ""), func(number string) string {
		value, _ := strconv.ParseUint(strings.TrimPrefix(number, "-"), 0, 64)
		if number[0] == '-' {
			value = -value
		}
		return fmt.Sprint(int32(value))
	})
	return strings.NewReplacer(",1)", ")", ",0(", ",(", " 0(", "(", " ", "").Replace(strings.Join(strings.Fields(text), " "))
}

func isData(text string) bool {
	return strings.HasPrefix(text, ".word") || strings.HasPrefix(text, ".short") || strings.HasPrefix(text, ".byte")
}

// compare returns the shares of instructions that have a name, and that have objdump's very text. All must begin where objdump's do.
func compare(t *testing.T, prefix, path string) (named, equal float64) {
	image, program := open(t, path)
	listed, err := List(program, functions(image), noLabel)
	if err != nil {
		t.Fatal(err)
	}
	want := objdump(t, prefix, path)
	var count, astray float64
	differences, examples := map[string]int{}, map[string]string{}
	for _, in := range listed {
		theirs, begins := want[in.Address]
		if image.Machine == elf.EM_ARM && isData(in.Text) && (!begins || isData(theirs)) {
			continue
		}
		for inside := range uint64(in.Size - 1) {
			begins = begins && want[in.Address+1+inside] == ""
		}
		if count++; !begins {
			if astray++; astray < 5 {
				t.Errorf("%x: %q of %d bytes is out of step with objdump's %q", in.Address, in.Text, in.Size, theirs)
			}
		}
		if in.Text[0] != '.' {
			named++
		}
		if plain(in.Text) == plain(theirs) {
			equal++
		} else if begins {
			name := strings.Fields(theirs)[0]
			differences[name], examples[name] = differences[name]+1, fmt.Sprintf("%q, not %q", in.Text, theirs)
		}
	}
	t.Logf("%.0f instructions: %.0f out of step, %.3f%% named, %.2f%% as objdump has them", count, astray, 100*named/count, 100*equal/count)
	names := slices.SortedFunc(maps.Keys(differences), func(a, b string) int { return differences[b] - differences[a] })
	for _, name := range names[:min(len(names), 14)] {
		t.Logf("%6d like %s", differences[name], examples[name])
	}
	return named / count, equal / count
}

func compile(t *testing.T, prefix, flags string) string {
	path := filepath.Join(t.TempDir(), "loops")
	testenv.Run(t, "", testenv.Program(t, prefix+"gcc"), append(strings.Fields(flags), "-O3", "-ffast-math", "-o", path, "testdata/loops.c")...)
	return path
}

func TestAgreesWithObjdump(t *testing.T) {
	for _, c := range []struct {
		name, prefix, flags string
		// x/arch spells some instructions otherwise, as with a suffix for their size.
		leastEqual float64
	}{
		{"x86-64", "x86_64-linux-gnu-", "-static -march=skylake-avx512", 0.95},
		{"arm64", "aarch64-linux-gnu-", "-static -march=armv8.4-a -mbranch-protection=standard", 0.98},
		{"Thumb", "arm-linux-gnueabihf-", "-static -mthumb -mfpu=neon-vfpv4", 0.97},
		{"ARM", "arm-linux-gnueabihf-", "-marm -mcpu=cortex-a15 -mfpu=neon-vfpv4", 0.97},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			if named, equal := compare(t, c.prefix, compile(t, c.prefix, c.flags)); named < 0.995 || equal < c.leastEqual {
				t.Errorf("%.2f%% have a name, and %.2f%% objdump's text", 100*named, 100*equal)
			}
		})
	}
	if prefix, path, given := strings.Cut(*otherBinary, ":"); given {
		t.Run("other", func(t *testing.T) { compare(t, prefix, path) })
	}
}

func TestStrippedARMKeepsStep(t *testing.T) {
	const prefix = "arm-linux-gnueabihf-"
	for _, flags := range []string{"-static -mthumb", "-marm"} {
		path := compile(t, prefix, flags)
		testenv.Run(t, "", testenv.Program(t, prefix+"strip"), "-o", path+".stripped", path)
		image, whole := open(t, path)
		_, stripped := open(t, path+".stripped")
		var count, same float64
		for _, function := range functions(image) {
			want, _ := List(whole, []disasm.Range{function}, noLabel)
			got, _ := List(stripped, []disasm.Range{function}, noLabel)
			found := map[Instruction]bool{}
			for _, in := range got {
				found[in] = true
			}
			for _, in := range slices.DeleteFunc(want, func(in Instruction) bool { return isData(in.Text) }) {
				if count++; found[in] {
					same++
				}
			}
		}
		if t.Logf("%s: %.2f%% of %.0f instructions are as with symbols", flags, 100*same/count, count); same < 0.999*count {
			t.Error("too few")
		}
	}
}

func TestFormsAreWellMade(t *testing.T) {
	for _, forms := range []table{narrowForms, wideForms, armForms, vfpForms, neonForms, arm64Forms} {
		for _, f := range forms {
			if len(f.bits) != len(forms[0].bits) || len(f.bits)%16 != 0 {
				t.Errorf("%q has %d bits", f.text, len(f.bits))
			}
			for _, blank := range regexp.MustCompile(`<(\w+)( \w*)?[^:>]*>`).FindAllStringSubmatch(f.text, -1) {
				if verbs[blank[1]] == nil || strings.Trim(blank[2], " "+f.bits) != "" {
					t.Errorf("%q has an unknown verb or field in %s", f.text, blank[0])
				}
			}
		}
	}
}

func FuzzListingCoversEveryByte(f *testing.F) {
	f.Add([]byte("\xdf\xe8\x00\xf0\x02\x03\x00\x48\x08\xbf\xc4\xe2\xf9\xf7\x04\x25\x62\xf1"))
	f.Add(bytes.Repeat([]byte{0x66}, 40))
	f.Fuzz(func(t *testing.T, code []byte) {
		for _, set := range []disasm.Set{disasm.X86, disasm.X86Legacy, disasm.ARM64, disasm.ARM, disasm.Thumb} {
			l := newLister(noLabel)
			l.add(disasm.Stretch{Span: disasm.Span{Set: set, Code: code}})
			next := uint64(0)
			for _, in := range l.instructions {
				if in.Address != next || in.Size < 1 || in.Text == "" {
					t.Fatalf("set %d: %+v, where %x is next", set, in, next)
				}
				next += uint64(in.Size)
			}
			if next != uint64(len(code)) {
				t.Fatalf("set %d: %d of %d bytes are listed", set, next, len(code))
			}
		}
	})
}
