package cfi

import "github.com/fleetprof/fleetprof/internal/machine"

// Expression operations, from DWARF 5, section 2.5.1.
const (
	exprDeref      = 0x06
	exprConst1u    = 0x08
	exprConst8s    = 0x0f
	exprConstu     = 0x10
	exprConsts     = 0x11
	exprDup        = 0x12
	exprDrop       = 0x13
	exprOver       = 0x14
	exprPick       = 0x15
	exprSwap       = 0x16
	exprRot        = 0x17
	exprAbs        = 0x19
	exprAnd        = 0x1a
	exprDiv        = 0x1b
	exprMinus      = 0x1c
	exprMod        = 0x1d
	exprMul        = 0x1e
	exprNeg        = 0x1f
	exprNot        = 0x20
	exprOr         = 0x21
	exprPlus       = 0x22
	exprPlusUconst = 0x23
	exprShl        = 0x24
	exprShr        = 0x25
	exprShra       = 0x26
	exprXor        = 0x27
	exprBra        = 0x28
	exprEq         = 0x29
	exprGe         = 0x2a
	exprGt         = 0x2b
	exprLe         = 0x2c
	exprLt         = 0x2d
	exprNe         = 0x2e
	exprSkip       = 0x2f
	exprLit0       = 0x30
	exprLit31      = 0x4f
	exprBreg0      = 0x70
	exprBreg31     = 0x8f
	exprBregx      = 0x92
	exprDerefSize  = 0x94
	exprNop        = 0x96
)

// Expressions can loop.
const maxExpressionSteps = 256

// Frame gives an expression the registers and the stack of one frame.
type Frame interface {
	Register(n uint8) (uint64, bool)
	Word(address uint64) (uint64, bool)
}

type evaluator struct {
	abi   *machine.Arch
	frame Frame
	in    reader[string]
	stack [32]uint64
	depth int
}

// Evaluate runs a DWARF expression whose stack starts with the CFA. It allocates nothing.
func Evaluate(abi *machine.Arch, code string, cfa uint64, frame Frame) (uint64, bool) {
	e := evaluator{abi: abi, frame: frame, in: reader[string]{data: code}}
	e.push(cfa)
	for steps := 0; e.in.more() && !e.in.damaged; steps++ {
		if steps == maxExpressionSteps {
			return 0, false
		}
		e.step(e.in.u8())
	}
	result := e.pop()
	return result, !e.in.damaged
}

func (e *evaluator) push(value uint64) {
	if e.depth == len(e.stack) {
		e.in.fail()
		return
	}
	if e.abi.WordBytes == 4 {
		value = uint64(uint32(value))
	}
	e.stack[e.depth] = value
	e.depth++
}

func (e *evaluator) pick(n int) uint64 {
	if n >= e.depth {
		e.in.fail()
		return 0
	}
	return e.stack[e.depth-1-n]
}

func (e *evaluator) pop() uint64 {
	value := e.pick(0)
	e.depth = max(e.depth-1, 0)
	return value
}

func (e *evaluator) need(value uint64, ok bool) uint64 {
	if !ok {
		e.in.fail()
	}
	return value
}

func (e *evaluator) signed(value uint64) int64 {
	shift := 64 - 8*e.abi.WordBytes
	return int64(value) << shift >> shift
}

func (e *evaluator) step(op byte) {
	in := &e.in
	switch {
	case op >= exprLit0 && op <= exprLit31:
		e.push(uint64(op - exprLit0))
	case op >= exprBreg0 && op <= exprBreg31:
		e.push(e.need(e.frame.Register(base(e.abi, uint64(op-exprBreg0)))) + uint64(in.sleb()))
	case op >= exprConst1u && op <= exprConst8s && op&1 == 0:
		e.push(in.unsigned(1 << ((op - exprConst1u) / 2)))
	case op >= exprConst1u && op <= exprConst8s:
		e.push(uint64(in.signed(1 << ((op - exprConst1u) / 2))))
	default:
		e.operate(op)
	}
}

func (e *evaluator) operate(op byte) {
	in := &e.in
	switch op {
	case exprNop:
	case exprBregx:
		e.push(e.need(e.frame.Register(base(e.abi, in.uleb()))) + uint64(in.sleb()))
	case exprConstu:
		e.push(in.uleb())
	case exprConsts:
		e.push(uint64(in.sleb()))
	case exprDeref:
		e.push(e.need(e.frame.Word(e.pop())))
	case exprDerefSize:
		e.push(e.need(e.frame.Word(e.pop())) & (1<<(8*uint(in.u8())) - 1))
	case exprDup:
		e.push(e.pick(0))
	case exprOver:
		e.push(e.pick(1))
	case exprPick:
		e.push(e.pick(int(in.u8())))
	case exprDrop:
		e.pop()
	case exprSwap:
		top, second := e.pop(), e.pop()
		e.push(top)
		e.push(second)
	case exprRot:
		top, second, third := e.pop(), e.pop(), e.pop()
		e.push(top)
		e.push(third)
		e.push(second)
	case exprAbs:
		value := e.signed(e.pop())
		e.push(uint64(max(value, -value)))
	case exprNeg:
		e.push(-e.pop())
	case exprNot:
		e.push(^e.pop())
	case exprPlusUconst:
		e.push(e.pop() + in.uleb())
	case exprSkip, exprBra:
		if distance := int(in.signed(2)); op == exprSkip || e.pop() != 0 {
			if in.at += distance; in.at < 0 || in.at > len(in.data) {
				in.fail()
			}
		}
	default:
		right, left := e.pop(), e.pop()
		e.push(e.need(e.binary(op, left, right)))
	}
}

func (e *evaluator) binary(op byte, left, right uint64) (uint64, bool) {
	a, b := e.signed(left), e.signed(right)
	switch op {
	case exprAnd:
		return left & right, true
	case exprOr:
		return left | right, true
	case exprXor:
		return left ^ right, true
	case exprPlus:
		return left + right, true
	case exprMinus:
		return left - right, true
	case exprMul:
		return left * right, true
	case exprShl:
		return left << right, true
	case exprShr:
		return left >> right, true
	case exprShra:
		return uint64(a >> right), true
	case exprDiv:
		if b != 0 {
			return uint64(a / b), true
		}
	case exprMod:
		if right != 0 {
			return left % right, true
		}
	case exprEq, exprGe, exprGt, exprLe, exprLt, exprNe:
		if [...]bool{a == b, a >= b, a > b, a <= b, a < b, a != b}[op-exprEq] {
			return 1, true
		}
		return 0, true
	}
	return 0, false
}
