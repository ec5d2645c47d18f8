package v8

import (
	"fmt"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	builtinsStartGetter = "_ZN2v88internal7Isolate23CurrentEmbeddedBlobCodeEv"
	builtinsSizeGetter  = "_ZN2v88internal7Isolate27CurrentEmbeddedBlobCodeSizeEv"
	maxBuiltinsBytes    = 16 << 20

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

// findBuiltins finds those in the binary. Their variables are not exported, but the getters are.
func findBuiltins(process *runtimes.Process, arch *architecture) (*builtins, error) {
	variable := func(getter string) uint64 {
		const maxGetterBytes = 64
		symbol, found := process.Binary.Symbol(getter)
		code := make([]byte, min(symbol.Size, maxGetterBytes))
		if !found || !process.Memory.Read(symbol.Address, code) {
			return 0
		}
		return arch.variable(code, symbol.Address)
	}
	startVariable, sizeVariable := variable(builtinsStartGetter), variable(builtinsSizeGetter)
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
