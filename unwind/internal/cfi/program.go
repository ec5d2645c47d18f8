package cfi

import (
	"fmt"
	"slices"
	"sync"

	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

// Call frame instructions, from DWARF 5, section 6.4.2, and the vendors' extensions.
const (
	opAdvance = 0x40 // These three hold an operand in their low six bits.
	opOffset  = 0x80
	opRestore = 0xc0

	opNop              = 0x00
	opSetLocation      = 0x01
	opAdvance1         = 0x02
	opAdvance2         = 0x03
	opAdvance4         = 0x04
	opOffsetExtended   = 0x05
	opRestoreExtended  = 0x06
	opUndefined        = 0x07
	opSameValue        = 0x08
	opRegister         = 0x09
	opRememberState    = 0x0a
	opRestoreState     = 0x0b
	opDefCFA           = 0x0c
	opDefCFARegister   = 0x0d
	opDefCFAOffset     = 0x0e
	opDefCFAExpression = 0x0f
	opExpression       = 0x10
	opOffsetSigned     = 0x11
	opDefCFASigned     = 0x12
	opDefCFAOffsetSign = 0x13
	opValOffset        = 0x14
	opValOffsetSigned  = 0x15
	opValExpression    = 0x16
	opNegateRAWithPC   = 0x2c
	opNegateRA         = 0x2d
	opArgsSize         = 0x2e
	opNegativeOffset   = 0x2f
)

const (
	// Compilers nest remembered states one deep.
	maxRemembered = 64
	// The longest that compilers emit, for scalable vectors, is under 32 bytes.
	maxExpressionBytes = 256
)

type row struct {
	cfa       rule.Place
	registers [rule.Registers]rule.Place
}

// interpreter runs call frame instructions up to one address.
type interpreter struct {
	section  *Section
	function function
	in       byteReader
	location uint64

	row
	initial    row
	remembered []row
	// Rules for registers that we do not follow land here.
	ignored rule.Place
	saved   []rule.Saved
}

// interpreters are reused, since their rows take kilobytes.
var interpreters = sync.Pool{New: func() any { return new(interpreter) }}

// unchanged is the row before any instruction: no CFA, and every register in itself.
var unchanged = func() (r row) {
	r.cfa.Base = rule.Lost
	for n := range r.registers {
		r.registers[n] = rule.In(uint8(n))
	}
	return r
}()

func (s *Section) run(f *function, address uint64) (*rule.Rule, error) {
	m := interpreters.Get().(*interpreter)
	defer interpreters.Put(m)
	m.section, m.function, m.location, m.row, m.remembered = s, *f, f.start, unchanged, m.remembered[:0]
	for _, program := range [...]byteReader{f.program, f.body} {
		m.initial = m.row
		for m.in = program; m.in.more() && m.location <= address; {
			at := m.in.at
			if m.step(); m.in.damaged {
				return nil, s.damaged(uint64(at), fmt.Sprintf("bad call frame instruction %#02x", m.in.data[at]))
			}
		}
	}
	return m.rule(), nil
}

func (m *interpreter) rule() *rule.Rule {
	abi, column := m.section.abi, m.function.returnColumn
	r := &rule.Rule{Source: m.section.source, Signal: m.function.signal, CFA: m.cfa, Return: *m.register(column)}
	if column >= rule.Registers || r.Return == rule.In(abi.PC) {
		return nil
	}
	if r.Return.Base == rule.Lost {
		return &rule.Rule{Kind: rule.Root, Source: r.Source}
	}
	if r.CFA.Base == rule.Lost {
		return nil
	}
	m.saved = m.saved[:0]
	for n := range abi.PC {
		place := &m.registers[n]
		if uint64(n) == column || *place == rule.In(n) {
			continue
		}
		// Go states that the caller's stack pointer is the CFA, which goes without saying.
		if restatesCFA := n == abi.SP && (*place == rule.In(rule.CFA) || *place == r.CFA); !restatesCFA {
			m.saved = append(m.saved, rule.Saved{Register: n, Place: *place})
		}
	}
	r.Saved = slices.Clone(m.saved)
	if r.Finish(); r.Saves>>abi.SP&1 != 0 {
		r.Plain, r.Context, r.FastPath = false, false, false // The caller's stack pointer is not the CFA.
	}
	return r
}

func (m *interpreter) register(n uint64) *rule.Place {
	if n >= uint64(m.section.abi.PC)+1 {
		return &m.ignored
	}
	return &m.registers[n]
}

// base turns a DWARF register number into the base of a place.
func base(abi *machine.Arch, n uint64) uint8 {
	const dwarfVG = 46
	switch {
	case n <= uint64(abi.PC):
		return uint8(n)
	case n == dwarfVG && abi == &machine.ARM64:
		return batch.RegisterVG
	default:
		return rule.Lost
	}
}

func (m *interpreter) narrow(n int64) int32 {
	if n != int64(int32(n)) {
		m.in.fail()
	}
	return int32(n)
}

func (m *interpreter) factored(n int64) int32 { return m.narrow(n * m.function.dataAlign) }

func (m *interpreter) restore(n uint64) {
	if n < rule.Registers {
		m.registers[n] = m.initial.registers[n]
	}
}

func (m *interpreter) step() {
	in := &m.in
	op := in.u8()
	switch operand := uint64(op & 0x3f); op &^ 0x3f {
	case opAdvance:
		m.location += operand * m.function.codeAlign
		return
	case opOffset:
		*m.register(operand) = rule.At(rule.CFA, m.factored(int64(in.uleb())))
		return
	case opRestore:
		m.restore(operand)
		return
	}
	switch op {
	case opNop, opNegateRA, opNegateRAWithPC: // Signatures are stripped from every return address.
	case opArgsSize:
		in.uleb()
	case opSetLocation:
		m.location = m.section.pointer(in, m.function.encoding, m.section.address)
	case opAdvance1, opAdvance2, opAdvance4:
		m.location += in.unsigned(1<<(op-opAdvance1)) * m.function.codeAlign
	case opRestoreExtended:
		m.restore(in.uleb())
	case opRememberState:
		if m.remembered = append(m.remembered, m.row); len(m.remembered) > maxRemembered {
			in.fail()
		}
	case opRestoreState:
		if last := len(m.remembered) - 1; last >= 0 {
			m.row, m.remembered = m.remembered[last], m.remembered[:last]
		} else {
			in.fail()
		}
	case opDefCFA, opDefCFASigned, opDefCFARegister, opDefCFAOffset, opDefCFAOffsetSign, opDefCFAExpression:
		m.defineCFA(op)
	default:
		n := in.uleb()
		*m.register(n) = m.place(op, n)
	}
}

func (m *interpreter) defineCFA(op byte) {
	in, abi := &m.in, m.section.abi
	switch op {
	case opDefCFA:
		m.cfa = rule.Place{Base: base(abi, in.uleb()), Offset: m.narrow(int64(in.uleb()))}
	case opDefCFASigned:
		m.cfa = rule.Place{Base: base(abi, in.uleb()), Offset: m.factored(in.sleb())}
	case opDefCFARegister:
		m.cfa = rule.Place{Base: base(abi, in.uleb()), Offset: m.cfa.Offset}
	case opDefCFAOffset:
		m.cfa.Offset = m.narrow(int64(in.uleb()))
	case opDefCFAOffsetSign:
		m.cfa.Offset = m.factored(in.sleb())
	case opDefCFAExpression:
		m.cfa = m.expression(false)
	}
}

// place reads the rest of an instruction that says where register n is.
func (m *interpreter) place(op byte, n uint64) rule.Place {
	in := &m.in
	switch op {
	case opOffsetExtended:
		return rule.At(rule.CFA, m.factored(int64(in.uleb())))
	case opOffsetSigned:
		return rule.At(rule.CFA, m.factored(in.sleb()))
	case opNegativeOffset:
		return rule.At(rule.CFA, m.factored(-int64(in.uleb())))
	case opValOffset:
		return rule.Place{Base: rule.CFA, Offset: m.factored(int64(in.uleb()))}
	case opValOffsetSigned:
		return rule.Place{Base: rule.CFA, Offset: m.factored(in.sleb())}
	case opSameValue:
		return rule.In(uint8(n))
	case opRegister:
		return rule.In(base(m.section.abi, in.uleb()))
	case opExpression, opValExpression:
		return m.expression(op == opExpression)
	case opUndefined:
	default:
		in.fail()
	}
	return rule.In(rule.Lost)
}

// expression reads an expression, which gives a value or, with load, the address of one.
// Those of signal frames and realigned stacks are reduced to plain places.
func (m *interpreter) expression(load bool) rule.Place {
	code := m.in.take(m.in.uleb())
	if len(code) > maxExpressionBytes {
		m.in.fail()
		return rule.In(rule.Lost)
	}
	in := byteReader{data: code}
	if op := in.u8(); op >= exprBreg0 && op <= exprBreg31 {
		offset := in.sleb()
		place := rule.Place{Base: base(m.section.abi, uint64(op-exprBreg0)), Offset: int32(offset), Load: load}
		if !load && in.more() && code[in.at] == exprDeref {
			place.Load = true
			in.u8()
		}
		if !in.more() && !in.damaged && offset == int64(place.Offset) {
			return place
		}
	}
	return rule.Place{Base: rule.Expression, Load: load, Code: string(code)}
}
