package unwind

import (
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

// Linux gives 32-bit ARM programs a few helpers at fixed addresses, for atomic operations and the thread pointer.
// No file holds them. See Documentation/arch/arm/kernel_user_helpers.rst.
const (
	kuserCmpxchg64 = 0xffff0f60
	// The last address at which that helper has its frame in every kernel: its length depends on the barriers it needs.
	kuserCmpxchg64Body = 0xffff0f88
	// The memory barrier, cmpxchg and get_tls follow, and leave the stack alone.
	kuserLeaves = 0xffff0fa0
	kuserLimit  = 0xffff1000
)

// inCmpxchg64 holds after push {r4-r7}.
var inCmpxchg64 = func() *rule.Rule {
	r := leafRule(&machine.ARM, 16, rule.In(machine.ARM.LR))
	for i := range uint8(4) {
		r.Saved = append(r.Saved, rule.Saved{Register: 4 + i, Place: rule.At(rule.CFA, 4*int32(i)-16)})
	}
	return r.Finish()
}()

// kuserRule returns the rule at a pc in one of those helpers, or nil.
func kuserRule(pc uint64) *rule.Rule {
	switch {
	case pc == kuserCmpxchg64, pc >= kuserLeaves && pc < kuserLimit:
		return leafARM
	case pc > kuserCmpxchg64 && pc <= kuserCmpxchg64Body:
		return inCmpxchg64
	default:
		return nil
	}
}
