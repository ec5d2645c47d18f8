package unwind

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind/internal/code"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

const (
	arm32                = batch.Arch_ARCH_ARM
	armLR, armPC, x86PC  = 14, 15, 16
	armStart, inARMStart = "000000eb" + "00000000", textAt + 4 // bl, to what follows
	afterStart           = textAt + 8
)

// armSpace maps a 32-bit ARM program with no tables, which has some code after its entry point's call.
func armSpace(instructions ...string) *Space {
	var file bytes.Buffer
	text := must(hex.DecodeString(armStart + strings.Join(instructions, "")))
	header := elf.Header32{Type: uint16(elf.ET_DYN), Machine: uint16(elf.EM_ARM), Version: 1, Entry: 0x1100, Phoff: 52, Ehsize: 52, Phentsize: 32, Phnum: 1}
	copy(header.Ident[:], elf.ELFMAG+"\x01\x01\x01")
	segment := elf.Prog32{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Off: 0x100, Vaddr: 0x1100, Filesz: uint32(len(text)), Memsz: uint32(len(text))}
	for _, part := range []any{header, segment, [0x100 - 84]byte{}, text} {
		must(0, binary.Write(&file, binary.LittleEndian, part))
	}
	return spaceOf(arm32, must(Compile(Files{Binary: file.Bytes()})))
}

func wantWalk(t *testing.T, name string, space *Space, registers, stack values, want string) {
	t.Helper()
	if got := describe(NewWalker().Walk(nil, space, stateOf(space.Arch, registers, stack, 32))); got != want {
		t.Errorf("%s: got %s, want %s", name, got, want)
	}
}

func TestThrowOnARMInventsNoCaller(t *testing.T) {
	space := armSpace(
		"1eff2fe1",                         // 08 bx lr
		"fdffffeb", "40e09de5", "48d08de2", // 0c _Unwind_RaiseException: bl 08; ldr lr, [sp, #64]; add sp, #72
		"1eff2fe1", // 18 bx lr
	)
	registers := values{armPC: afterStart, armLR: textAt + 0x10}
	const savedSP, savedLR, savedPC, cfa = 15, 16, 17, stackAt + 72
	wantWalk(t, "phase 1", space, registers, values{savedSP: cfa, savedLR: inARMStart, savedPC: inARMStart}, "10008 1000f 10003 complete")
	wantWalk(t, "phase 2", space, registers, values{savedSP: cfa + 8, savedLR: inARMStart, savedPC: inARMStart}, "10008 1000f no rule")
	wantWalk(t, "amid a pop", space, registers, values{savedSP: cfa, savedLR: inARMStart, savedPC: textAt + 0x10}, "10008 1000f no rule")
}

func TestThrowOn64BitsHasNoRuleOnceTheFrameIsOverwritten(t *testing.T) {
	for _, compiler := range []string{"x86_64-linux-gnu-gcc", "aarch64-linux-gnu-gcc"} {
		t.Run(compiler, func(t *testing.T) {
			path := testenv.Run(t, ".", testenv.Program(t, compiler), "-print-file-name=libgcc_s.so.1")
			library := must(os.ReadFile(strings.TrimSpace(path)))
			table, symbols := must(Compile(Files{Binary: library})), must(must(elf.NewFile(bytes.NewReader(library))).DynamicSymbols())
			for _, name := range []string{"_Unwind_RaiseException", "_Unwind_Resume", "_Unwind_ForcedUnwind", "_Unwind_Resume_or_Rethrow", "_Unwind_Backtrace"} {
				function := symbols[slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == name })]
				var with, without int
				for address := function.Value + 1; address < function.Value+function.Size; address++ {
					switch at := (code.Point{Address: address}); {
					case !table.code.FollowsCall(at):
					case table.compileReturn(at).rule != nil:
						with++
					default:
						without++
					}
				}
				// Installing the context and the debugger's hook are two calls. A backtrace overwrites nothing.
				if throws := name != "_Unwind_Backtrace"; with < 2 || throws && without != 2 || !throws && without != 0 {
					t.Errorf("%s: %d calls have a rule, and %d have none", name, with, without)
				}
			}
		})
	}
}

