package v8

import (
	"bytes"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// offerLeaf offers the sampled instruction. Its code may have no frame, and then the frame pointer is its caller's.
func (r *reader) offerLeaf(leaf record, registers *batch.Registers) {
	if b := r.builtinsAt(leaf.pc); b != nil {
		r.offerBuiltinLeaf(b, leaf, registers)
		return
	}
	closure := r.stack.closure(leaf.fp)
	c := r.codeAt(leaf.pc, closure)
	switch {
	case r.stack.marker(leaf.fp) != 0 && (c == nil || c.tier == stub):
		r.offerRegExp(leaf)
	case c == nil: // Native code, which has unwind tables.
		if closure != 0 && registers.Has(int(r.arch.LR)) {
			r.offerIfOwn(record{leaf.fp, r.stack.callAddress(registers.Values[r.arch.LR])})
		}
		r.offerCallerOfNative(leaf.fp)
	case c.tier == stub:
		r.offerCaller(leaf)
	default:
		r.offerCompiledLeaf(c, leaf, registers)
	}
}

// offerBuiltinLeaf keeps a frameless builtin that compiled code has called. A bytecode handler counts as the function that it runs.
func (r *reader) offerBuiltinLeaf(b *builtins, leaf record, registers *batch.Registers) {
	r.use(b)
	closure := r.stack.closure(leaf.fp)
	if closure != 0 {
		r.findCallerCode(registers, closure)
		if r.offerFrameless(leaf, registers, nil, func(caller record) bool { return r.ownCode(caller) != nil }) {
			return
		}
	}
	// The interpreter stores its offset in the frame only before a call.
	offset := r.stack.slot(leaf.fp, frameBytecodeOffset)
	if live := registers.Values[r.bytecodeOffsetRegister]; offset.isInteger() && live < maxArrayBytes &&
		tagged(registers.Values[r.bytecodeRegister]) == r.stack.slot(leaf.fp, frameBytecode) {
		offset = tagged(live << 32)
	}
	if !r.offerInBuiltins(b, leaf.fp, offset) {
		r.offerWithoutLine(leaf)
	}
}

// findCallerCode brings the code that a leaf most likely returns to into the cache.
func (r *reader) findCallerCode(registers *batch.Registers, closure tagged) {
	address := r.stack.word(r.stack.sp)
	if registers.Has(int(r.arch.LR)) {
		address = registers.Values[r.arch.LR]
	}
	if pc := r.stack.callAddress(address); pc != 0 && !tagged(address).isObject() && r.builtinsAt(pc) == nil {
		r.codeAt(pc, closure)
	}
}

func (r *reader) offerCompiledLeaf(c *code, leaf record, registers *batch.Registers) {
	closure := r.stack.closure(leaf.fp)
	site := c.site(r.arch.frameRule)
	if r.resolve(c, closure) {
		site = r.compiledSite(c, leaf.pc)
	}
	if r.hasFrame(c, leaf) {
		r.offer(site, leaf.fp)
		return
	}
	isCode := func(caller record) bool { return r.ownCode(caller) != nil || r.builtinsAt(caller.pc) != nil }
	if !r.offerFrameless(leaf, registers, site.Lines, isCode) {
		r.offerWithoutLine(leaf)
	}
}

// hasFrame reports whether the frame pointer is that of the running function.
func (r *reader) hasFrame(c *code, leaf record) bool {
	if leaf.fp-r.stack.sp < frameFunction { // It is linked, and still or again empty.
		return true
	}
	if inCopy := leaf.fp-r.stack.sp <= uint64(len(r.stack.data)); inCopy && r.stack.closure(leaf.fp) == 0 {
		return false
	}
	if c.tier == baseline { // Builtins build and leave its frame, so its own instructions do not tell.
		return r.stack.slot(leaf.fp, frameBytecode) == r.bytecodeOf(r.metadata(c.stream).pointer)
	}
	if f := r.functionOf(r.stack.closure(leaf.fp)); f != nil && c.owner != nil && !f.same(c.owner) {
		return false
	}
	return !r.inPrologueOrEpilogue(c, leaf.pc)
}

// inPrologueOrEpilogue tells by the instructions, since in a recursive call the caller's frame looks like the callee's.
func (r *reader) inPrologueOrEpilogue(c *code, pc uint64) bool {
	const maxPrologueBytes = 64
	start := max(pc-uint64(len(r.arch.epilogue))-r.arch.epilogueTail, c.start)
	around := make([]byte, min(pc+maxPrologueBytes, c.limit)-start)
	if !r.read(start, around) {
		return false
	}
	// The prologue's last instruction, of up to 4 bytes, has not run if the sequence starts at most one byte before the pc.
	before, ahead := around[:pc-start], around[max(pc-start, 1)-1:]
	return bytes.Contains(before, r.arch.epilogue) || pc-c.start < maxPrologueBytes && bytes.Contains(ahead, r.arch.prologue)
}

// offerFrameless offers a leaf that has no frame, and its caller, if it finds a return address that fits.
func (r *reader) offerFrameless(leaf record, registers *batch.Registers, lines []runtimes.Line, fits func(record) bool) bool {
	const maxPushedBytes = 16 * wordBytes
	try := func(address uint64, offset int32) bool {
		caller := record{leaf.fp, r.stack.callAddress(address)}
		if caller.pc == 0 || !fits(caller) {
			return false
		}
		r.offer(span{leaf.pc, leaf.pc + 1}.site(r.arch.framelessRule(offset), lines...), leaf.fp)
		r.offerCaller(caller)
		return true
	}
	if registers.Has(int(r.arch.LR)) {
		return try(registers.Values[r.arch.LR], 0)
	}
	for offset := uint64(0); offset < maxPushedBytes && r.stack.sp+offset < leaf.fp; offset += wordBytes {
		if try(r.stack.word(r.stack.sp+offset), int32(offset)) {
			return true
		}
	}
	return false
}

// offerWithoutLine lets the function of the frame stand for a frameless leaf whose return address is lost, so that the function is not.
func (r *reader) offerWithoutLine(leaf record) {
	here := span{leaf.pc, leaf.pc + 1}
	closure := r.stack.closure(leaf.fp)
	f := r.functionOfBytecode(r.stack.slot(leaf.fp, frameBytecode), closure)
	if described := r.closureCode(closure); f == nil && r.tierOf(&described) == optimized {
		f = r.functionOf(closure)
	}
	if f != nil {
		line, _ := r.describe(f, 0)
		r.offer(here.site(r.arch.frameRule, line), leaf.fp)
	}
}
