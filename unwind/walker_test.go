package unwind

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"weak"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	arm64 = batch.Arch_ARCH_ARM64
	x86   = batch.Arch_ARCH_X86_64

	// Where the test's spaces map things.
	textAt    = 0x10000
	missingAt = 0x20000
	jitAt     = 0x30000
	vdsoAt    = 0x40000
	stackAt   = 0x7000_0000

	fp, lr, sp, pc = 29, 30, 31, 32
	signature      = 0x005a << 48
)

// The arm64 program of most tests, which has no tables.
const (
	program = "" +
		"02000094" + // 00 start: bl outer
		"00000000" +
		"fd7bbfa9" + // 08 outer: stp x29, x30, [sp, #-16]!
		"fd030091" + // 0c mov x29, sp
		"20003fd6" + // 10 blr x1
		"fd7bc1a8" + // 14 ldp x29, x30, [sp], #16
		"c0035fd6" + // 18 ret
		"00040091" + // 1c leaf: add x0, x0, #1
		"c0035fd6" + // 20 ret
		"681180d2" + // 24 sigreturn: mov x8, #139
		"010000d4" + // 28 svc #0
		"00000000" +
		"00000000"
	inStart, inOuter, leaf, sigreturn = textAt + 0x04, textAt + 0x14, textAt + 0x1c, textAt + 0x24
)

// executable wraps code in an ELF file with no sections. The code is at offset 0x100.
func executable(machine elf.Machine, code string) []byte {
	var file bytes.Buffer
	text := must(hex.DecodeString(code))
	header := elf.Header64{Type: uint16(elf.ET_DYN), Machine: uint16(machine), Version: 1, Entry: 0x1100, Phoff: 64, Ehsize: 64, Phentsize: 56, Phnum: 1}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	segment := elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Off: 0x100, Vaddr: 0x1100, Filesz: uint64(len(text)), Memsz: uint64(len(text))}
	for _, part := range []any{header, segment, [0x100 - 120]byte{}, text} {
		must(0, binary.Write(&file, binary.LittleEndian, part))
	}
	return file.Bytes()
}

func spaceOf(arch batch.Arch, table *Table) *Space {
	return &Space{Arch: arch, Mappings: []Mapping{
		{Start: textAt, Limit: textAt + 0x1000, Offset: 0x100, Table: table},
		{Start: missingAt, Limit: missingAt + 0x1000},
		{Start: jitAt, Limit: jitAt + 0x1000, Origin: batch.Origin_ORIGIN_ANONYMOUS},
		{Start: vdsoAt, Limit: vdsoAt + 0x1000, Origin: batch.Origin_ORIGIN_VDSO},
	}}
}

func programSpace() *Space {
	return spaceOf(arm64, must(Compile(Files{Binary: executable(elf.EM_AARCH64, program)})))
}

type values map[int]uint64

func encodeState(arch batch.Arch, registers, stack values, words int) []byte {
	var r batch.Registers
	r.Set(arch.SP(), stackAt)
	for n, value := range registers {
		r.Set(n, value)
	}
	var kept []batch.Word
	for slot := range words {
		if value, ok := stack[slot]; ok {
			kept = append(kept, batch.Word{Slot: uint32(slot), Value: value})
		}
	}
	return batch.AppendState(nil, arch, &r, words, kept)
}

func stateOf(arch batch.Arch, registers, stack values, words int) *batch.State {
	state := new(batch.State)
	must(0, state.Decode(arch, encodeState(arch, registers, stack, words)))
	return state
}

func describe(frames []Frame, stop Stop) string {
	var text strings.Builder
	for _, frame := range frames {
		fmt.Fprintf(&text, "%x ", frame.Address)
	}
	return text.String() + stop.String()
}

// In a signal frame at the stack pointer, register n is in this slot plus n.
const context = 312 / 8