func TestAFibersStackIsComplete(t *testing.T) {
	wantWalk(t, "ARM", armSpace("1eff2fe1", "0400b0e1", "e1ffff1a"), values{armPC: afterStart, armLR: textAt + 12}, nil, "10008 complete")

	space := spaceOf(arm64, must(Compile(Files{Binary: executable(elf.EM_AARCH64, program+"1f2003d5"+"e00313aa"+"c0f9ffb5")})))
	wantWalk(t, "arm64", space, values{pc: leaf, lr: textAt + 0x34}, nil, "1001c 10034 complete")

	space = spaceOf(x86, must(Compile(Files{Binary: executable(elf.EM_X86_64, "c3"+"4889dc488b3c244885ff7408"+"e8eeffffff")})))
	wantWalk(t, "x86-64", space, values{x86PC: textAt}, values{0: textAt + 1}, "10000 10001 complete")
	wantWalk(t, "x86-64, in setcontext", space, values{x86PC: textAt}, values{0: textAt + 18}, "10000 10011 complete")
}

func TestSwapcontextTakesNoCallerFromTheNewStack(t *testing.T) {
	const swapcontext = "488ba2a0000000" + "488b9a80000000" + "488b8aa8000000" + "51" + "c3" // rsp, rbx and rcx from (%rdx); push %rcx; ret
	table := must(Compile(Files{Binary: executable(elf.EM_X86_64, swapcontext)}))
	table.tables = append(table.tables, func(uint64) (*rule.Rule, error) { return leafX86, nil })
	wantWalk(t, "a stale word on top", spaceOf(x86, table), values{x86PC: textAt + 7}, values{0: missingAt + 1}, "10007 word scrubbed")
}

func TestGetcontextOnARMLeadsToSwapcontext(t *testing.T) {
	space := armSpace(
		"0b402de9", "020000eb", // 08 swapcontext: push {r0, r1, r3, lr}; bl getcontext
		"0040a0e1", "0b40bde8", "1eff2fe1", // 10 mov r4, r0; pop {r0, r1, r3, lr}; bx lr
		"58e094e5", "304094e5", "1eff2fe1", // 1c getcontext: ldr lr, [r4, #88]; ldr r4, [r4, #48]; bx lr
		"fbffffeb", // 28 bl getcontext
	)
	wantWalk(t, "below swapcontext", space, values{armPC: textAt + 0x1c}, values{3: inARMStart}, "1001c 1000f 10003 complete")
	wantWalk(t, "below another function", space, values{armPC: textAt + 0x1c}, values{3: textAt + 0x2c}, "1001c word scrubbed")
}

func TestStubAmidThumbCodeIsReadAsARM(t *testing.T) {
	thumb := strings.Repeat("00682046", 32) // ldr r0, [r0]; mov r0, r4
	space := armSpace(thumb, "00c68fe2", "12ca8ce2", "b4febce5", "d4d4d4d4", thumb)
	wantWalk(t, "first", space, values{armPC: textAt + 0x88, armLR: inARMStart}, nil, "10088 10003 complete")
	wantWalk(t, "last", space, values{armPC: textAt + 0x90, armLR: inARMStart}, nil, "10090 10003 complete")
}

func TestKernelHelpersOfARM(t *testing.T) {
	space := armSpace("10402de9", "31ff2fe1", "1080bde8") // push {r4, lr}; blx r1; pop {r4, pc}
	const inCaller = textAt + 0x10
	wantWalk(t, "cmpxchg", space, values{armPC: 0xffff0fc8, armLR: inCaller}, values{1: inARMStart}, "ffff0fc8 1000f 10003 complete")
	wantWalk(t, "cmpxchg64", space, values{armPC: 0xffff0f70, armLR: inCaller}, values{5: inARMStart}, "ffff0f70 1000f 10003 complete")
	wantWalk(t, "its end, which kernels place differently", space, values{armPC: 0xffff0f90, armLR: inCaller}, values{1: inARMStart}, "ffff0f90 bad frame")
}

func TestFunctionThatSavesNoReturnAddress(t *testing.T) {
	program := []string{
		"10402de9", "000000eb", // 08 run: push {r4, lr}; bl loop
		"1080bde8",                         // 10 pop {r4, pc}
		"0400a0e3", "010000eb", "fcffffea", // 14 loop: mov r0, #4; bl leaf; b loop
		"00000000", "1eff2fe1", // 24 leaf: bx lr
	}
	inLeaf := values{armPC: textAt + 0x24, armLR: textAt + 0x1c}
	wantWalk(t, "one call", armSpace(program...), inLeaf, values{1: inARMStart}, "10024 1001b 1000f 10003 complete")
	wantWalk(t, "on another's stack", armSpace(program...), inLeaf, values{1: textAt + 0x20}, "10024 1001b no rule")
	wantWalk(t, "two calls", armSpace(append(program, "f9ffffeb")...), inLeaf, values{1: inARMStart}, "10024 1001b no rule")
}
