package asmtext

import (
	"fmt"
	"math"
	"math/bits"
	"strconv"
	"strings"
)

var (
	armRegisters = strings.Fields("r0 r1 r2 r3 r4 r5 r6 r7 r8 r9 sl fp ip sp lr pc")
	conditions   = [16]string{"eq", "ne", "cs", "cc", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le"}
)

// verbs spell the operands in a [table]. Some read further fields, by the names that all forms give them.
var verbs = map[string]func(e encoded, value uint32) string{
	"u":   func(_ encoded, n uint32) string { return decimal(n) },
	"hex": func(_ encoded, n uint32) string { return fmt.Sprintf("%#x", n) },
	"r":   func(_ encoded, n uint32) string { return armRegisters[n&15] },
	"c":   func(e encoded, _ uint32) string { return e.condition },
	// sc is for the narrow instructions that set the flags only outside an IT block.
	"sc":   func(e encoded, _ uint32) string { return pick(e.inBlock, e.condition, "s") },
	"cond": func(_ encoded, n uint32) string { return conditions[n] },
	"target": func(e encoded, _ uint32) string {
		e.targets[e.destination] = true
		return e.label.target(e.destination)
	},
	"list": registerList,
	// back is the mark of a narrow LDM that writes its base back, which it does unless it loads it.
	"back":   func(e encoded, n uint32) string { return pick(e.field("l")>>n&1 == 0, "!", "") },
	"imm":    expandImmediate,
	"shift":  shiftOperand,
	"by":     func(_ encoded, n uint32) string { return decimal((n+31)%32 + 1) },
	"width":  func(e encoded, last uint32) string { return decimal(last + 1 - e.field("i")) },
	"offset": offsetOperand,
	"it":     ifThen,

	"s": func(_ encoded, n uint32) string { return "s" + decimal(n&15<<1|n>>4) },
	"d": func(_ encoded, n uint32) string { return "d" + decimal(n) },
	"q": func(_ encoded, n uint32) string { return "q" + decimal(n/2) },
	"f": func(e encoded, n uint32) string { return floatRegister(e, n, 0) },
	"v": func(e encoded, n uint32) string { return pick(e.field("Q") == 1, "q"+decimal(n/2), "d"+decimal(n)) },
	"flist": func(e encoded, n uint32) string {
		count := e.field("i") >> e.field("z")
		return "{" + floatRegister(e, n, 0) + pick(count > 1, "-"+floatRegister(e, n, count-1), "") + "}"
	},
	"fraction": func(_ encoded, n uint32) string { return decimal(32 - n) },
	"last":     func(e encoded, n uint32) string { return "d" + decimal(n+e.field("l")) },
	"float":    floatImmediate,
	"vlist":    structureList,
	"vimm":     vectorImmediate,
	"address":  structureAddress,
	"scalar":   scalarOperand,
	// The highest bit of a vector shift's field tells the size of the elements, and the rest the distance.
	"size":   func(_ encoded, n uint32) string { return decimal(highestBit(n)) },
	"double": func(_ encoded, n uint32) string { return decimal(2 * highestBit(n)) },
	"left":   func(_ encoded, n uint32) string { return decimal(n - highestBit(n)) },
	"right":  func(_ encoded, n uint32) string { return decimal(2*highestBit(n) - n) },

	// These are arm64's. gp is a register of the width in the field x.
	"gp": func(e encoded, n uint32) string {
		return pick(e.field("x") == 1, "x", "w") + pick(n == 31, "zr", decimal(n))
	},
	"w": func(_ encoded, n uint32) string { return "w" + pick(n == 31, "zr", decimal(n)) },
	"lengths": func(_ encoded, n uint32) string {
		return pick(n == 0, "", fmt.Sprintf(", #%d, mul vl", int32(n<<28)>>28))
	},
	"base": func(_ encoded, n uint32) string { return pick(n == 31, "sp", "x"+decimal(n)) },
}

func decimal(n uint32) string { return strconv.FormatUint(uint64(n), 10) }

func highestBit(n uint32) uint32 { return 1 << bits.Len32(n) >> 1 }

func pick(condition bool, ifTrue, ifFalse string) string {
	if condition {
		return ifTrue
	}
	return ifFalse
}

// registerList takes lr from the field L, and pc from P, where a narrow form has them.
func registerList(e encoded, mask uint32) string {
	var names []string
	for mask |= e.field("L")<<14 | e.field("P")<<15; mask != 0; mask &= mask - 1 {
		names = append(names, armRegisters[bits.TrailingZeros32(mask)])
	}
	return "{" + strings.Join(names, ", ") + "}"
}

// expandImmediate is the manual's ThumbExpandImm.
func expandImmediate(_ encoded, n uint32) string {
	if n>>10 == 0 {
		return decimal(n & 0xff * [...]uint32{1, 0x00010001, 0x01000100, 0x01010101}[n>>8])
	}
	return decimal(bits.RotateLeft32(n&0x7f|0x80, -int(n>>7)))
}

func shiftOperand(e encoded, distance uint32) string {
	switch kind := e.field("y"); {
	case distance == 0 && kind == 0:
		return ""
	case distance == 0 && kind == 3:
		return ", rrx"
	default:
		return fmt.Sprintf(", %s #%d", [...]string{"lsl", "lsr", "asr", "ror"}[kind], (distance+31)%32+1)
	}
}

// offsetOperand is an address from the base n, with the fields P (before), U (up) and W (write back).
func offsetOperand(e encoded, distance uint32) string {
	base, offset := armRegisters[e.field("n")], "#"+pick(e.isClear("U"), "-", "")+decimal(distance)
	switch {
	case e.isClear("P"):
		return "[" + base + "], " + offset
	case e.field("W") == 1:
		return "[" + base + ", " + offset + "]!"
	default:
		return "[" + base + pick(offset == "#0", "", ", "+offset) + "]"
	}
}

func ifThen(e encoded, mask uint32) (letters string) {
	for ; mask&7 != 0; mask = mask << 1 & 15 {
		letters += pick(mask>>3 == e.field("c")&1, "t", "e")
	}
	return letters
}

// floatRegister is single or double by the field z. The top bit of n is the lowest of a single register's number.
func floatRegister(e encoded, n, further uint32) string {
	return pick(e.field("z") == 1, "d"+decimal(n+further), "s"+decimal(n&15<<1|n>>4+further))
}

// floatImmediate is the manual's VFPExpandImm.
func floatImmediate(_ encoded, n uint32) string {
	value := math.Ldexp(float64(16+n&15)/16, int(n>>4&7^4)-3)
	return pick(n>>7 == 1, "-", "") + strconv.FormatFloat(value, 'g', -1, 64)
}

// structureList gives the registers of VLDn and VSTn, by the field y.
func structureList(e encoded, first uint32) string {
	kind := e.field("y")
	count, step := uint32("4444333122200000"[kind]-'0'), uint32("1211121112100000"[kind]-'0')
	if step == 1 && count > 1 {
		return fmt.Sprintf("{d%d-d%d}", first, first+count-1)
	}
	var names []string
	for i := range count {
		names = append(names, "d"+decimal(first+i*step))
	}
	return "{" + strings.Join(names, ",") + "}"
}

func structureAddress(e encoded, alignment uint32) string {
	address := "[" + armRegisters[e.field("n")] + pick(alignment > 0, " :"+decimal(32<<alignment), "") + "]"
	switch index := e.field("m"); index {
	case 15:
		return address
	case 13:
		return address + "!"
	default:
		return address + ", " + armRegisters[index]
	}
}

// scalarOperand is one element of a register, whose size is in the field z.
func scalarOperand(e encoded, n uint32) string {
	numberBits := 2 + e.field("z")
	return fmt.Sprintf("d%d[%d]", n&(1<<numberBits-1), n>>numberBits)
}

// vectorImmediate is the manual's AdvSIMDExpandImm, for one element. The field y is cmode, and o is op.
func vectorImmediate(e encoded, n uint32) string {
	value := uint64(n)
	switch mode := e.field("y"); {
	case mode < 12:
		value <<= 8 * (mode >> 1 & 3)
	case mode < 14:
		value = (value+1)<<(8*(mode-11)) - 1
	case mode == 15:
		return floatImmediate(e, n)
	case e.field("o") == 1:
		value = 0
		for bit := range 8 {
			value |= uint64(n>>bit&1) * 0xff << (8 * bit)
		}
		return fmt.Sprintf("0x%016x", value)
	}
	return strconv.FormatUint(value, 10)
}