var walks = []struct {
	name             string
	registers, stack values
	words            int
	want             string
}{
	{"a whole stack", values{pc: leaf, lr: inOuter}, values{1: inStart}, 2, "1001c 10013 10003 complete"},
	{"signed return addresses", values{pc: leaf, lr: inOuter | signature}, values{1: inStart | signature}, 2, "1001c 10013 10003 complete"},
	{"signatures in a 39-bit space", values{pc: leaf, lr: inOuter | 0x2a80<<32}, values{1: inStart}, 2, "1001c 10013 10003 complete"},
	{"a short copy", values{pc: leaf, lr: inOuter}, nil, 1, "1001c 10013 stack copy ran out"},
	{"a dropped word", values{pc: leaf, lr: inOuter}, nil, 2, "1001c 10013 word scrubbed"},
	{"a dropped register", values{pc: leaf}, nil, 2, "1001c word scrubbed"},
	{"no registers", nil, nil, 0, "word scrubbed"},
	{"a missing binary", values{pc: leaf, lr: missingAt + 8, fp: stackAt}, values{1: inStart}, 2, "1001c 20007 binary missing"},
	{"no code", values{pc: textAt + 0x30, lr: inOuter}, nil, 2, "10030 no rule"},
	{"no call before the return address", values{pc: leaf, lr: inOuter + 4}, nil, 2, "1001c bad frame"},
	{"a return address in no mapping", values{pc: leaf, lr: 0x999}, nil, 2, "1001c bad frame"},
	{"a pc in no mapping", values{pc: 0x998, lr: inOuter}, nil, 2, "998 bad frame"},
	{
		"a signal handler", values{pc: leaf, lr: sigreturn},
		values{context + lr: inOuter, context + sp: stackAt + 800, context + pc: leaf, 101: inStart}, 102,
		"1001c 10024 1001c 10013 10003 complete",
	},
	{
		"a signal handler, without the vDSO's file", values{pc: leaf, lr: vdsoAt + 0x80},
		values{context + lr: inOuter, context + sp: stackAt + 800, context + pc: leaf, 101: inStart}, 102,
		"1001c 40080 1001c 10013 10003 complete",
	},
	{"a handler on its own stack", values{pc: leaf, lr: sigreturn}, values{context + pc: inOuter}, 102, "1001c 10024 10014 word scrubbed"},
	{"a leaf in the vDSO", values{pc: vdsoAt + 8, lr: inOuter, fp: stackAt}, values{1: inStart}, 2, "40008 10013 10003 complete"},
	{
		"a frame in the vDSO", values{pc: vdsoAt + 80, lr: vdsoAt + 20, fp: stackAt},
		values{0: stackAt + 32, 1: inOuter, 5: inStart}, 6, "40050 10013 10003 complete",
	},
	{
		"JIT code", values{pc: jitAt, fp: stackAt + 16},
		values{2: stackAt + 48, 3: jitAt + 16, 6: stackAt + 96, 7: inOuter, 13: inStart}, 14, "30000 3000f 10013 10003 complete",
	},
	{"frame pointers that loop", values{pc: jitAt, fp: stackAt}, values{0: stackAt, 1: jitAt + 16}, 2, "30000 3000f no rule"},
}

