package disasm

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

const casesPerSwitch = 16

// fallingSwitch is a function whose cases are all fallen into, so that only its table reveals them.
// Longer cases need wider entries.
func fallingSwitch(name string, filler int) string {
	var text strings.Builder
	fmt.Fprintf(&text, "void %s(volatile int *p) { for (;;) { switch (*p) { default: return;\n", name)
	for n := range casesPerSwitch {
		fmt.Fprintf(&text, "case %d: %s\n", n, strings.Repeat(fmt.Sprintf("p[%d] ^= p[1];", n+2), filler))
	}
	return text.String() + "} } }\n"
}

func TestARMJumpTablesAreRead(t *testing.T) {
	source := fallingSwitch("narrow", 1) + fallingSwitch("wide", 20)
	for _, command := range []string{
		"aarch64-linux-gnu-gcc",
		"arm-linux-gnueabihf-gcc -mthumb",
		"clang-19 -fuse-ld=lld --target=aarch64-linux-gnu",
		"clang-19 -fuse-ld=lld --target=aarch64-linux-gnu -mllvm -aarch64-enable-compress-jump-tables=0",
		"clang-19 -fuse-ld=lld --target=armv7-linux-gnueabihf -marm",
		"clang-19 -fuse-ld=lld --target=armv7-linux-gnueabihf -mthumb",
	} {
		t.Run(command, func(t *testing.T) {
			dir, words := t.TempDir(), strings.Fields(command+" -O2 -fPIC -shared -nostdlib -o a.so a.c")
			if err := os.WriteFile(filepath.Join(dir, "a.c"), []byte(source), 0o600); err != nil {
				t.Fatal(err)
			}
			testenv.Run(t, dir, testenv.Program(t, words[0]), words[1:]...)
			functions := disassembleAll(t, filepath.Join(dir, "a.so"))
			for _, name := range []string{"narrow", "wide"} {
				if cases := functions[name].Cases; len(cases) != casesPerSwitch {
					t.Errorf("%s has the cases %v, want %d", name, cases, casesPerSwitch)
				}
			}
		})
	}
}

func TestARMTableOfWholeAddresses(t *testing.T) {
	code := []byte{
		0x00, 0xf1, 0x9f, 0x97, // ldrls pc, [pc, r0, lsl #2]
		0x01, 0x00, 0x00, 0xea, // b first
		0x10, 0x00, 0x00, 0x00, // .word first
		0x14, 0x00, 0x00, 0x00, // .word second
		0x01, 0x00, 0x80, 0xe2, // first: add r0, r0, #1
		0x1e, 0xff, 0x2f, 0xe1, // second: bx lr
	}
	f := Decode([]Span{{ARM, 0, code[:8]}, {ARM, 16, code[16:]}}, 0, func(address uint64) []byte { return code[address:] })
	if want := []int{2, 3}; !slices.Equal(f.Cases, want) {
		t.Errorf("got the cases %v, want %v", f.Cases, want)
	}
}
