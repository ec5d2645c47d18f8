package v8

import (
	"fmt"
	"slices"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	builtinsStartGetter   = "_ZN2v88internal7Isolate23CurrentEmbeddedBlobCodeEv"
	builtinsSizeGetter    = "_ZN2v88internal7Isolate27CurrentEmbeddedBlobCodeSizeEv"
	builtinsRangeFunction = "_ZN2v87Isolate20GetEmbeddedCodeRangeEPPKvPm"
	maxGetterBytes        = 32
	maxBuiltinsBytes      = 16 << 20

	// chunkBytes is the size and the alignment of the heap's pages.
	chunkBytes = 256 << 10
)

// span is a range of addresses.
type span struct{ start, limit uint64 }

func (s span) contains(address uint64) bool { return s.start <= address && address < s.limit }

// site returns a site over the span that is anchored by frame pointer.
func (s span) site(rule *batch.FrameRule, lines ...runtimes.Line) *runtimes.Site {
	return &runtimes.Site{Start: s.start, Limit: s.limit, Anchor: batch.Anchor_ANCHOR_FRAME_POINTER, Lines: lines, Rule: rule}
}

// builtins is the code that V8 generated when it was built, with the interpreter. It has no unwind tables.
// It lies in the binary, and each isolate may map it again beside its compiled code, so that calls are short.
type builtins struct {
	span
	// opening is the first bytes, by which a copy is known.
	opening [128]byte
	// everyFrame and entryFrame give only rules. The latter is nil where entry frames need none of their own.
	everyFrame, entryFrame *runtimes.Site
}

func newBuiltins(where span, opening [128]byte, arch *architecture) *builtins {
	b := &builtins{span: where, opening: opening, everyFrame: &runtimes.Site{Start: where.start, Limit: where.limit, Rule: arch.frameRule}}
	if arch.entryRule != nil {
		b.entryFrame = where.site(arch.entryRule)
	}
	return b
}

// findGetters returns the functions that give the builtins' start and size, or zeros.
func findGetters(process *runtimes.Process, arch *architecture) (start, size uint64) {
	if getter, found := process.Binary.Symbol(builtinsStartGetter); found {
		other, _ := process.Binary.Symbol(builtinsSizeGetter)
		return getter.Address, other.Address
	}
	// Node 24 exports only V8's API. That calls four getters, of which ours come first in the binary.
	const getters, maxCallerBytes = 4, 256
	caller, _ := process.Binary.Symbol(builtinsRangeFunction)
	code := make([]byte, min(caller.Size, maxCallerBytes))
	if len(code) == 0 || !process.Memory.Read(caller.Address, code) {
		return 0, 0
	}
	callees := arch.callees(code, caller.Address)
	slices.Sort(callees)
	for ; len(callees) >= getters; callees = callees[1:] {
		if callees[getters-1]-callees[0] < getters*maxGetterBytes {
			return callees[0], callees[1]
		}
	}
	return 0, 0
}

// findBuiltins finds those in the binary. Their variables are not exported, so we read the code of the getters.
func findBuiltins(process *runtimes.Process, arch *architecture) (*builtins, error) {
	variable := func(getter uint64) uint64 {
		var code [maxGetterBytes]byte
		if getter == 0 || !process.Memory.Read(getter, code[:]) {
			return 0
		}
		return arch.variable(code[:], getter)
	}
	startGetter, sizeGetter := findGetters(process, arch)
	startVariable, sizeVariable := variable(startGetter), variable(sizeGetter)
	if err := process.Memory.TakeErr(); err != nil {
		return nil, err
	}
	if startVariable == 0 || sizeVariable == 0 {
		return nil, fmt.Errorf("a V8 that hides its builtins is %w", runtimes.ErrUnsupported)
	}
	start, size := process.Memory.Word(startVariable), process.Memory.Uint(sizeVariable, 4)
	var opening [128]byte
	if start != 0 {
		process.Memory.Read(start, opening[:])
	}
	if err := process.Memory.TakeErr(); err != nil {
		return nil, err
	}
	if start == 0 || size == 0 {
		return nil, runtimes.ErrNotReady
	}
	return newBuiltins(span{start, start + min(size, maxBuiltinsBytes)}, opening, arch), nil
}

// builtinsAt returns the builtins that hold an address, or nil. A copy starts at the start of a chunk.
func (r *reader) builtinsAt(pc uint64) *builtins {
	if r.embedded.contains(pc) {
		return r.embedded
	}
	if r.binary.contains(pc) {
		return nil
	}
	size := r.embedded.limit - r.embedded.start
	for start := pc &^ (chunkBytes - 1); start != 0 && pc-start < size; start -= chunkBytes {
		found, probed := r.copies[start]
		if !probed {
			var opening [128]byte
			if r.read(start, opening[:]) && opening == r.embedded.opening {
				found = newBuiltins(span{start, start + size}, opening, r.arch)
			}
			if r.err != nil {
				return nil
			}
			r.copies[start] = found
			r.cachedBytes += 4 * wordBytes
		}
		if found != nil {
			return found
		}
	}
	return nil
}
