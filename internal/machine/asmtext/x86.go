package asmtext

import (
	"encoding/binary"
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/arch/x86/x86asm"

	"github.com/fleetprof/fleetprof/internal/machine/disasm"
)

// x86Fixed has the instructions without operands that x86asm lacks.
var x86Fixed = map[string]string{
	"\xf3\x0f\x1e\xfa": "endbr64", "\xf3\x0f\x1e\xfb": "endbr32", "\x0f\x01\xee": "rdpkru", "\x0f\x01\xef": "wrpkru", "\x0f\x01\xe8": "serialize",
}

// x86Spellings brings x86asm's text nearer to that of today's objdump.
var x86Spellings = strings.NewReplacer(
	",%riz)", ")", ",%eiz)", ")", "data16 nop", "nop", "data32 nop", "nop",
	"pushq $", "push $", "leaveq", "leave", "callq", "call", "jmpq", "jmp", "retq", "ret", "movsxd", "movslq", "cdqe", "cltq",
)

// emptyOperand is what x86asm makes of the address 0, as in %fs:0x0.
var emptyOperand = regexp.MustCompile(`([ :]|[^(],)(,|$)`)

// modRMAfter is where the ModRM byte lies, by the first byte of a VEX or EVEX prefix.
var modRMAfter = map[byte]int{0xc5: 3, 0xc4: 4, 0x62: 5}

// x86 names the one instruction in code.
func (l *lister) x86(set disasm.Set, address uint64, code []byte) string {
	if text := x86Fixed[string(code)]; text != "" {
		return text
	}
	mode := 32
	if set == disasm.X86 {
		if text := bitManipulation(code); text != "" {
			return text
		}
		mode = 64
	}
	decoded, err := x86asm.Decode(code, mode)
	if err != nil || decoded.Len != len(code) || decoded.Op == 0 {
		return ".byte " + strings.ReplaceAll(fmt.Sprintf("% #x", code), " ", ",")
	}
	if at := modRMAfter[code[0]]; mode == 64 && at > 0 && at < len(code) {
		return vectorText(decoded, code[at])
	}
	text := emptyOperand.ReplaceAllString(x86Spellings.Replace(x86asm.GNUSyntax(decoded, address, nil)), "${1}0x0$2")
	if distance, direct := decoded.Args[0].(x86asm.Rel); direct {
		text = text[:strings.LastIndexByte(text, ' ')+1] + l.label.target(address+uint64(len(code))+uint64(int64(distance)))
	}
	return text
}

var (
	segmentOverride = regexp.MustCompile(`%[c-gs]s:`)
	maskAsSource    = regexp.MustCompile(`^(vpmovm2.|vpbroadcastm.2.) (\S+) \{(%k.)\}`)
)

// vectorText mends faults of x86asm: it drops the base of an address relative to rip,
// takes bytes of VEX for segment prefixes, and shows a mask register that is an operand as masking.
func vectorText(decoded x86asm.Inst, modRM byte) string {
	for i, argument := range decoded.Args {
		if memory, ok := argument.(x86asm.Mem); ok && modRM&0xc7 == 5 {
			memory.Base = x86asm.RIP
			decoded.Args[i] = memory
		}
	}
	text := x86Spellings.Replace(x86asm.GNUSyntax(decoded, 0, nil))
	return maskAsSource.ReplaceAllString(segmentOverride.ReplaceAllString(text, ""), "$1 $3,$2")
}

// scalarKey is an opcode, with the prefix that its encoding stands for.
type scalarKey struct{ prefix, opcode byte }

// scalarForms has BMI1 and BMI2 in the map 0F38. r and v are the registers in ModRM and VEX, and m is the other operand.
var scalarForms = map[scalarKey]string{
	{0, 0xf2}: "andn mvr", {0, 0xf5}: "bzhi vmr", {2, 0xf5}: "pext mvr", {3, 0xf5}: "pdep mvr", {3, 0xf6}: "mulx mvr",
	{0, 0xf7}: "bextr vmr", {1, 0xf7}: "shlx vmr", {2, 0xf7}: "sarx vmr", {3, 0xf7}: "shrx vmr",
}

