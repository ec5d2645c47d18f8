// Package rule owns the one form to which every kind of unwind data is reduced:
// how to find the caller's registers from those at one instruction.
//
// A rule refers to no file, so it may outlive the binary that it came from.
package rule

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/fleetprof/fleetprof/internal/machine"
)

// Kind says what a rule can do.
type Kind uint8

// The kinds of rule.
const (
	// Step leads to a caller.
	Step Kind = iota
	// Root marks the outermost frame of a thread.
	Root
)

// Registers is how many registers a rule can name, by DWARF number.
const Registers = 34

// Bases of a [Place] other than a register.
const (
	// CFA is the canonical frame address: the caller's stack pointer.
	CFA = 0xfd
	// Expression is the result of the place's DWARF expression.
	Expression = 0xfe
	// Lost is a value that cannot be recovered.
	Lost = machine.NoRegister
)

// Place says where a value is:
//
//	Base + Offset             without Load
//	[Base + Offset] + After   with Load
type Place struct {
	Base   uint8
	Load   bool
	Offset int32
	After  int32
	Code   string
}

// In is the place of a value that register n holds.
func In(n uint8) Place { return Place{Base: n} }

// At is the place of the stack word at base + offset.
func At(base uint8, offset int32) Place { return Place{Base: base, Offset: offset, Load: true} }

// Saved says where the caller's value of a register is.
type Saved struct {
	Register uint8
	Place
}

// Rule leads from a frame to its caller. Registers that it does not list keep their values.
type Rule struct {
	Kind   Kind
	Source Source
	// Signal marks a signal trampoline: Return gives an exact pc, on any stack.
	Signal bool
	// Guessed rules are believed only if a call precedes the address they give.
	Guessed bool
	// InexactCFA means that CFA is only a lower bound of the caller's stack pointer.
	InexactCFA bool
	// RegisterSet marks a frame that ends in copies of the caller's sp, lr and pc, which a thrown exception
	// advances from frame to frame. The rule holds only while they are as the caller left them.
	RegisterSet bool

	// [Rule.Finish] sets these. Plain says that all of Saved are words at offsets
	// from the CFA, and Context that they are at offsets from the register that a
	// signal frame's CFA is loaded through.
	Plain, Context bool
	// FastPath marks a plain rule whose return address is such a word too, and whose CFA is a register plus an offset.
	FastPath bool
	// Saves has a bit for each of Saved, and Loses for those that are lost, which Plain allows too.
	Saves, Loses uint64

	CFA    Place
	Return Place
	Saved  []Saved
}

// Finish brings a rule to its normal form, in which equal rules look equal, and returns it.
func (r *Rule) Finish() *Rule {
	r.Return = r.fromCFA(r.Return)
	r.Saved = slices.DeleteFunc(r.Saved, func(s Saved) bool { return s.Place == In(s.Register) })
	r.Plain, r.Context = true, r.Signal && r.CFA.Load
	for i := range r.Saved {
		place := r.fromCFA(r.Saved[i].Place)
		r.Saved[i].Place = place
		r.Saves |= 1 << r.Saved[i].Register
		if place.Base == Lost {
			r.Loses |= 1 << r.Saved[i].Register
		} else {
			r.Plain = r.Plain && place == At(CFA, place.Offset)
		}
		r.Context = r.Context && place == At(r.CFA.Base, place.Offset)
	}
	slices.SortFunc(r.Saved, func(a, b Saved) int { return int(a.Register) - int(b.Register) })
	r.FastPath = r.Plain && !r.Signal && !r.InexactCFA && !r.RegisterSet && r.CFA.Base < Registers && !r.CFA.Load && r.Return == At(CFA, r.Return.Offset)
	return r
}

func (r *Rule) fromCFA(p Place) Place {
	if p.Load && !r.CFA.Load && p.Base == r.CFA.Base && p.Base < Registers {
		p.Base, p.Offset = CFA, p.Offset-r.CFA.Offset
	}
	return p
}

// Find returns the place of the caller's register n, in a finished rule.
func (r *Rule) Find(n uint8) Place {
	if r.Saves>>n&1 == 0 {
		return In(n)
	}
	return r.Saved[bits.OnesCount64(r.Saves&(1<<n-1))].Place
}

// AppendKey appends bytes that are equal only for equal rules.
func (r *Rule) AppendKey(key []byte) []byte {
	if r != nil {
		key = append(key, byte(r.Kind), byte(r.Source), bit(r.Signal), bit(r.Guessed), bit(r.InexactCFA), bit(r.RegisterSet), byte(len(r.Saved)))
		key = r.Return.appendKey(r.CFA.appendKey(key))
		for _, saved := range r.Saved {
			key = saved.appendKey(append(key, saved.Register))
		}
	}
	return key
}

func (p Place) appendKey(key []byte) []byte {
	key = append(key, p.Base, bit(p.Load))
	for _, n := range [...]int64{int64(p.Offset), int64(p.After), int64(len(p.Code))} {
		key = binary.AppendVarint(key, n)
	}
	return append(key, p.Code...)
}

func bit(b bool) byte {
	if b {
		return 1
	}
	return 0
}
