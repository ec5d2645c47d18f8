package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

func TestFieldCases(t *testing.T) {
	testenv.Program(t, "zstd")
	got := testenv.Run(t, "", testenv.Program(t, "python3"), testenv.Shared(t, "field", "check"), program(t))
	wantText(t, got, "19 of 19 field cases hold")
}

func TestTheInnermostSymbolNamesDartCode(t *testing.T) {
	dir := filepath.Join(testenv.Unpack(t, testenv.Shared(t, "producers", "dart.tar.zst")), "dart")
	withoutDWARF := filepath.Join(t.TempDir(), "snapshot")
	snapshot := filepath.Join(dir, "symbols/.build-id/b1/8515454237cb71268755167301f6ef")
	testenv.Run(t, "", testenv.Program(t, "llvm-objcopy-19"), "--remove-section=.debug_*", snapshot, withoutDWARF)
	for _, symbols := range []string{filepath.Join(dir, "symbols"), withoutDWARF} {
		leaves := map[string]int{}
		for line := range strings.Lines(fleetprof(t, "stacks", filepath.Join(dir, "perf.data"), "--symbols", symbols).stdout) {
			leaf, count, _ := strings.Cut(strings.TrimSpace(line[strings.LastIndexByte(line, ';')+1:]), " ")
			samples, _ := strconv.Atoi(count)
			leaves[leaf] += samples
		}
		if diff := cmp.Diff(map[string]int{"collatzSteps": 714, "fibonacci": 384, "longestChain": 10}, leaves); diff != "" {
			t.Errorf("%s: %s", symbols, diff)
		}
	}
}

const smallProgramID = "00112233445566778899aabbccddeeff"

// smallProgram builds "app" and "app.debug" from a file with an awkward name, and returns the address of shop::total.
func smallProgram(t *testing.T) (dir, address string) {
	dir = t.TempDir()
	const source = `a "é".cc`
	if err := os.WriteFile(filepath.Join(dir, source), []byte("namespace shop { int total(int n) { return n; } }\nint main() {}\n"), 0o666); err != nil {
		t.Fatal(err)
	}
	testenv.Run(t, dir, "g++", "-g", "-o", "app", "-Wl,--build-id=0x"+smallProgramID, source)
	for line := range strings.Lines(testenv.Run(t, dir, "nm", "app")) {
		if strings.Contains(line, "total") {
			address = "0x" + strings.TrimLeft(strings.Fields(line)[0], "0")
		}
	}
	testenv.Run(t, dir, "sh", "-c", "objcopy --only-keep-debug app app.debug && strip app")
	return dir, address
}

func TestSymbolizeAnswersEachAddress(t *testing.T) {
	dir, address := smallProgram(t)
	input := "\uFEFF" + address + "\r\n\r\n  " + strings.ToUpper(address[2:]) + " no\"pe 0xffffffffff"
	file, _ := json.Marshal(filepath.Join(dir, `a "é".cc`))
	named := fmt.Sprintf(`{"address":"%s","frames":[{"function":"shop::total","file":%s,"line":1}],"error":""}`+"\n", address, file)
	for _, target := range []string{filepath.Join(dir, "app"), strings.ToUpper(smallProgramID), smallProgramID + "00000000"} {
		got := attempt(t, strings.NewReader(input), "symbolize", target, "--symbols", dir)
		wantText(t, got.stdout, named+named+`{"address":"no\"pe","frames":[],"error":"not a hexadecimal address"}`, "outside the file's code")
		if got.status != 0 || strings.Count(got.stdout, "\n") != 4 {
			t.Errorf("%s: %+v", target, got)
		}
	}
	wantText(t, attempt(t, strings.NewReader(address), "symbolize", filepath.Join(dir, "app.debug"), "--no-demangle").stdout, `"_ZN4shop5totalEi"`)
	wantText(t, attempt(t, strings.NewReader(address), "symbolize", filepath.Join(dir, "app")).stdout, "supply its debug file")
	for target, reason := range map[string]string{smallProgramID: "--symbols", "nowhere": "no such file", filepath.Join(dir, `a "é".cc`): "not an ELF file"} {
		if got := attempt(t, nil, "symbolize", target); got.status != 1 || !strings.Contains(got.stderr, reason) {
			t.Errorf("%s: %+v", target, got)
		}
	}
}

func TestSymbolizeAnswersBeforeItsInputEnds(t *testing.T) {
	dir, address := smallProgram(t)
	command := exec.CommandContext(t.Context(), program(t), "symbolize", filepath.Join(dir, "app.debug"))
	questions, _ := command.StdinPipe()
	answers, _ := command.StdoutPipe()
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	fmt.Fprintln(questions, address)
	answer, _ := bufio.NewReader(answers).ReadString('\n')
	wantText(t, answer, "shop::total")
	questions.Close()
	if err := command.Wait(); err != nil {
		t.Error(err)
	}
}

func TestSymbolsAddAndList(t *testing.T) {
	dir, address := smallProgram(t)
	app, store := filepath.Join(dir, "app"), t.TempDir()
	wantText(t, fleetprof(t, "symbols", "list", "--store", store).stderr, "no symbol files")
	wantText(t, fleetprof(t, "symbols", "add", app, "--store", store).stdout, "added  "+smallProgramID)
	wantText(t, fleetprof(t, "symbols", "add", dir, "--store", store).stderr, "Added 1 file; the store had 1")
	fleetprof(t, "symbols", "add", app, "--store", store, "--unwind-table", testenv.Shared(t, "chrome-table", "orders.unwind_cfi_32_v2"))
	wantText(t, fleetprof(t, "symbols", "list", "--store", store).stdout, "binary", "app.debug", "dwarf,symtab", "unwind-table")
	wantText(t, attempt(t, strings.NewReader(address), "symbolize", smallProgramID, "--store", store).stdout, "shop::total")

	testenv.Run(t, dir, "sh", "-c", "head -c 3000 app > cut; gzip -k app; mkdir empty")
	for reason, args := range map[string][]string{
		"cut short":         {dir},
		"unpack":            {app + ".gz"},
		"holds no ELF file": {filepath.Join(dir, "empty")},
		"no such file":      {app + "x"},
		"not a whole":       {app, "--unwind-table", app},
	} {
		if got := attempt(t, nil, append([]string{"symbols", "add", "--store", store}, args...)...); got.status != 1 || !strings.Contains(got.stderr, reason) {
			t.Errorf("%s: %+v", reason, got)
		}
	}
}
