package v8

import (
	"slices"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
)

const (
	// The caches are emptied when they hold this much, and after so many samples, since what they know to be absent may appear.
	maxCachedBytes   = 4 << 20
	maxCachedSamples = 20_000
	// entryBytes is about what a function, a script, a code object or a line of a site costs.
	entryBytes = 200
)

// caches hold what outlasts a sample.
type caches struct {
	cachedBytes, cachedSamples int

	functions        map[functionKey]*function
	sharedByBytecode map[tagged]tagged
	scripts          map[scriptKey]*script
	outerSites       map[outerKey]*runtimes.Site
	codes            []*code              // Sorted, and disjoint.
	withoutCode      map[uint64]bool      // By the start of a page.
	dataChunks       map[uint64]bool      // By their start.
	copies           map[uint64]*builtins // By the start of a chunk, and nil if none starts there.
}

type reader struct {
	heap
	caches
	arch     *architecture
	embedded *builtins
	// binary is where V8 itself is loaded. No code is made there.
	binary span

	// These are for one sample.
	stack      stack
	extended   []byte
	records    []record
	frames     []runtimes.Frame
	inUse      []*builtins
	blocksLeft int
	// wanted is the objects to read ahead, and closures the functions among them.
	wanted, closures []tagged
}

func newReader(memory *runtimes.Memory, arch *architecture, layout *layout, embedded *builtins) *reader {
	r := &reader{heap: heap{layout: layout, memory: memory, headOf: map[tagged]int{}}, arch: arch, embedded: embedded}
	r.forget()
	return r
}

func (r *reader) forget() {
	r.types = map[tagged]uint16{}
	r.caches = caches{
		functions: map[functionKey]*function{}, sharedByBytecode: map[tagged]tagged{}, scripts: map[scriptKey]*script{},
		withoutCode: map[uint64]bool{}, dataChunks: map[uint64]bool{}, copies: map[uint64]*builtins{},
		outerSites: map[outerKey]*runtimes.Site{},
	}
}

// Bytes implements [runtimes.Sizer].
func (r *reader) Bytes() int {
	return r.cachedBytes + cap(r.extended) + (len(r.types)+len(r.records))*4*wordBytes + cap(r.heads)*2*headBytes
}

// Read implements [runtimes.Reader].
func (r *reader) Read(dst []runtimes.Frame, sample *runtimes.Sample) ([]runtimes.Frame, error) {
	registers := &sample.Registers
	if !registers.Has(int(r.arch.SP)) || !registers.Has(int(r.arch.FP)) || !registers.Has(int(r.arch.PC)) {
		return dst, nil
	}
	if r.cachedSamples++; r.cachedBytes > maxCachedBytes || r.cachedSamples > maxCachedSamples {
		r.forget()
	}
	r.beginSample()
	r.stack = stack{registers.Values[r.arch.SP], sample.Stack, r.arch.addressMask}
	r.records = r.stack.records(r.records[:0])
	r.frames, r.inUse, r.blocksLeft = r.frames[:0], r.inUse[:0], blocksPerSample

	leaf := record{registers.Values[r.arch.FP], registers.Values[r.arch.PC]}
	outer := r.outerRecords(leaf.fp, sample.Age)
	r.prefetchFrames(leaf, outer)
	r.offerLeaf(leaf, registers)
	for i, record := range r.records {
		r.offerCaller(record)
		if last := i+1 == len(r.records) || r.records[i+1].fp != record.fp; last && !r.offered(record.fp) {
			r.offerCallerOfNative(record.fp)
		}
	}
	for _, record := range outer {
		r.offerOuter(record)
	}
	// Native code need not keep the address that it returns to beside a frame pointer, so we may not have seen the binary's own in use.
	if len(r.frames) > 0 || len(r.inUse) > 0 {
		r.use(r.embedded)
	}
	frames := r.frames[:min(len(r.frames), runtimes.MaxFrames-len(r.inUse))]
	dst = append(dst, frames...)
	for _, b := range r.inUse {
		dst = append(dst, runtimes.Frame{Site: b.everyFrame})
	}
	r.stack = stack{}
	return dst, r.err
}

// prefetchFrames reads what shows cached frames to be still right, as a rule in one system call.
// Compiled code says whose it is, so the function of such a frame is left unread.
func (r *reader) prefetchFrames(leaf record, outer []record) {
	r.wanted, r.closures = r.wanted[:0], r.closures[:0]
	for _, frame := range r.records {
		r.want(frame, false)
	}
	for _, frame := range outer {
		r.want(frame, false)
	}
	r.want(leaf, true)
	r.prefetch(r.wanted)
	for i, closure := range r.closures {
		o := r.typed(closure, functionClass)
		r.closures[i] = o.field(r.functionShared)
	}
	r.prefetch(r.closures)
}

// want lists the objects that a frame will need.
func (r *reader) want(frame record, isLeaf bool) {
	c := r.cachedCode(frame.pc)
	if c != nil {
		r.wanted = append(r.wanted, c.stream)
	}
	closure := r.stack.closure(frame.fp)
	if closure == 0 || c != nil && c.owner != nil && !isLeaf {
		return
	}
	r.wanted, r.closures = append(r.wanted, closure), append(r.closures, closure)
	if c != nil && c.owner != nil {
		r.wanted = append(r.wanted, c.owner.key.shared)
	} else if shared := r.sharedByBytecode[r.stack.slot(frame.fp, frameBytecode)]; shared != 0 {
		r.wanted = append(r.wanted, shared)
	}
}

