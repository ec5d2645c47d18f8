package exports_test

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes/exports"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

const bias = 0x70000000

// library builds one whose strings take several steps of a search, with a name that is the end of another.
func library(t testing.TB, variables int, flags ...string) []byte {
	t.Helper()
	source := "extern int wanted_elsewhere; int wanted_1, un_wanted_1; int f(void) { return wanted_elsewhere; }\n"
	source += `__attribute__((visibility("hidden"))) int wanted_hidden;` + "\n"
	var more strings.Builder
	for i := range variables {
		fmt.Fprintf(&more, "char wanted_%s_%d[%d];\n", strings.Repeat("x", i%300), i, 1+i%7)
	}
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "l.c"), []byte(source+more.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	testenv.Run(t, dir, testenv.Program(t, "gcc"), append([]string{"-shared", "-fPIC", "-nostdlib", "-s", "l.c", "-o", "l.so"}, flags...)...)
	data, err := os.ReadFile(filepath.Join(dir, "l.so"))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestNamesAgreeWithDebugELF(t *testing.T) {
	for _, flags := range []string{"-Wl,--hash-style=gnu", "-Wl,--hash-style=sysv", "-Wl,-z,noseparate-code", "-Wl,-Ttext-segment=0x400000", "-m32", "-m32 -Wl,--hash-style=sysv"} {
		t.Run(flags, func(t *testing.T) {
			if strings.HasPrefix(flags, "-m32") && !strings.HasPrefix(testenv.Run(t, ".", testenv.Program(t, "gcc"), "-dumpmachine"), "x86_64") {
				t.Skip("this compiler has no 32-bit mode")
			}
			data := library(t, 1000, strings.Fields(flags)...)
			file, err := elf.NewFile(bytes.NewReader(data))
			if err != nil {
				t.Fatal(err)
			}
			symbols, _ := file.DynamicSymbols()
			want := map[string]runtimes.Symbol{}
			for _, s := range symbols {
				if s.Section != elf.SHN_UNDEF && strings.HasPrefix(s.Name, "wanted_") {
					want[s.Name] = runtimes.Symbol{Address: s.Value + bias, Size: s.Size}
				}
			}
			code := file.Progs[slices.IndexFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 })]
			inPage := code.Off % uint64(os.Getpagesize())
			binary, err := exports.InFile(bytes.NewReader(data), exports.Mapping{Start: bias + code.Vaddr - inPage, Offset: code.Off - inPage})
			if err != nil {
				t.Fatal(err)
			}
			if got := maps.Collect(binary.Symbols("wanted_")); len(want) != 1001 || !maps.Equal(got, want) {
				t.Errorf("%d names were found, and they differ from the %d of debug/elf", len(got), len(want))
			}
			for _, absent := range []string{"wanted_elsewhere", "wanted_hidden", "wanted_", ""} {
				if _, ok := binary.Symbol(absent); ok {
					t.Errorf("%q was found", absent)
				}
			}
		})
	}
}

func TestOtherFilesExportNothing(t *testing.T) {
	for _, data := range []string{"", "#!/bin/sh\n", elf.ELFMAG + strings.Repeat("\x01", 100)} {
		if _, err := exports.InFile(strings.NewReader(data), exports.Mapping{}); !errors.Is(err, exports.ErrNone) {
			t.Errorf("%.10q gives %v", data, err)
		}
	}
}

func FuzzBinary(f *testing.F) {
	for _, style := range []string{"gnu", "sysv"} {
		f.Add(library(f, 3, "-Wl,-z,noseparate-code,-z,norelro,--hash-style="+style))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		binary, err := exports.InFile(bytes.NewReader(data), exports.Mapping{Start: bias})
		if err != nil {
			return
		}
		for name := range binary.Symbols("wanted") {
			if !strings.HasPrefix(name, "wanted") {
				t.Errorf("%q was yielded", name)
			}
		}
	})
}
