package disasm

import (
	"debug/elf"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

const source = `
extern int f(int), g(int), (*hook)(int);
int choose(int k, int x) {
	switch (k) {
	case 0: x = f(x);
	case 1: x = g(x + 1); break;
	case 2: x = hook(x) * 3; break;
	case 3: return x * 123456789;
	case 4: if (x < 0) __builtin_trap(); x = f(x + 4); break;
	case 5: return g(x);
	case 6: x = f(x * x); break;
	case 7: x = g(f(x)) - 9; break;
	case 8: x = g(x ^ 77) + f(x); break;
	case 9: x = g(x) >> 3; break;
	case 10: x = f(x) | 8; break;
	case 11: x = f(x - 90) & x; break;
	}
	return x + 1;
}
void mix(float *a, const float *b, unsigned long *n, int count) {
	for (int i = 0; i < count; i++) { a[i] = a[i] * b[i] + (a[i] < b[i]); n[i] = n[i] << count >> 3 & ~n[i + 1]; }
}
int f(int x) { return x ? hook(x) : 7; }
int g(int x) { while (x & 1) x = f(x); return x; }
int (*hook)(int);
`

var listed = regexp.MustCompile(`(?m)^ *([0-9a-f]+):\t(?:notrack )?([a-z]\S*)\s*?(?: *\t?(.*))?$`)

// kindOf reads an instruction's kind from its assembly text.
func kindOf(text string) Kind {
	const condition = `(eq|ne|cs|cc|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?`
	for _, rule := range []struct {
		pattern string
		kind    Kind
	}{
		{`^(ret |bx\S* lr|(pop|ldm)\S* .*pc}|ldr\S* pc, \[sp)`, Return},
		{`^(call \*|blr |blx\S* (r\d|ip|lr|sl|fp))`, IndirectCall},
		{`^(call |blx?` + condition + ` )`, Call},
		{`^(jmp \*|br |bx|tb[bh] |(ldr|add)\S* pc,)`, IndirectJump},
		{`^(j\S+ |b\.?` + condition + `(\.[nw])? |[ct]bn?z )`, Jump},
		{`^(ud2|udf|brk)`, Trap},
		{`^((cs |data16 )*nop|xchg %ax,%ax)`, Padding},
	} {
		if matched, _ := regexp.MatchString(rule.pattern, text); matched {
			return rule.kind
		}
	}
	return Plain
}

func TestAgreesWithObjdump(t *testing.T) {
	for _, test := range []struct {
		name, tools string
		flags       []string
	}{
		{"x86-64", "x86_64-linux-gnu-", []string{"-O3", "-march=x86-64-v4", "-fcf-protection"}},
		{"arm64", "aarch64-linux-gnu-", []string{"-O2", "-mbranch-protection=standard"}},
		{"arm", "arm-linux-gnueabihf-", []string{"-O2", "-marm"}},
		{"thumb", "arm-linux-gnueabihf-", []string{"-O2", "-mthumb"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			dir := t.TempDir()
			if err := os.WriteFile(filepath.Join(dir, "a.c"), []byte(source), 0o600); err != nil {
				t.Fatal(err)
			}
			testenv.Run(t, dir, testenv.Program(t, test.tools+"gcc"), append(test.flags, "-fPIC", "-shared", "-nostdlib", "-o", "a.so", "a.c")...)
			functions := disassembleAll(t, filepath.Join(dir, "a.so"))
			for name, f := range functions {
				compare(t, f, testenv.Run(t, dir, testenv.Program(t, test.tools+"objdump"), "--no-show-raw-insn", "--disassemble="+name, "a.so"))
			}
			// Case 1 is also fallen into, so only a table that was read reveals it.
			if cases := len(functions["choose"].Cases); cases < 11 || cases > 14 {
				t.Errorf("found %d cases in a switch of 12", cases)
			}
		})
	}
}

func disassembleAll(t *testing.T, path string) map[string]*Function {
	image, err := elfimage.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer image.Close()
	program, err := Open(image)
	if err != nil {
		t.Fatal(err)
	}
	symbols, err := image.DynamicSymbols()
	if err != nil {
		t.Fatal(err)
	}
	functions := map[string]*Function{}
	for _, symbol := range symbols {
		if start := symbol.Value &^ 1; elf.ST_TYPE(symbol.Info) == elf.STT_FUNC {
			if functions[symbol.Name], err = program.Function(start, []Range{{start, start + symbol.Size}}); err != nil {
				t.Fatal(err)
			}
		}
	}
	return functions
}

func compare(t *testing.T, f *Function, listing string) {
	t.Helper()
	lines := listed.FindAllStringSubmatch(listing, -1)
	if len(lines) != len(f.Instructions) {
		t.Fatalf("got %d instructions, want %d:\n%s", len(f.Instructions), len(lines), listing)
	}
	for i, in := range f.Instructions {
		text := lines[i][2] + " " + lines[i][3]
		if strconv.FormatUint(in.Address, 16) != lines[i][1] || in.Kind != kindOf(text) {
			t.Errorf("got %+v for %s", in, lines[i][0])
		}
		if target, _ := regexp.MatchString(`\b`+strconv.FormatUint(in.Target, 16)+` <`, text); !target && (in.Kind == Call || in.Kind == Jump) {
			t.Errorf("got target %#x for %s", in.Target, lines[i][0])
		}
	}
}

func TestBlocks(t *testing.T) {
	code := []byte{
		0x00, 0x28, // cmp r0, #0
		0x08, 0xbf, // it eq
		0x70, 0x47, // bxeq lr
		0x88, 0x47, // loop: blx r1
		0x01, 0x38, // subs r0, #1
		0xfc, 0xd1, // bne loop
		0x10, 0xbd, // pop {r4, pc}
	}
	want := []Block{
		{First: 0, End: 3, Next: []int{1}, Leaves: true},
		{First: 3, End: 6, Next: []int{2, 1}},
		{First: 6, End: 7, Leaves: true},
	}
	if diff := cmp.Diff(want, Decode([]Span{{Thumb, 0x100, code}}, 0x100, nil).Blocks); diff != "" {
		t.Error(diff)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte("\x48\x8d\x05\x00\x00\x00\x00\xff\xe0\xc5\xf8\x77\xdf\xe8\x00\xf0"))
	f.Fuzz(func(t *testing.T, code []byte) {
		for set := range Thumb + 1 {
			function := Decode([]Span{{set, 0, code}}, 0, func(address uint64) []byte { return code[min(address, uint64(len(code))):] })
			covered := 0
			for _, block := range function.Blocks {
				covered += block.End - block.First
			}
			if covered != len(function.Instructions) {
				t.Errorf("set %d: blocks hold %d of %d instructions", set, covered, len(function.Instructions))
			}
		}
	})
}
