package cpython

import (
	"debug/elf"
	"encoding/binary"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

var update = flag.Bool("update", false, "write the layouts of the tested interpreters to layouts.json")

// pythons returns the interpreters that FLEETPROF_TEST_PYTHONS lists, or else the system's.
func pythons(t testing.TB) []string {
	t.Helper()
	if listed := strings.Fields(os.Getenv("FLEETPROF_TEST_PYTHONS")); len(listed) > 0 {
		return listed
	}
	return []string{testenv.Program(t, "/usr/bin/python3", "python3")}
}

func TestLayoutsMatchTheHeaders(t *testing.T) {
	testenv.Long(t)
	all, err := layouts()
	if err != nil {
		t.Fatal(err)
	}
	compilers := map[batch.Arch]string{
		batch.Arch_ARCH_X86_64: "x86_64-linux-gnu-gcc", batch.Arch_ARCH_ARM64: "aarch64-linux-gnu-gcc", batch.Arch_ARCH_ARM: "arm-linux-gnueabihf-gcc",
	}
	for _, python := range pythons(t) {
		includes := includesOf(t, python)
		for arch, compiler := range compilers {
			compiled := compileLayout(t, testenv.Program(t, compiler), includes)
			key := layoutKey(compiled.Minor, arch)
			if *update {
				all[key] = compiled
			} else if diff := cmp.Diff(compiled, all[key]); diff != "" {
				t.Errorf("%s, %s (-headers +table):\n%s", python, key, diff)
			}
		}
	}
	if *update {
		text, err := json.MarshalIndent(all, "", "")
		if err != nil {
			t.Fatal(err)
		}
		oneToALine := strings.NewReplacer("},\n", "},\n", "\n", "", ": ", ":").Replace(string(text))
		if err := os.WriteFile("layouts.json", []byte(oneToALine+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func includesOf(t *testing.T, python string) []string {
	t.Helper()
	paths := strings.Fields(testenv.Run(t, "", python, "-c",
		`import sysconfig as s; print(s.get_path("include"), s.get_config_var("MULTIARCH") or "none")`))
	headers := paths[0]
	if _, err := os.Stat(filepath.Join(headers, "Python.h")); err != nil {
		testenv.Skip(t, "needs the headers of %s", python)
	}
	// Debian's pyconfig.h only chooses among those of the installed architectures.
	configuration := filepath.Join(filepath.Dir(headers), paths[1], filepath.Base(headers), "pyconfig.h")
	if _, err := os.Stat(configuration); err != nil {
		return []string{"-I", headers}
	}
	folder := t.TempDir()
	testenv.Run(t, "", "cp", "-RL", headers+"/.", folder)
	testenv.Run(t, "", "cp", configuration, folder)
	return []string{"-I", folder}
}

func compileLayout(t *testing.T, compiler string, includes []string) layout {
	t.Helper()
	object := filepath.Join(t.TempDir(), "layout.o")
	testenv.Run(t, "", compiler, append(includes, "-w", "-c", "-o", object, "testdata/layout.c")...)
	constants := constantsIn(t, object)

	fields := map[string]any{}
	for symbol, data := range constants {
		if name, ok := strings.CutPrefix(symbol, "layout_"); ok {
			fields[name] = binary.LittleEndian.Uint64(data)
		} else if name, ok := strings.CutPrefix(symbol, "mask_"); ok {
			fields[name] = binary.LittleEndian.Uint32(data[binary.LittleEndian.Uint64(constants["layout_TextState"]):])
		}
	}
	var roles, caches []byte
	for opcode, plain := range constants["_PyOpcode_Deopt"] {
		roles = append(roles, max(constants["roles"][opcode], constants["roles"][plain], roleOther))
		caches = append(caches, '0'+constants["_PyOpcode_Caches"][plain])
	}
	fields["Roles"], fields["Caches"] = string(roles), string(caches)

	text, err := json.Marshal(fields)
	if err != nil {
		t.Fatal(err)
	}
	decoder := json.NewDecoder(strings.NewReader(string(text)))
	decoder.DisallowUnknownFields()
	var compiled layout
	if err := decoder.Decode(&compiled); err != nil {
		t.Fatal(err)
	}
	return compiled
}

func constantsIn(t *testing.T, object string) map[string][]byte {
	t.Helper()
	file, err := elf.Open(object)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	symbols, err := file.Symbols()
	if err != nil {
		t.Fatal(err)
	}
	section := file.Section(".rodata")
	data, err := section.Data()
	if err != nil {
		t.Fatal(err)
	}
	constants := map[string][]byte{}
	for _, symbol := range symbols {
		if int(symbol.Section) < len(file.Sections) && file.Sections[symbol.Section] == section {
			constants[symbol.Name] = data[symbol.Value:][:symbol.Size]
		}
	}
	return constants
}
