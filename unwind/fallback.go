package unwind

import (
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind/internal/code"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

// Rules for code that we cannot see. All are guesses, so a call must precede what they give.
var (
	threadStart = &rule.Rule{Kind: rule.Root, Source: rule.ThreadStart}

	framePointerX86   = frameRecord(&machine.AMD64, machine.AMD64.FP)
	framePointerARM64 = frameRecord(&machine.ARM64, machine.ARM64.FP)
	framePointerARM   = frameRecord(&machine.ARM, machine.ARM.FP)
	// justPushedX86 holds between push %rbp and mov %rsp, %rbp.
	justPushedX86 = frameRecord(&machine.AMD64, machine.AMD64.SP)

	leafX86   = leafRule(&machine.AMD64, 8, rule.At(rule.CFA, -8))
	leafARM64 = leafRule(&machine.ARM64, 0, rule.In(machine.ARM64.LR))
	leafARM   = leafRule(&machine.ARM, 0, rule.In(machine.ARM.LR))
)

// frameRecord makes the rule for a saved frame pointer and return address, side by side at base.
func frameRecord(abi *machine.Arch, base uint8) *rule.Rule {
	r := &rule.Rule{
		Source: rule.FramePointer, Guessed: true,
		// Only on x86-64 must the record be at the top of its frame.
		InexactCFA: abi != &machine.AMD64,
		CFA:        rule.Place{Base: base, Offset: 2 * abi.WordBytes},
		Return:     rule.At(base, abi.WordBytes),
		Saved:      []rule.Saved{{Register: abi.FP, Place: rule.At(base, 0)}},
	}
	return r.Finish()
}

func leafRule(abi *machine.Arch, frameBytes int32, returnAddress rule.Place) *rule.Rule {
	r := &rule.Rule{Source: rule.LinkRegister, Guessed: true, CFA: rule.Place{Base: abi.SP, Offset: frameBytes}, Return: returnAddress}
	return r.Finish()
}

// framePointerRule returns nil for an architecture whose frame records we do not know.
func framePointerRule(abi *machine.Arch) *rule.Rule {
	switch abi {
	case &machine.AMD64:
		return framePointerX86
	case &machine.ARM64:
		return framePointerARM64
	case &machine.ARM:
		return framePointerARM
	default:
		return nil
	}
}

// hasCode reports whether we have the instructions of a mapping.
func (s *Space) hasCode(m *Mapping) bool {
	return m.Table != nil && m.Table.codeArch == s.Arch && s.Arch != batch.Arch_ARCH_UNKNOWN
}

// stopWithoutRule names what is missing when there is no rule in a mapping.
func stopWithoutRule(space *Space, index int32) Stop {
	switch {
	case index < 0:
		return BadFrame
	case space.Mappings[index].Origin == batch.Origin_ORIGIN_ANONYMOUS, space.hasCode(&space.Mappings[index]), unwindable(space.Arch) == nil:
		return NoRule
	default:
		return BinaryMissing
	}
}

// withoutFile gives the site of a return address in a mapping whose file we lack.
// The vDSO calls nothing outside itself, so a return to it from outside is to its signal trampoline.
func withoutFile(arch batch.Arch, m *Mapping, fromOutside bool) site {
	if m.Origin == batch.Origin_ORIGIN_VDSO && arch == batch.Arch_ARCH_ARM64 && fromOutside {
		return site{rule: code.SignalFrameARM64, trampoline: true}
	}
	return site{}
}

// guess returns a rule for a frame that has none, or nil. JIT compilers keep a
// frame pointer, and the vDSO's code is simple. In other code that we cannot
// see, a frame pointer may be some earlier function's, and would skip frames.
func (w *Walker) guess(space *Space, here *locatedFrame) *rule.Rule {
	if here.Mapping < 0 {
		return nil
	}
	switch m := &space.Mappings[here.Mapping]; {
	case m.Origin == batch.Origin_ORIGIN_ANONYMOUS:
		return framePointerRule(w.cursor.abi)
	case m.Origin != batch.Origin_ORIGIN_VDSO || space.hasCode(m):
		return nil
	case here.exact:
		return w.cursor.guessInVDSO(m)
	case space.Arch == batch.Arch_ARCH_ARM:
		return nil
	default:
		return framePointerRule(w.cursor.abi)
	}
}

// guessInVDSO tells from the registers whether the function at the pc has made its frame.
func (c *cursor) guessInVDSO(vdso *Mapping) *rule.Rule {
	// The vDSO's frames are smaller than this, and a signal frame on arm64 is larger.
	const smallFrame, signalFrame = 256, 4096
	sp := c.values[c.abi.SP]
	fp, haveFP := c.Register(c.abi.FP)
	near := haveFP && fp-sp < smallFrame
	if c.abi == &machine.AMD64 {
		switch top, ok := c.Word(sp); {
		case ok && haveFP && top == fp:
			return justPushedX86
		case near:
			return framePointerX86
		default:
			return leafX86
		}
	}
	lr, haveLR := c.Register(c.abi.LR)
	inside := haveLR && lr >= vdso.Start && lr < vdso.Limit
	if c.abi == &machine.ARM {
		return c.guessInARMVDSO(lr, haveLR && !inside)
	}
	if c.abi != &machine.ARM64 {
		return nil
	}
	if inside && c.values[c.abi.PC]-lr <= 8 && (!haveFP || fp-sp > signalFrame) {
		return code.SignalFrameARM64
	}
	if saved, ok := c.Word(fp + 8); inside || near && ok && sameAddress(saved, lr) {
		return framePointerARM64
	}
	return leafARM64
}

// pushedLR[n] is the rule of an ARM function that has pushed lr, and has n words below it.
var pushedLR = func() (rules [32]*rule.Rule) {
	for n := range rules {
		rules[n] = leafRule(&machine.ARM, int32(4*n+4), rule.At(rule.CFA, -4))
		for register := uint8(4); register <= 11; register++ {
			rules[n].Saved = append(rules[n].Saved, rule.Saved{Register: register, Place: rule.In(rule.Lost)})
		}
		rules[n].Finish()
	}
	return rules
}()

// guessInARMVDSO has no frame pointer to go by. If lr is still the return
// address, a copy of it on the stack marks the top of the frame.
func (c *cursor) guessInARMVDSO(lr uint64, lrIsCaller bool) *rule.Rule {
	if !lrIsCaller {
		return nil
	}
	for n, r := range pushedLR {
		if word, ok := c.Word(c.values[c.abi.SP] + 4*uint64(n)); ok && word == lr {
			return r
		}
	}
	return leafARM
}
