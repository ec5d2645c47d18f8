package symbolize

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

func TestMoldsStubsAreNamed(t *testing.T) {
	testenv.Program(t, "mold")
	for _, tools := range []string{"", "aarch64-linux-gnu-", "arm-linux-gnueabihf-"} {
		t.Run(tools+"gcc", func(t *testing.T) {
			dir := t.TempDir()
			// Taking a function's address moves its stub to .plt.got.
			save(t, dir+"/m.c", []byte("#include <stdio.h>\n#include <stdlib.h>\nvoid *volatile p;\n"+
				"int main(int c, char **v) { p = puts; p = getenv; puts(getenv(v[0])); return rand() + system(v[1]); }"))
			shell(t, dir, "ln -s $(command -v mold) ld", tools+"gcc -B. -O2 -fPIE -pie -Wl,--build-id m.c -o full",
				tools+"strip full -o stripped", tools+"objcopy --only-keep-debug full debug")
			for _, file := range []string{"full", "stripped", "debug"} {
				m, stubs := open(t, filepath.Join(dir, file)), 0
				for _, s := range must(imageOf(t, dir+"/full").Symbols()) {
					if target, _, isStub := strings.Cut(s.Name, "$plt"); isStub {
						if stubs++; chain(m, s.Value+4) != target+"@plt" {
							t.Errorf("%s: %s is named %q", file, s.Name, chain(m, s.Value+4))
						}
					}
				}
				if stubs < 4 {
					t.Errorf("mold marked only %d stubs", stubs)
				}
			}
		})
	}
}

func TestASizelessExportEndsWithItsCode(t *testing.T) {
	for tools, code := range map[string]string{
		"x86_64-linux-gnu-":    "test %edi, %edi; je 1f; ret; 1: nop; last: ret; hidden: nop; ret",
		"aarch64-linux-gnu-":   "cbz x0, 1f; ret; 1: nop; last: ret; hidden: nop; ret",
		"arm-linux-gnueabihf-": "cmp r0, #0; beq 1f; bx lr; 1: nop; last: bx lr; hidden: nop; bx lr",
	} {
		t.Run(tools+"gcc", func(t *testing.T) {
			dir := t.TempDir()
			save(t, dir+"/s.s", []byte(".text; .globl fill; .type fill, %function; fill: "+code+"\n"))
			shell(t, dir, tools+"gcc -shared -nostdlib -Wl,--build-id s.s -o full", tools+"strip full -o stripped")
			m := open(t, dir+"/stripped")
			for label, want := range map[string]string{"last": "fill", "hidden": ""} {
				if got := chain(m, symbolOf(t, dir+"/full", label).Value); got != want {
					t.Errorf("%s is named %q, want %q", label, got, want)
				}
			}
		})
	}
}

func TestRustKeepsLeadingUnderscores(t *testing.T) {
	const hash = "17h0123456789abcdefE"
	for mangled, want := range map[string]string{
		"_ZN1u5_open" + hash:                              "u::_open",
		"_ZN2_u1_6__open" + hash + ".llvm.12":             "_u::_::__open",
		"_ZN1u4open28_$u7b$$u7b$closure$u7d$$u7d$" + hash: "u::open::{{closure}}",
		"_ZN1u5_openEv":                                   "u::_open",
	} {
		if got := Demangle(mangled); got != want {
			t.Errorf("%s gives %q, want %q", mangled, got, want)
		}
	}
}
