package hotspot

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
)

// reader offers the frames of one virtual machine.
type reader struct {
	cpu    *processor
	layout *layout
	code   *codeCache
	memory *runtimes.Memory
	cache  cache
	audit  audit
	// anyInterpreted stands for an interpreted frame whose method is not known.
	anyInterpreted *runtimes.Site
	callStub       *runtimes.Site
	offered        map[*runtimes.Site]bool
	// nmethodNameAt is where libjvm has the name that compiled methods share.
	nmethodNameAt uint64
	// scratch receives what is looked at once and not kept.
	scratch []byte
}

func newReader(cpu *processor, l *layout, code *codeCache, memory *runtimes.Memory) *reader {
	return &reader{
		cpu: cpu, layout: l, code: code, memory: memory, cache: newCache(), offered: map[*runtimes.Site]bool{},
		anyInterpreted: &runtimes.Site{
			Start: code.interpreter.start, Limit: code.interpreter.limit,
			Lines: []runtimes.Line{{Function: "Interpreter"}}, Rule: cpu.interpretedRule(),
		},
		callStub: &runtimes.Site{
			Start: code.callStubReturn - 1, Limit: code.callStubReturn,
			Lines: []runtimes.Line{{Function: "call_stub"}}, Rule: cpu.framePointerRule(),
		},
	}
}

// Read makes its offers from the cache, and then checks that what it used still holds. If not, it starts again.
func (r *reader) Read(dst []runtimes.Frame, sample *runtimes.Sample) ([]runtimes.Frame, error) {
	if !sample.Registers.Has(r.cpu.sp) || !sample.Registers.Has(r.cpu.pc) {
		return dst, nil
	}
	if r.cache.bytes > maxCacheBytes {
		r.cache = newCache()
	}
	t := thread{sample, r.cpu}
	const attempts = 3
	for range attempts {
		r.audit.begin(sample.Age)
		frames, err := r.offer(dst, t)
		if err != nil {
			// Nothing more can be checked. What was read is kept, so the next sample gets further.
			return frames, err
		}
		anyStale, metaspaceStale := r.audit.run(r.memory)
		if err = r.takeErr(); !anyStale {
			return frames, err
		}
		if metaspaceStale {
			r.cache = newCache()
		}
		if err != nil {
			return dst, err
		}
	}
	return dst, nil
}

// peek reads some bytes, which are valid until the next call.
func (r *reader) peek(address, size uint64) ([]byte, bool) {
	r.scratch = slices.Grow(r.scratch[:0], int(size))[:size]
	return r.scratch, r.memory.Read(address, r.scratch)
}

// takeErr ignores unmapped addresses, which any leftover word on the stack may lead to.
func (r *reader) takeErr() error {
	if err := r.memory.TakeErr(); !errors.Is(err, runtimes.ErrUnmapped) {
		return err
	}
	return nil
}

// offer appends a site for each address in generated code that the thread holds, and for each interpreted frame.
func (r *reader) offer(dst []runtimes.Frame, t thread) ([]runtimes.Frame, error) {
	limit := len(dst) + runtimes.MaxFrames
	clear(r.offered)
	once := func(site *runtimes.Site) {
		if site != nil && !r.offered[site] && len(dst) < limit {
			r.offered[site] = true
			dst = append(dst, runtimes.Frame{Site: site})
		}
	}
	if pc := t.register(r.cpu.pc); r.code.interpreter.holds(pc) {
		if frame, entering := r.enteringFrame(t); entering {
			dst = append(dst, frame)
		}
		once(r.anyInterpreted)
	} else if r.code.holds(pc) {
		once(r.leafSite(t))
	}
	// A return address may be in a register: the link register, or the one that an adapter has moved it to.
	if address := r.cpu.codeAddress(t.register(r.cpu.returnRegister)); r.code.holds(address) {
		once(r.returnSite(address))
	}
	for slot, rest := t.sp(), t.Stack; len(rest) >= wordBytes && len(dst) < limit; slot, rest = slot+wordBytes, rest[wordBytes:] {
		address := r.cpu.codeAddress(binary.LittleEndian.Uint64(rest))
		if !r.code.holds(address) {
			continue
		}
		if fp := slot - wordBytes; r.mayBeInterpreted(t, fp) {
			if site := r.interpretedSite(t, fp); site != nil {
				dst = append(dst, runtimes.Frame{Site: site, Anchor: fp})
			}
		}
		once(r.returnSite(address))
		if err := r.takeErr(); err != nil {
			return dst, err
		}
	}
	return dst, r.takeErr()
}

// thread reads a sample's registers and its copy of the stack.
type thread struct {
	*runtimes.Sample
	cpu *processor
}

func (t thread) register(n int) uint64 {
	if !t.Registers.Has(n) {
		return 0
	}
	return t.Registers.Values[n]
}

func (t thread) sp() uint64 { return t.register(t.cpu.sp) }

func (t thread) copied(address uint64) bool {
	return address >= t.sp() && len(t.Stack) >= wordBytes && address-t.sp() <= uint64(len(t.Stack)-wordBytes)
}

// word returns 0 for an address outside the copy.
func (t thread) word(address uint64) uint64 {
	if !t.copied(address) {
		return 0
	}
	return binary.LittleEndian.Uint64(t.Stack[address-t.sp():])
}
