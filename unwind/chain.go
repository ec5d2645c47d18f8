package unwind

import (
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

// kernelChainLimit is the default of the sysctl kernel.perf_event_max_stack.
const kernelChainLimit = 127

// KernelChain appends the frames of a kernel call chain to dst: a pc, then return addresses.
func (w *Walker) KernelChain(dst []Frame, space *Space, chain []uint64) []Frame {
	for i, address := range chain {
		if i > 0 {
			address--
		}
		dst = append(dst, Frame{address, space.find(address)})
	}
	return dst
}

// UserChain appends the frames of a chain that the kernel made from frame
// pointers: a pc, then return addresses. The chain is cut at the first entry
// that cannot be a return address, and is [Complete] only if it ends in the
// outermost frame of a thread, or in the C library's call of main or of a thread's function.
//
// state may be nil. On arm64, its lr restores the caller of a function that has no frame yet.
func (w *Walker) UserChain(dst []Frame, space *Space, chain []uint64, state *batch.State) ([]Frame, Stop) {
	if len(chain) == 0 {
		return dst, NoRule
	}
	var here, next locatedFrame
	w.locate(&here, space, chain[0], true, -1)
	w.offers.rewind()
	dst = w.offers.placeByAddress(dst, here.Frame)
	if w.missedCaller(space, &here, &next, chain, state) {
		here, dst = next, w.offers.placeByAddress(dst, next.Frame)
	}
	i := 1
	for ; i < len(chain) && !here.isRoot(); i++ {
		w.locate(&next, space, chain[i], false, here.Mapping)
		if next.Mapping < 0 || next.noCall {
			break // The last function used its frame pointer for something else.
		}
		// Below a signal frame, arm64 gives the interrupted lr, which a frame record may repeat.
		repeated := space.Arch == batch.Arch_ARCH_ARM64 && here.isSignal() && i+1 < len(chain) && sameAddress(chain[i], chain[i+1])
		if here = next; !repeated {
			dst = w.offers.placeByAddress(dst, here.Frame)
		}
	}
	switch {
	case here.isRoot() || here.runsThread:
		return dst, Complete
	case i >= kernelChainLimit:
		return dst, TooDeep
	case here.Mapping >= 0 && i < len(chain):
		return dst, NoRule
	default:
		return dst, stopWithoutRule(space, here.Mapping)
	}
}

func (f *locatedFrame) isRoot() bool   { return f.rule != nil && f.rule.Kind == rule.Root }
func (f *locatedFrame) isSignal() bool { return f.rule != nil && f.rule.Signal }

// sameAddress compares arm64 addresses in the bits that never hold a signature.
func sameAddress(a, b uint64) bool { return (a^b)<<(64-36) == 0 }

// missedCaller reports whether lr holds a caller that the chain lacks, and locates it.
func (w *Walker) missedCaller(space *Space, leaf, caller *locatedFrame, chain []uint64, state *batch.State) bool {
	if space.Arch != batch.Arch_ARCH_ARM64 || state == nil || !state.Has(int(machine.ARM64.LR)) {
		return false
	}
	w.locate(caller, space, state.Values[machine.ARM64.LR], false, leaf.Mapping)
	if caller.Mapping < 0 || caller.noCall {
		return false
	}
	if leaf.rule != nil {
		return leaf.returnOnlyInLR
	}
	// With no code to read: a stale lr points into the function itself, so one in another file is its caller.
	return caller.Mapping != leaf.Mapping && (len(chain) < 2 || !sameAddress(chain[1], caller.pc))
}