// bitManipulation names the instructions of BMI1, BMI2 and ADX, which x86asm lacks, or returns "".
func bitManipulation(code []byte) string {
	var o x86Operands
	var form string
	switch {
	case len(code) >= 5 && code[0] == 0xc4:
		o = x86Operands{rex: ^code[1]>>5 | code[2]>>7<<3, vex: ^code[2] >> 3 & 15, code: code[4:]}
		switch key, opcodeMap := (scalarKey{code[2] & 3, code[3]}), code[1]&0x1f; {
		case opcodeMap == 2 && key == scalarKey{0, 0xf3}:
			form = map[byte]string{1: "blsr mv", 2: "blsmsk mv", 3: "blsi mv"}[code[4]>>3&7]
		case opcodeMap == 2:
			form = scalarForms[key]
		case opcodeMap == 3 && key == scalarKey{3, 0xf0}:
			form = "rorx imr"
		}
	case len(code) >= 5:
		rest := code[1:]
		if rest[0]&0xf0 == 0x40 {
			o.rex, rest = rest[0], rest[1:]
		}
		if len(rest) > 3 && string(rest[:3]) == "\x0f\x38\xf6" {
			o.code, form = rest[3:], map[byte]string{0x66: "adcx mr", 0xf3: "adox mr"}[code[0]]
		}
	}
	name, order, known := strings.Cut(form, " ")
	if !known {
		return ""
	}
	var operands []string
	for _, letter := range order {
		operands = append(operands, o.text(letter))
	}
	return name + " " + strings.Join(operands, ",")
}

// x86Operands is an instruction from its ModRM byte on, with the bits that its prefixes add.
type x86Operands struct {
	rex, vex byte
	code     []byte
}

func (o x86Operands) text(letter rune) string {
	wide, modRM := o.rex&8 != 0, o.code[0]
	switch {
	case letter == 'i':
		return fmt.Sprintf("$%#x", o.code[len(o.code)-1])
	case letter == 'v':
		return x86Register(o.vex, wide)
	case letter == 'r':
		return x86Register(modRM>>3&7|o.rex&4<<1, wide)
	case modRM >= 0xc0:
		return x86Register(modRM&7|o.rex&1<<3, wide)
	default:
		return o.memory()
	}
}

func (o x86Operands) memory() string {
	var padded [8]byte
	copy(padded[:], o.code)
	mod, base, rest := padded[0]>>6, padded[0]&7, padded[1:]
	index, noBase := "", "%rip"
	if base == 4 {
		sib := padded[1]
		base, rest, noBase = sib&7, padded[2:], ""
		if number := sib>>3&7 | o.rex&2<<2; number != 4 {
			index = fmt.Sprintf(",%s,%d", x86Register(number, true), 1<<(sib>>6))
		}
	}
	switch register := x86Register(base|o.rex&1<<3, true); {
	case mod == 0 && base == 5:
		return fmt.Sprintf("%#x(%s%s)", int32(binary.LittleEndian.Uint32(rest)), noBase, index)
	case mod == 0:
		return fmt.Sprintf("(%s%s)", register, index)
	case mod == 1:
		return fmt.Sprintf("%#x(%s%s)", int8(rest[0]), register, index)
	default:
		return fmt.Sprintf("%#x(%s%s)", int32(binary.LittleEndian.Uint32(rest)), register, index)
	}
}

func x86Register(number byte, wide bool) string {
	switch {
	case wide:
		return "%" + strings.ToLower((x86asm.RAX + x86asm.Reg(number)).String())
	case number < 8:
		return "%" + strings.ToLower((x86asm.EAX + x86asm.Reg(number)).String())
	default:
		return fmt.Sprintf("%%r%dd", number)
	}
}
