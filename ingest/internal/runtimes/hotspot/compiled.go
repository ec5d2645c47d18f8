package hotspot

import (
	"strings"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// returnSite returns the site of a return address, or nil if no code lies there.
func (r *reader) returnSite(address uint64) *runtimes.Site {
	switch {
	case address == r.code.callStubReturn:
		return r.callStub
	case r.code.interpreter.holds(address):
		return r.anyInterpreted
	}
	return r.compiledAt(codePlace{address: address}).site
}

// leafSite returns the site of the sampled instruction, or nil.
func (r *reader) leafSite(t thread) *runtimes.Site {
	found := r.compiledAt(codePlace{address: t.register(r.cpu.pc), leaf: true})
	if found.site == nil || found.site.Rule != nil {
		return found.site
	}
	site := *found.site
	site.Rule = r.stubRule(t, found.blob)
	return &site
}

func (r *reader) compiledAt(place codePlace) compiledSite {
	if found, cached := r.cache.compiled[place]; cached && !found.blob.stale {
		r.audit.rely(&found.blob.evidence)
		return found
	}
	newSite, inside := r.newReturnSite, place.address-1
	if place.leaf {
		newSite, inside = r.newLeafSite, place.address
	}
	b := r.blobAt(inside)
	if b == nil {
		return compiledSite{}
	}
	found := compiledSite{b, newSite(b, place.address)}
	// Had the allowance run out on the way, the site would lack something.
	if left := r.memory.Left(); found.site == nil || left.Reads < 0 || left.Bytes < 0 {
		return compiledSite{}
	}
	r.cache.compiled[place] = found
	r.cache.bytes += siteBytes + lineBytes*len(found.site.Lines)
	return found
}

// newReturnSite also covers the address itself, since a signal's frame holds one that is not stepped back.
func (r *reader) newReturnSite(b *blob, address uint64) *runtimes.Site {
	site := &runtimes.Site{Start: address - 1, Limit: address + 1, Lines: r.linesOf(b, address, true)}
	switch {
	case site.Lines == nil:
		return nil
	case b.frameBytes != 0:
		site.Rule = r.cpu.sizedRule(b.frameBytes + r.cpu.pushedForCall(r.instructionsAt(b, address)))
	case r.cpu == &amd64 && x86PushedCookie(r.instructionsAt(b, address).before):
		site.Rule = r.cpu.linkedRule(r.cpu.fp, linkBytes+wordBytes)
		site.Rule.FramePointer = stored(r.cpu.fp, 0)
	default:
		site.Rule = r.cpu.framePointerRule()
	}
	return site
}

// newLeafSite gives no rule for a stub whose instructions do not show one.
func (r *reader) newLeafSite(b *blob, pc uint64) *runtimes.Site {
	code, n := r.instructionsAt(b, pc), b.nmethod
	rule, inBody := r.cpu.edgeRule(r.cpu, code, b.frameBytes), false
	switch {
	case n == nil:
		if b.name == "vtable chunks" && !r.cpu.pushesReturn {
			rule = r.cpu.framelessRule()
		}
	case b.frameBytes == 0 || pc <= n.verifiedEntry || pc >= n.stubs && n.stubs > n.verifiedEntry:
		rule = r.cpu.framelessRule()
	case rule != nil:
	case pc < b.frameComplete && pc-n.verifiedEntry <= uint64(len(code.before)) &&
		!r.cpu.growsStack(code.before[uint64(len(code.before))-(pc-n.verifiedEntry):]):
		rule = r.cpu.framelessRule()
	default:
		rule, inBody = r.cpu.sizedRule(b.frameBytes+r.cpu.pushedForCall(code)), pc >= b.frameComplete
	}
	lines := r.linesOf(b, pc+1, inBody)
	if lines == nil {
		return nil
	}
	return &runtimes.Site{Start: pc, Limit: pc + 1, Lines: lines, Rule: rule}
}

// linesOf names the instruction that ends at an address. Outside a method's body, nothing is inlined.
func (r *reader) linesOf(b *blob, end uint64, inBody bool) []runtimes.Line {
	if b.nmethod == nil {
		// An adapter's name goes on with its signature in some releases.
		name, _, _ := strings.Cut(b.name, "(0x")
		return []runtimes.Line{{Function: name}}
	}
	// A frame that waits to be deoptimized returns to a handler among the stubs.
	if inBody && end < b.nmethod.stubs {
		if lines := r.scopeLines(b, end); lines != nil {
			return lines
		}
	}
	if m := r.methodAt(b.nmethod.method); m != nil {
		return []runtimes.Line{m.line(0)}
	}
	return nil
}

// instructionsAt returns bytes that are valid until the next [reader.peek].
func (r *reader) instructionsAt(b *blob, address uint64) instructions {
	const before, after = 256, 32
	start := address - min(before, address-b.code.start)
	code, _ := r.peek(start, address-start+min(after, b.code.limit-address))
	return instructions{code[:address-start], code[address-start:]}
}

// stubRule finds the caller of a stub that was interrupted. Stubs are written by hand, and nothing describes their frames.
func (r *reader) stubRule(t thread, b *blob) *batch.FrameRule {
	cpu, sp, fp := r.cpu, t.sp(), t.register(r.cpu.fp)
	saved := cpu.codeAddress(t.word(fp + wordBytes))
	if !cpu.pushesReturn {
		link := cpu.codeAddress(t.register(cpu.returnRegister))
		if link != saved && !b.code.holds(link) && r.returnsInto(t, link, sp) {
			return cpu.framelessRule()
		}
		return cpu.framePointerRule()
	}
	// A stub that makes no frame pushes a few registers at most.
	const maxPushed = 8
	var arguments int32
	if strings.Contains(b.name, "slow_subtype_check") {
		arguments = 2 * wordBytes // Its caller pushes them, beyond its own frame.
	}
	for pushed := range int32(maxPushed) {
		slot := sp + uint64(pushed)*wordBytes
		if slot == fp+wordBytes && r.code.holds(saved) {
			return cpu.framePointerRule()
		}
		if pushed > 0 && t.copied(fp) && !r.mayBeInterpreted(t, fp) && r.returnsInto(t, saved, fp+linkBytes) {
			return cpu.framePointerRule()
		}
		if r.returnsInto(t, t.word(slot), slot+wordBytes+uint64(arguments)) {
			return &batch.FrameRule{
				StackPointer: at(cpu.sp, (pushed+1)*wordBytes+arguments), ReturnAddress: stored(cpu.sp, pushed*wordBytes),
			}
		}
	}
	if r.returnsInto(t, t.register(cpu.returnRegister), sp) {
		return r.unlinkedRule(t)
	}
	return cpu.framePointerRule()
}

// returnsInto reports whether an address can be where a caller with that stack pointer goes on.
func (r *reader) returnsInto(t thread, address, sp uint64) bool {
	switch {
	case !r.code.holds(address):
		return false
	case address == r.code.callStubReturn || r.code.interpreter.holds(address):
		return true
	}
	caller := r.compiledAt(codePlace{address: address}).blob
	if caller == nil || caller.nmethod == nil {
		return false
	}
	next := sp + uint64(caller.frameBytes) - wordBytes
	return !t.copied(next) || r.code.holds(r.cpu.codeAddress(t.word(next)))
}