func (r *reader) offer(site *runtimes.Site, fp uint64) {
	if frame := (runtimes.Frame{Site: site, Anchor: fp}); fp >= r.stack.sp && !slices.Contains(r.frames[max(len(r.frames)-4, 0):], frame) {
		r.frames = append(r.frames, frame)
	}
}

// offered reports whether the latest offer is for a frame.
func (r *reader) offered(fp uint64) bool {
	return len(r.frames) > 0 && r.frames[len(r.frames)-1].Anchor == fp
}

// use notes that the stack may pass through some builtins.
func (r *reader) use(b *builtins) {
	const maxInUse = 8
	if !slices.Contains(r.inUse, b) && len(r.inUse) < maxInUse {
		r.inUse = append(r.inUse, b)
	}
}

// offerCaller offers a frame that has made a call.
func (r *reader) offerCaller(frame record) {
	if frame.pc == 0 {
		return
	}
	if b := r.builtinsAt(frame.pc); b != nil {
		r.offerInBuiltins(b, frame.fp, r.stack.slot(frame.fp, frameBytecodeOffset))
		return
	}
	closure := r.stack.closure(frame.fp)
	if closure == 0 {
		r.offerRegExp(frame)
		return
	}
	switch c := r.codeAt(frame.pc, closure); {
	case c == nil:
	case r.resolve(c, closure):
		r.offer(r.compiledSite(c, frame.pc), frame.fp)
	case c.tier == stub && r.offerInterpreted(c.span, frame.fp, r.stack.slot(frame.fp, frameBytecodeOffset)):
	default:
		r.offer(c.site(r.arch.frameRule), frame.fp)
	}
}

// offerRegExp offers a frame if it is that of a compiled regular expression. The pattern is source text, so it stays unnamed.
func (r *reader) offerRegExp(frame record) {
	if r.regExpMarker == 0 || r.stack.marker(frame.fp) != r.regExpMarker {
		return
	}
	c := r.knownCode(frame.pc, 0)
	if c == nil {
		c = r.searchCode(frame.pc)
	}
	if c == nil || c.tier != stub {
		return
	}
	if c.sites[0] == nil {
		// It has no rule, since on arm64 saved registers lie above its frame record.
		c.sites[0] = c.site(nil, runtimes.Line{Function: "(regular expression)"})
	}
	r.offer(c.sites[0], frame.fp)
}

// codeAt returns the code that holds an address, or nil. It searches only on behalf of a JavaScript frame.
func (r *reader) codeAt(pc uint64, closure tagged) *code {
	if c := r.knownCode(pc, closure); c != nil || closure == 0 {
		return c
	}
	return r.searchCode(pc)
}

// offerInBuiltins offers a frame whose pc is in the builtins, and reports whether it is an interpreted function's.
func (r *reader) offerInBuiltins(b *builtins, fp uint64, offset tagged) bool {
	r.use(b)
	if marker := r.stack.marker(fp); b.entryFrame != nil && (marker == entryMarker || marker == constructEntryMarker) {
		r.offer(b.entryFrame, fp)
	}
	return r.offerInterpreted(b.span, fp, offset)
}

// offerInterpreted offers a frame if it holds bytecode, and reports whether it does. The offset counts from the tagged pointer to that.
func (r *reader) offerInterpreted(within span, fp uint64, offset tagged) bool {
	closure := r.stack.closure(fp)
	if closure == 0 {
		return false
	}
	f := r.functionOfBytecode(r.stack.slot(fp, frameBytecode), closure)
	if f == nil {
		return false
	}
	var p position
	if offset != 0 && offset.isInteger() {
		p, _, _ = r.bytecodePositions(f).find(offset.integer() + 1 - int32(r.bytecodeData))
	}
	r.offer(r.interpretedSite(f, p, within), fp)
	return true
}

// offerCallerOfNative offers a frame that has no record. Optimized code calls some C functions directly,
// and those may keep no frame pointer. Any word below the frame that points into its code may be the return address.
func (r *reader) offerCallerOfNative(fp uint64) {
	const maxFrameBytes = 1024
	closure := r.stack.closure(fp)
	for at := fp - frameFunction; closure != 0 && at >= r.stack.sp && fp-at < maxFrameBytes; at -= wordBytes {
		if pc := r.stack.callAddress(r.stack.word(at)); pc != 0 && !r.binary.contains(pc) {
			r.offerIfOwn(record{fp, pc})
		}
	}
}

func (r *reader) offerIfOwn(frame record) {
	if c := r.ownCode(frame); c != nil {
		r.offer(r.compiledSite(c, frame.pc), frame.fp)
	}
}

// ownCode returns the resolved code at a pc, if it is that of the frame's function.
func (r *reader) ownCode(frame record) *code {
	closure := r.stack.closure(frame.fp)
	if c := r.knownCode(frame.pc, closure); c != nil && r.resolve(c, closure) && c.owner.same(r.functionOf(closure)) {
		return c
	}
	return nil
}
