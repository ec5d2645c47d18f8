package code

import (
	"cmp"
	"encoding/binary"
	"strconv"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

const origin = 0x10000

func readerOf(abi *machine.Arch, text []byte) *Reader {
	return &Reader{
		ABI: abi,
		ReadOnly: func(address uint64) []byte {
			if address-origin >= uint64(len(text)) {
				return nil
			}
			return text[address-origin:]
		},
		AtCall:         func(uint64) *rule.Rule { return nil },
		Function:       func(uint64) (Point, bool) { return Point{}, false },
		IsNoReturnSlot: func(uint64) bool { return false },
	}
}

// listing is a function, with a line for each instruction: its code as objdump
// prints it, its meaning, and perhaps the rule that holds before it runs.
type listing struct {
	name  string
	abi   *machine.Arch
	thumb bool
	lines string
}

var listings = []listing{
	{"shrink-wrapped Thumb", &machine.ARM, true, `
		b138      | cbz r0, out      | cfa=sp pc=lr
		b510      | push {r4, lr}    | cfa=sp pc=lr
		ed2d 8b02 | vpush {d8}       | cfa=sp+8 pc=[cfa-4] r4=[cfa-8]
		4788      | blx r1           | cfa=sp+16 pc=[cfa-4] r4=[cfa-8]
		ecbd 8b02 | vpop {d8}        | cfa=sp+16 pc=[cfa-4] r4=[cfa-8]
		e8bd 4010 | pop {r4, lr}     | cfa=sp+8 pc=[cfa-4] r4=[cfa-8]
		4770      | out: bx lr       | cfa=sp pc=lr`},
	{"variable arguments and alloca", &machine.ARM, true, `
		b40c      | push {r2, r3}    | cfa=sp pc=lr
		b580      | push {r7, lr}    | cfa=sp+8 pc=lr
		af00      | add r7, sp, #0   | cfa=sp+16 pc=[cfa-12] r7=[cfa-16]
		ebad 0d00 | sub sp, sp, r0   | cfa=r7+16 pc=[cfa-12] r7=[cfa-16]
		4788      | blx r1           | cfa=r7+16 pc=[cfa-12] r7=[cfa-16]
		46bd      | mov sp, r7       | cfa=r7+16 pc=[cfa-12] r7=[cfa-16]
		e8bd 4080 | pop {r7, lr}     | cfa=sp+16 pc=[cfa-12] r7=[cfa-16]
		b002      | add sp, #8       | cfa=sp+8 pc=lr
		4770      | bx lr            | cfa=sp pc=lr`},
	{"a call that never returns, and then a literal that looks like a return", &machine.ARM, true, `
		b508      | push {r3, lr}    | cfa=sp pc=lr
		4801      | ldr r0, literal  | cfa=sp+8 pc=[cfa-4]
		4788      | blx r1           | cfa=sp+8 pc=[cfa-4]
		bf00      | nop
		bdf0 0000 | literal`},
	{"a literal that looks like a load of the code after a call", &machine.ARM, true, `
		4800      | ldr r0, literal
		4770      | bx lr
		4801 0000 | literal
		b510      | push {r4, lr}
		4788      | blx r1
		2000      | movs r0, #0
		4788      | blx r1           | cfa=sp+8 pc=[cfa-4] r4=[cfa-8]
		e7fe      | b .`},
	{"a switch", &machine.ARM, true, `
		b510      | push {r4, lr}
		2801      | cmp r0, #1       | cfa=sp+8 pc=[cfa-4] r4=[cfa-8]
		e8df f000 | tbb [pc, r0]     | cfa=sp+8 pc=[cfa-4] r4=[cfa-8]
		0201      | table
		e7fe      | b .              | cfa=sp+8 pc=[cfa-4] r4=[cfa-8]
		bd10      | pop {r4, pc}`},
	{"a saved stack pointer, restored under a condition", &machine.ARM, true, `
		2800      | loop: cmp r0, #0 | cfa=[sp+76]+8 pc=[cfa-4] r4=[cfa-8]
		bf08      | it eq
		f8dd d04c | ldreq sp, [sp, #76]
		d1fa      | bne loop
		bd10      | pop {r4, pc}`},
	{"an epilogue of two conditional instructions", &machine.ARM, false, `
		e3500000 | loop: cmp r0, #0  | cfa=sp+4 pc=lr r4=[cfa-4]
		049d4004 | popeq {r4}        | cfa=sp+4 pc=lr r4=[cfa-4]
		012fff1e | bxeq lr
		eafffffb | b loop            | cfa=sp+4 pc=lr r4=[cfa-4]`},
	{"a Thumb-1 epilogue, on a path with a call and on one without", &machine.ARM, true, `
		b40f      | push {r0-r3}
		b510      | push {r4, lr}
		2800      | cmp r0, #0
		d000      | beq out
		4788      | blx r1
		bc10      | out: pop {r4}    | cfa=sp+24 pc=[cfa-20] r4=[cfa-24]
		bc08      | pop {r3}         | cfa=sp+20 pc=[cfa-20]
		b004      | add sp, #16      | cfa=sp+16 pc=r3
		4718      | bx r3            | cfa=sp pc=r3`},
	{"a Thumb-1 switch, whose table looks like a return", &machine.ARM, true, `
		b510      | push {r4, lr}
		2801      | cmp r0, #1       | cfa=sp+8 pc=[cfa-4] r4=[cfa-8]
		f000 f802 | bl case_uqi      | cfa=sp+8 pc=[cfa-4] r4=[cfa-8]
		bd01      | table
		bd10      | pop {r4, pc}
		b402 4671 0849 0049 5c09 0049 448e bc02 4770 | case_uqi`},
	{"clang's call of a function that never returns", &machine.ARM, false, `
		e92d4800 | push {fp, lr}
		e1a0e00f | mov lr, pc        | cfa=sp+8 pc=[cfa-4] r11=[cfa-8]
		eaffffff | b die
		e3a00004 | die: mov r0, #4
		eafffffe | b .`},
	{"the old procedure call standard", &machine.ARM, false, `
		e1a0c00d | mov ip, sp              | cfa=sp pc=lr
		e92dd800 | push {fp, ip, lr, pc}   | cfa=sp pc=lr
		e24cb004 | sub fp, ip, #4
		e1a0e00f | mov lr, pc              | cfa=[r11-8] pc=[r11-4] r11=[r11-12]
		e1a0f001 | mov pc, r1
		e91ba800 | ldmdb fp, {fp, sp, pc}  | cfa=[r11-8] pc=[r11-4] r11=[r11-12]`},
	{"a PLT entry", &machine.ARM, false, `
		e28fc600 | add ip, pc, #0          | cfa=sp pc=lr
		e28cca10 | add ip, ip, #0x10000    | cfa=sp pc=lr
		e5bcf008 | ldr pc, [ip, #8]!       | cfa=sp pc=lr`},
	{"a veneer", &machine.ARM, false, `
		e51ff004 | ldr pc, [pc, #-4]       | cfa=sp pc=lr
		00010008 | the address below
		e12fff1e | bx lr`},
	{"a signed return address", &machine.ARM64, false, `
		d503233f | paciasp                     | cfa=sp pc=lr
		a9be7bfd | stp x29, x30, [sp, #-32]!   | cfa=sp pc=lr
		910003fd | mov x29, sp                 | cfa=sp+32 pc=[cfa-24] x29=[cfa-32]
		cb2063ff | sub sp, sp, x0              | cfa=x29+32 pc=[cfa-24] x29=[cfa-32]
		d63f0020 | blr x1                      | cfa=x29+32 pc=[cfa-24] x29=[cfa-32]
		910003bf | mov sp, x29
		a8c27bfd | ldp x29, x30, [sp], #32     | cfa=sp+32 pc=[cfa-24] x29=[cfa-32]
		d65f0bff | retaa                       | cfa=sp pc=lr`},
	{"x86-64 with no frame pointer", &machine.AMD64, false, `
		f3 0f 1e fa    | endbr64            | cfa=rsp+8 pc=[cfa-8]
		53             | push %rbx          | cfa=rsp+8 pc=[cfa-8]
		48 83 ec 10    | sub $16, %rsp      | cfa=rsp+16 pc=[cfa-8] rbx=[cfa-16]
		c4 e2 79 f7 c7 | shlx               | cfa=rsp+32 pc=[cfa-8] rbx=[cfa-16]
		ff d7          | call *%rdi         | cfa=rsp+32 pc=[cfa-8] rbx=[cfa-16]
		48 83 c4 10    | add $16, %rsp      | cfa=rsp+32 pc=[cfa-8] rbx=[cfa-16]
		5b             | pop %rbx           | cfa=rsp+16 pc=[cfa-8] rbx=[cfa-16]
		c3             | ret                | cfa=rsp+8 pc=[cfa-8]`},
	{"a call that never returns, and then the next function", &machine.AMD64, false, `
		48 83 ec 18    | sub $24, %rsp
		ff d7          | call *%rdi         | cfa=rsp+32 pc=[cfa-8]
		31 c0          | next: xor %eax, %eax
		c3             | ret`},
}

func (l listing) assemble() (text []byte, rules map[uint64]string) {
	rules = map[uint64]string{}
	for line := range strings.Lines(l.lines) {
		columns := strings.Split(line, "|")
		if len(columns) == 3 {
			rules[origin+uint64(len(text))] = strings.TrimSpace(columns[2])
		}
		for unit := range strings.FieldsSeq(columns[0]) {
			n, _ := strconv.ParseUint(unit, 16, 32)
			text = append(text, binary.LittleEndian.AppendUint64(nil, n)[:len(unit)/2]...)
		}
	}
	return text, rules
}

func TestRuleAtEachInstruction(t *testing.T) {
	for _, l := range listings {
		text, rules := l.assemble()
		for address, want := range rules {
			got := "none"
			if proven, _ := readerOf(l.abi, text).Rule(Point{address, true, l.thumb}); proven != nil {
				got = proven.Text(batch.Arch(l.abi.ID))
			}
			if got != want {
				t.Errorf("%s, at byte %d: got %s, want %s", l.name, address-origin, got, want)
			}
		}
	}
}

func FuzzReader(f *testing.F) {
	for _, l := range listings {
		text, _ := l.assemble()
		f.Add(text, uint16(4), true)
	}
	f.Fuzz(func(t *testing.T, text []byte, offset uint16, exact bool) {
		for i, abi := range []*machine.Arch{&machine.ARM, &machine.ARM, &machine.ARM64, &machine.AMD64} {
			r, at := readerOf(abi, text), Point{origin + uint64(offset), exact, i == 0}
			r.Entry = origin
			r.IsThumb(at.Address)
			r.SignalFrame(at)
			r.FollowsCall(at)
			if found := cmp.Or(r.Rule(at)); found != nil && found.Kind == rule.Step && !found.Guessed {
				t.Errorf("%s is not marked as a guess", found.Text(batch.Arch(abi.ID)))
			}
		}
	})
}
