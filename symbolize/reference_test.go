package symbolize

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

type referenceFrame struct {
	FunctionName, FileName         string
	Line, Discriminator, StartLine uint32
}

// askLLVM returns llvm-symbolizer's frames for each address.
func askLLVM(t *testing.T, path string, addresses []uint64) [][]referenceFrame {
	t.Helper()
	var input strings.Builder
	for _, address := range addresses {
		fmt.Fprintf(&input, "%#x\n", address)
	}
	command := exec.CommandContext(t.Context(), testenv.Program(t, "llvm-symbolizer-19", "llvm-symbolizer"), "--obj="+path, "--no-demangle", "--no-debuginfod", "--output-style=JSON")
	command.Stdin = strings.NewReader(input.String())
	var all [][]referenceFrame
	for line := range strings.Lines(string(must(command.Output()))) {
		var answer struct{ Symbol []referenceFrame }
		if err := json.Unmarshal([]byte(line), &answer); err != nil {
			t.Fatal(err)
		}
		all = append(all, answer.Symbol)
	}
	return all
}

// disagreements compares a module with what llvm-symbolizer makes of a file, where that has lines and a name.
func disagreements(t *testing.T, m *Module, path string, addresses []uint64) (compared int, differences []string) {
	t.Helper()
	startsOf := map[string][]uint64{}
	for _, symbol := range must(imageOf(t, path).Symbols()) {
		name, _, _ := strings.Cut(symbol.Name, "@")
		startsOf[name] = append(startsOf[name], symbol.Value&^1)
	}
	for i, want := range askLLVM(t, path, addresses) {
		if want[len(want)-1].FunctionName == "" {
			continue
		}
		compared++
		got := m.Frames(nil, Address(addresses[i]))
		same := len(got) == len(want)
		for j := 0; same && j < len(got); j++ {
			g, w := got[j], want[j]
			sameName := g.SystemName == w.FunctionName
			if j == len(got)-1 { // Any alias counts.
				name, start, _ := m.PhysicalName(Address(addresses[i]))
				alias, _, _ := strings.Cut(w.FunctionName, "@")
				sameName = sameName || name == alias || slices.Contains(startsOf[alias], uint64(start)&^1)
			}
			same = sameName && g.Line == w.Line && g.Discriminator == w.Discriminator &&
				(g.File == w.FileName || w.Line == 0) && (g.StartLine == w.StartLine || w.StartLine == 0)
		}
		if !same {
			differences = append(differences, fmt.Sprintf("%#x:\n  got %+v\n want %+v", addresses[i], got, want))
		}
	}
	return compared, differences
}

