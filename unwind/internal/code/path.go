package code

import "github.com/fleetprof/fleetprof/unwind/internal/rule"

// path is one way through the code, with what it has done to registers and stack.
type path struct {
	// pc is the address of the next instruction.
	pc        uint64
	registers [32]value
	// newest is 1 + the index of the path's last store, or 0.
	newest int32
	// calls counts the calls that the path has assumed to return.
	calls int
	// spAtCall is the stack pointer at the last of them, and resumed the address after it.
	spAtCall value
	resumed  uint64

	// cases is the bound of a recent comparison, which holds for casesLeft more instructions.
	cases     uint32
	casesLeft uint8

	// poppedReturnAddress is set on x86-64 by a pop of the word that was on top at the start, as when V8 pushes arguments below it.
	poppedReturnAddress bool

	thumb bool
	// it is the state of a Thumb IT block.
	it uint8
	// assumed is 1 + an ARM condition that the path takes to hold, or 0.
	assumed uint8
}

// store is a write to the stack. Paths that fork share their older stores.
type store struct {
	address, content value
	older            int32
}

func (s *search) get(register uint32) value { return s.registers[register&31] }

func (s *search) set(register uint32, v value) {
	if v.kind == constant && s.ABI.WordBytes == 4 {
		v.n = int64(int32(v.n))
	}
	s.registers[register&31] = v
}

func (s *search) sp() value { return s.registers[s.ABI.SP] }

func (s *search) moveSP(by int64) { s.registers[s.ABI.SP] = s.sp().plus(by) }

// mayBeRestored reports whether a function may save a value in order to restore it.
func (s *search) mayBeRestored(v value) bool {
	return v.kind == initial && (v.base == s.ABI.SP || v.n == 0 && (v.base == s.ABI.LR || s.ABI.Preserved>>v.base&1 != 0))
}

// store notes the write of a word. To keep loads quick, it ignores locals that cannot matter.
func (s *search) store(address, content value) {
	if address.kind == initial && s.mayBeRestored(content) {
		s.save(address, content)
	}
}

// save notes the write of a word that may be part of a frame, whatever its content.
func (s *search) save(address, content value) {
	s.stores = append(s.stores, store{address, content, s.newest})
	s.newest = int32(len(s.stores))
}

// load reads a word.
func (s *search) load(address value) value {
	if address.kind == loaded {
		address.kind = nested
		return address
	}
	if address.kind != initial {
		return s.loadFixed(address, int8(s.ABI.WordBytes))
	}
	for i := s.newest; i != 0; i = s.stores[i-1].older {
		if *s.budget--; s.stores[i-1].address == address {
			return s.stores[i-1].content
		}
	}
	address.kind = loaded
	return address
}

// loadFixed reads a literal or a table's entry. A negative width extends the sign.
func (s *search) loadFixed(address value, width int8) value {
	switch address.kind {
	case indexed:
		return value{kind: entry, details: details{width: width}, n: address.n}
	case constant:
		if n, ok := s.integer(s.address(address.n), width); ok {
			return number(n)
		}
		return value{kind: imported, n: address.n}
	default:
		return value{}
	}
}

// compared notes a comparison with a constant, which may bound a jump table.
func (s *search) compared(limit uint32) {
	const instructionsToJump = 12
	s.cases, s.casesLeft = limit+1, instructionsToJump
}

// resolve finds what a table's place holds at the end of the path.
func (s *search) resolve(place rule.Place, cfa value) (v value) {
	switch {
	case place.Base == rule.CFA:
		v = cfa
	case int(place.Base) < len(s.registers):
		v = s.registers[place.Base]
	}
	if v = v.plus(int64(place.Offset)); place.Load {
		return s.load(v).plus(int64(place.After))
	}
	return v
}

// exitRule makes the rule of a path that returns to target with the stack pointer at cfa.
// caller gives the values of the preserved registers. It returns nil if too much is unknown.
func (s *search) exitRule(target, cfa value, caller func(register uint8) value) *rule.Rule {
	r := &rule.Rule{Source: rule.CodeAhead, Guessed: true, CFA: cfa.place(), Return: target.placeBeside(cfa)}
	if r.CFA.Base == rule.Lost || r.Return.Base == rule.Lost || r.Return.After != 0 || !r.Return.Load && r.Return.Offset != 0 {
		return nil
	}
	for register := range uint8(len(s.registers)) {
		if s.ABI.Preserved>>register&1 != 0 {
			r.Saved = append(r.Saved, rule.Saved{Register: register, Place: caller(register).placeBeside(cfa)})
		}
	}
	return r.Finish()
}

func (s *search) current(register uint8) value { return s.registers[register] }

// ruleFromEntry makes the rule that leads from the end of the path back to its start, a function's entry.
func (s *search) ruleFromEntry() *rule.Rule {
	abi := s.ABI
	r := &rule.Rule{Source: rule.CodeBehind, Guessed: true, CFA: rule.In(rule.Lost)}
	var pushed int64 // by the call
	if abi.LR == rule.Lost {
		pushed = int64(abi.WordBytes)
	}
	for _, register := range [...]uint8{abi.SP, s.framePointer(), abi.FP} {
		if v := s.registers[register]; v.kind == initial && v.base == abi.SP {
			r.CFA = rule.Place{Base: register, Offset: int32(pushed - v.n)}
			break
		}
	}
	// The stack pointer may have moved in a loop, which a path runs through at most once.
	if s.linksFrame() {
		r.CFA = rule.Place{Base: abi.FP, Offset: int32(pushed - s.registers[abi.FP].n)}
	}
	r.Return = rule.At(rule.CFA, int32(-pushed))
	if s.poppedReturnAddress {
		return s.ruleOfMovedReturnAddress()
	}
	if pushed == 0 {
		r.Return = s.whereIs(abi.LR, 0)
	}
	if r.CFA.Base == rule.Lost || r.Return.Base == rule.Lost {
		return nil
	}
	for register := range uint8(len(s.registers)) {
		if abi.Preserved>>register&1 != 0 {
			r.Saved = append(r.Saved, rule.Saved{Register: register, Place: s.whereIs(register, pushed)})
		}
	}
	return r.Finish()
}

func (s *search) framePointer() uint8 {
	if s.thumb {
		return 7
	}
	return s.ABI.FP
}

// whereIs finds the value that a register had at the start: in its first slot, or in a register.
func (s *search) whereIs(register uint8, pushed int64) rule.Place {
	want, found, sp := initialOf(register), rule.In(rule.Lost), s.sp()
	for i := s.newest; i != 0; i = s.stores[i-1].older {
		at := s.stores[i-1].address
		popped := sp.kind == initial && sp.base == at.base && at.n < sp.n
		if s.stores[i-1].content == want && at.kind == initial && at.base == s.ABI.SP && !popped {
			found = rule.At(rule.CFA, int32(at.n-pushed))
		}
	}
	if found.Base != rule.Lost {
		return found
	}
	for n := range uint8(len(s.registers)) {
		if s.registers[n] == want && (n == register || found.Base == rule.Lost) {
			found = rule.In(n)
		}
	}
	return found
}
