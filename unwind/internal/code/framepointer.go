package code

import (
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

// linksFrame reports whether a path from a function's entry has pointed the frame pointer at its saved value.
func (s *search) linksFrame() bool {
	fp := s.registers[s.ABI.FP]
	return s.ABI != &machine.ARM && fp.kind == initial && fp.base == s.ABI.SP && s.load(fp) == initialOf(s.ABI.FP)
}

// pushedReturnAddress is what the top of the stack holds at the entry of an x86-64 function.
var pushedReturnAddress = value{kind: loaded, base: x86SP}

func (s *search) registerOfReturnAddress() uint8 {
	for n, v := range s.registers {
		if v == pushedReturnAddress {
			return uint8(n)
		}
	}
	return rule.Lost
}

// ruleOfMovedReturnAddress finds the return address in a register, or on top of the stack.
// Any number of words may have been pushed, so only a caller with a frame record can be unwound further.
func (s *search) ruleOfMovedReturnAddress() *rule.Rule {
	r := &rule.Rule{Source: rule.CodeBehind, Guessed: true, InexactCFA: true, CFA: rule.In(x86SP), Return: rule.In(s.registerOfReturnAddress())}
	switch {
	case s.linksFrame():
		r.CFA, r.Return = rule.Place{Base: x86BP, Offset: 16}, rule.At(x86BP, 8)
		r.Saved = []rule.Saved{{Register: x86BP, Place: rule.At(x86BP, 0)}}
	case s.registers[x86BP] != initialOf(x86BP):
		return nil
	case r.Return.Base != rule.Lost:
	case s.load(s.sp()) == pushedReturnAddress:
		r.CFA.Offset, r.Return = 8, rule.At(x86SP, 0)
	default:
		return nil
	}
	return r.Finish()
}