// Each way of building must give what llvm-symbolizer gives for "reference": the same
// file, or a copy from before the step that llvm-symbolizer cannot follow.
func TestFormats(t *testing.T) {
	testenv.Long(t)
	const gcc, clang = "g++ -g -o app" + sources, "clang++-19 -g -fuse-ld=lld-19 -o app" + sources
	const keep = "cp app reference"
	for name, commands := range map[string][]string{
		"gcc DWARF 2":          {gcc + "-gdwarf-2"},
		"gcc DWARF 3":          {gcc + "-gdwarf-3"},
		"gcc DWARF 4":          {gcc + "-gdwarf-4 -fdebug-types-section"},
		"gcc DWARF 5":          {gcc + "-gdwarf-5 -fdebug-types-section"},
		"gcc 64-bit DWARF":     {gcc + "-gdwarf64"},
		"gcc -g1":              {gcc + "-g1"},
		"gcc LTO":              {gcc + "-flto"},
		"gcc Thumb":            {"arm-linux-gnueabihf-" + gcc + "-mthumb"},
		"gcc arm64":            {"aarch64-linux-gnu-" + gcc},
		"gcc big-endian":       {"aarch64-linux-gnu-" + gcc + "-mbig-endian -shared -fPIC -nostdlib"},
		"zlib":                 {gcc + "-gz=zlib"},
		"zdebug":               {gcc, keep, "objcopy --compress-debug-sections=zlib-gnu app"},
		"zstd":                 {gcc, keep, "llvm-objcopy-19 --compress-debug-sections=zstd app"},
		"dwz":                  {gcc, keep, "cp app twin", "dwz -m common app twin", "rm twin"},
		"DWARF 5 supplement":   {gcc, keep, "cp app twin", "dwz -5 -m common app twin", "rm twin"},
		"gcc dwo 4":            {gcc + "-gsplit-dwarf -gdwarf-4"},
		"gcc dwo 5":            {gcc + "-gsplit-dwarf -fdebug-types-section"},
		"gcc dwp 4":            {gcc + "-gsplit-dwarf -gdwarf-4", "dwp -e app -o app.dwp", "rm *.dwo"},
		"clang DWARF 4":        {clang + "-gdwarf-4 -fdebug-info-for-profiling"},
		"clang DWARF 5":        {clang + "-ffunction-sections -fdebug-info-for-profiling"},
		"clang 64-bit DWARF":   {clang + "-gdwarf64"},
		"clang line tables":    {clang + "-gline-tables-only"},
		"clang LTO":            {clang + "-flto"},
		"clang block sections": {clang + "-fbasic-block-sections=all"},
		"clang dwo":            {clang + "-gsplit-dwarf"},
		"clang dwp":            {clang + "-gsplit-dwarf -ffunction-sections", "llvm-dwp-19 -e app -o app.dwp", "rm *.dwo"},
		"rust":                 {"rustc -O -g --crate-type=lib --emit=obj -o main.o main.rs", "gcc -shared -Wl,--build-id -o app main.o"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := build(t, commands...)
			app, reference := filepath.Join(dir, "app"), filepath.Join(t.TempDir(), "reference")
			if os.Rename(filepath.Join(dir, "reference"), reference) != nil {
				reference = app
			}
			var addresses []uint64
			for _, s := range must(imageOf(t, app).Symbols()) {
				for i := uint64(0); i < s.Size && (s.Name == "main" || strings.Contains(s.Name, "burn") || strings.Contains(s.Name, "5other")); i++ {
					addresses = append(addresses, s.Value&^1+i)
				}
			}
			m := open(t, app, dir)
			compared, differences := disagreements(t, m, reference, addresses)
			if len(differences) > 0 || compared < 40 {
				t.Errorf("%d of %d addresses differ: %s", len(differences), compared, differences[:min(2, len(differences))])
			}
			if !slices.ContainsFunc(addresses, func(a uint64) bool { return len(m.Frames(nil, Address(a))) >= 3 }) || m.Problems() != nil {
				t.Errorf("want inlined frames and no problems, got %v", m.Problems())
			}
		})
	}
}

func TestDistributionFiles(t *testing.T) {
	count := 100_000
	if testing.Short() {
		count = 2_000
	}
	for _, name := range []string{"libc", "libstdc++", "python3.11"} {
		t.Run(name, func(t *testing.T) {
			path := testenv.DebugFile(t, name)
			text, random := imageOf(t, path).Section(".text"), rand.New(rand.NewPCG(1, 2))
			addresses := make([]uint64, count)
			for i := range addresses {
				addresses[i] = text.Addr + random.Uint64N(text.Size)
			}
			compared, differences := disagreements(t, open(t, path), path, addresses)
			t.Logf("%d of %d addresses differ %s", len(differences), compared, differences[:min(3, len(differences))])
			if compared < count*9/10 || len(differences) > compared/1000 {
				t.Error("want 99.9% of at least nine tenths of the addresses to agree")
			}
		})
	}
}

// The table that a stripped Go program keeps must tell what the DWARF of the whole one does.
func TestGoWithoutDWARF(t *testing.T) {
	dir := build(t, "go build -o full hello.go", "objcopy -S full app")
	full, stripped := open(t, filepath.Join(dir, "full")), open(t, filepath.Join(dir, "app"))
	cold := symbolOf(t, filepath.Join(dir, "full"), "main.cold")
	if got := chains(stripped, cold); !slices.Contains(got, "main.cold;main.mix") || stripped.HasDWARF() {
		t.Errorf("got %q, problems %v", got, stripped.Problems())
	}
	if frames := stripped.Frames(nil, Address(cold.Value)); frames[0].StartLine != 8 {
		t.Errorf("got %+v, want start line 8", frames)
	}
	// DWARF has no line for some generated functions.
	same := func(got, want Frame) bool {
		return got.Function == want.Function && (got.Line == want.Line || want.Line == 0)
	}
	text := imageOf(t, filepath.Join(dir, "app")).Section(".text")
	for address := Address(text.Addr); uint64(address) < text.Addr+text.Size; address += 7 {
		if got, want := stripped.Frames(nil, address), full.Frames(nil, address); !slices.EqualFunc(got, want, same) {
			t.Fatalf("%#x:\n  got %+v\n want %+v", address, got, want)
		}
	}
}