func TestWalk(t *testing.T) {
	walker, space := NewWalker(), programSpace()
	for _, c := range walks {
		if got := describe(walker.Walk(nil, space, stateOf(arm64, c.registers, c.stack, c.words))); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestSignalFrameThatLoopsIsTooDeep(t *testing.T) {
	state := stateOf(arm64, values{pc: sigreturn}, values{context + sp: stackAt, context + pc: sigreturn}, 100)
	if frames, stop := NewWalker().Walk(nil, programSpace(), state); len(frames) != maxFrames || stop != TooDeep {
		t.Errorf("got %d frames and %v", len(frames), stop)
	}
}

func TestUserChain(t *testing.T) {
	walker, space := NewWalker(), programSpace()
	for _, c := range []struct {
		name  string
		chain []uint64
		lr    uint64
		want  string
	}{
		{"a leaf's caller is restored", []uint64{leaf, inStart}, inOuter | signature, "1001c 10013 10003 complete"},
		{"so is one in a prologue", []uint64{textAt + 0x0c, inOuter, inStart}, inOuter, "1000c 10013 10013 10003 complete"},
		{"a linked frame is not doubled", []uint64{textAt + 0x10, inStart}, inStart, "10010 10003 complete"},
		{"a stale lr is passed over", []uint64{inOuter, inStart}, inOuter, "10014 10003 complete"},
		{"lr leaves a missing binary", []uint64{missingAt, inStart}, inOuter, "20000 10013 10003 complete"},
		{"garbage is cut", []uint64{inOuter, inOuter, leaf + 4, inStart}, 0, "10014 10013 no rule"},
		{"the end is not known", []uint64{inOuter, missingAt + 4}, 0, "10014 20003 binary missing"},
	} {
		if got := describe(walker.UserChain(nil, space, c.chain, stateOf(arm64, values{lr: c.lr}, nil, 0))); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
	if got := describe(walker.UserChain(nil, space, []uint64{leaf, inStart}, nil)); got != "1001c 10003 complete" {
		t.Errorf("with no state: got %s", got)
	}
}

func TestKernelChain(t *testing.T) {
	got := NewWalker().KernelChain(nil, programSpace(), []uint64{missingAt, missingAt + 0x1000, 8})
	if want := "[{131072 1} {135167 1} {7 -1}]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestExplain(t *testing.T) {
	steps, _ := NewWalker().Explain(programSpace(), stateOf(arm64, walks[0].registers, walks[0].stack, 2))
	want := "[{{65564 0} code ahead cfa=sp pc=lr} {{65555 0} code ahead cfa=sp+16 pc=[cfa-8] x29=[cfa-16]} {{65539 0} thread start outermost frame}]"
	if fmt.Sprint(steps) != want {
		t.Errorf("got %v", steps)
	}
}

func TestCacheTellsTablesApart(t *testing.T) {
	walker, state := NewWalker(), stateOf(x86, values{16: textAt}, values{0: missingAt + 1, 1: missingAt + 2}, 2)
	for range 2 {
		for code, want := range map[string]string{"c3": "10000 20000 binary missing", "5bc3": "10000 20001 binary missing"} {
			space := spaceOf(x86, must(Compile(Files{Binary: executable(elf.EM_X86_64, code)})))
			if got := describe(walker.Walk(nil, space, state)); got != want {
				t.Errorf("code %s: got %s, want %s", code, got, want)
			}
		}
	}
}

func TestBinaryOfAnotherArchitectureIsMissing(t *testing.T) {
	space := programSpace()
	space.Arch = x86
	if got := describe(NewWalker().Walk(nil, space, stateOf(x86, values{16: leaf}, nil, 2))); got != "1001c binary missing" {
		t.Errorf("got %s", got)
	}
}

func TestWalkerKeepsNoFileAlive(t *testing.T) {
	walker, file := NewWalker(), executable(elf.EM_AARCH64, program)
	watch := weak.Make(&file[0])
	walker.Walk(nil, spaceOf(arm64, must(Compile(Files{Binary: file}))), stateOf(arm64, walks[0].registers, walks[0].stack, 2))
	if runtime.GC(); watch.Value() != nil {
		t.Error("the file is still in use")
	}
	runtime.KeepAlive(walker)
}

func TestWalkersShareATable(t *testing.T) {
	var group sync.WaitGroup
	space := programSpace()
	for _, c := range walks {
		group.Go(func() {
			if got := describe(NewWalker().Walk(nil, space, stateOf(arm64, c.registers, c.stack, c.words))); got != c.want {
				t.Errorf("%s: got %s, want %s", c.name, got, c.want)
			}
		})
	}
	group.Wait()
}

func example(arch batch.Arch) []byte {
	return must(os.ReadFile(testenv.Root("examples", "fleet", arch.Name(), "gateway")))
}

func TestDamagedSourceFallsBack(t *testing.T) {
	file := example(x86)
	image := must(elf.NewFile(bytes.NewReader(file)))
	table := must(Compile(Files{Binary: file}))
	frames := image.Section(".eh_frame")
	copy(file[frames.Offset:], bytes.Repeat([]byte{0xee}, int(frames.Size)))
	main := must(image.Symbols())
	for main[0].Name != "main" {
		main = main[1:]
	}
	space := &Space{Arch: x86, Mappings: []Mapping{{Start: 0x400000, Limit: 0x500000, Table: table}}}
	steps, stop := NewWalker().Explain(space, stateOf(x86, values{16: main[0].Value}, values{0: image.Entry + 7}, 1))
	if stop != Complete || len(steps) != 2 || steps[0].Source != "code ahead" {
		t.Errorf("got %v and %v", steps, stop)
	}
	if got := fmt.Sprint(table.Problems()); !strings.Contains(got, ".eh_frame at offset") {
		t.Errorf("got problems %s", got)
	}
}

func TestCompileNeedsOneReadableFile(t *testing.T) {
	for _, files := range []Files{{}, {Binary: []byte("#!/bin/sh")}, {Binary: example(x86)[:100]}} {
		if _, err := Compile(files); err == nil {
			t.Errorf("no error for %d bytes", len(files.Binary))
		}
	}
	table := must(Compile(Files{Binary: []byte("junk"), Debug: example(batch.Arch_ARCH_ARM), CompactTable: []byte("junk")}))
	if problems := table.Problems(); len(problems) != 2 {
		t.Errorf("got problems %v", problems)
	}
}

func FuzzWalk(f *testing.F) {
	for _, c := range walks {
		f.Add(executable(elf.EM_AARCH64, program), encodeState(arm64, c.registers, c.stack, c.words), uint8(arm64))
	}
	for arch, offset := range map[batch.Arch]uint64{x86: 0xf20, batch.Arch_ARCH_ARM: 0x80} {
		f.Add(example(arch), encodeState(arch, values{arch.PC(): textAt + offset}, values{0: textAt + offset + 9}, 64), uint8(arch))
	}
	walker := NewWalker()
	f.Fuzz(func(t *testing.T, file, encoded []byte, archNumber uint8) {
		var state batch.State
		arch := batch.Arch(archNumber % 5)
		table, _ := Compile(Files{Binary: file})
		if state.Decode(arch, encoded) != nil {
			return
		}
		space := spaceOf(arch, table)
		frames, stop := walker.Walk(nil, space, &state)
		for i, frame := range frames {
			if i > 0 && frame.Mapping < 0 || i >= maxFrames || stop > TooDeep {
				t.Fatalf("got %s", describe(frames, stop))
			}
		}
		walker.Explain(space, &state)
		walker.UserChain(nil, space, state.Values[:], &state)
		if table != nil && strings.Contains(fmt.Sprint(table.Problems()), "runtime error") {
			t.Fatal(table.Problems())
		}
	})
}

func TestWalkOfAnUnknownArchitectureReadsNoRegister(t *testing.T) {
	state := stateOf(x86, values{x86.PC(): textAt}, nil, 2)
	frames, stop := NewWalker().Walk(nil, spaceOf(batch.Arch_ARCH_UNKNOWN, nil), state)
	if got := describe(frames, stop); got != "no rule" {
		t.Errorf("got %s, want no frame and no rule", got)
	}
}
