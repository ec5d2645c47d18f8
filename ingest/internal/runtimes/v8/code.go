package v8

import (
	"encoding/binary"
	"slices"
	"sort"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
)

const (
	codeAlignment = 32
	maxCodeBytes  = 64 << 20
	codeKindMask  = 15

	// An inlining is the position of the call, and the index of the callee among the literals.
	inliningBytes    = 16
	maxInliningDepth = 64
)

type tier uint8

const (
	stub tier = iota // Regular expressions, WebAssembly, and copies of the interpreter's entry.
	baseline
	optimized
)

// code is machine code that V8 made at run time.
type code struct {
	span
	stream tagged
	// identity is the stream's first words, which change if other code takes its place.
	identity [3]tagged
	tier     tier

	// owner and positions are read when first needed.
	owner     *function
	positions positionTable
	sites     map[int32]*runtimes.Site // By the offset of their start.
}

func identityOf(stream *object) [3]tagged {
	return [3]tagged{stream.field(0), stream.field(wordBytes), stream.field(2 * wordBytes)}
}

// metadata returns the Code object that describes a stream.
func (r *reader) metadata(stream tagged) object {
	if r.streamCode == 0 {
		return r.typed(stream, codeClass)
	}
	o := r.typed(stream, streamClass)
	described := r.typed(o.field(r.streamCode), codeClass)
	if uint64(described.field(r.codeStart)) != stream.address()+r.streamHeader {
		return object{}
	}
	return described
}

// cachedCode returns the code that held an address when it was last seen, or nil.
func (r *reader) cachedCode(pc uint64) *code {
	at := sort.Search(len(r.codes), func(i int) bool { return r.codes[i].limit > pc })
	if at < len(r.codes) && r.codes[at].contains(pc) {
		return r.codes[at]
	}
	return nil
}

// knownCode returns the code that holds an address, if that is cached or is the current code of a closure.
func (r *reader) knownCode(pc uint64, closure tagged) *code {
	if c := r.cachedCode(pc); c != nil {
		if stream := r.object(c.stream); identityOf(&stream) == c.identity {
			return c
		}
	}
	described := r.closureCode(closure)
	stream := described.pointer
	if r.streamCode != 0 {
		stream = tagged(uint64(described.field(r.codeStart)) - r.streamHeader + 1)
	}
	if pc-stream.address() >= r.streamHeader+uint64(described.uint32(r.codeSize)) {
		return nil
	}
	return r.loadCode(stream, pc)
}

func (r *reader) closureCode(closure tagged) object {
	if r.functionCode == 0 {
		return object{}
	}
	o := r.typed(closure, functionClass)
	return r.typed(o.field(r.functionCode), codeClass)
}

func (r *reader) tierOf(described *object) tier {
	switch kind := uint64(described.uint32(r.codeFlags) & codeKindMask); {
	case kind == r.baselineKind:
		return baseline
	case kind > r.baselineKind:
		return optimized
	}
	return stub
}

// searchCode looks back from an address for the header of its code. No closure refers to
// code that was entered by on-stack replacement, or that has since been replaced.
func (r *reader) searchCode(pc uint64) *code {
	page, chunk := pc&^(pageBytes-1), pc&^(chunkBytes-1)
	if r.withoutCode[page] || r.dataChunks[chunk] || r.binary.contains(pc) {
		return nil
	}
	// A header starts with two pointers, which instructions hardly ever look like. Where many such are no header, the chunk holds data.
	const maxFalseHeaders = 4
	falseHeaders := 0
	data := make([]byte, pageBytes)
	isPointer := func(at uint64) bool { return tagged(binary.LittleEndian.Uint64(data[at:])).isObject() }
	for start := page; start >= chunk && falseHeaders < maxFalseHeaders && start != 0 && r.read(start, data); start -= pageBytes {
		for next := uint64(pageBytes); next > 0 && falseHeaders < maxFalseHeaders; next -= codeAlignment {
			at := next - codeAlignment + -r.streamHeader%codeAlignment
			if start+at > pc || !isPointer(at) || !isPointer(at+wordBytes) {
				continue
			}
			if stream := tagged(start + at + 1); r.metadata(stream).class == codeClass {
				return r.loadCode(stream, pc)
			}
			falseHeaders++
		}
	}
	if r.err == nil {
		r.withoutCode[page], r.dataChunks[chunk] = true, falseHeaders == maxFalseHeaders
		r.cachedBytes += 8 * wordBytes
	}
	return nil
}

// loadCode caches a stream in place of all that it overlaps, if it holds an address.
func (r *reader) loadCode(stream tagged, pc uint64) *code {
	described, o := r.metadata(stream), r.object(stream)
	start, size := stream.address()+r.streamHeader, uint64(described.uint32(r.codeSize))
	c := &code{span: span{start, start + size}, stream: stream, identity: identityOf(&o), tier: r.tierOf(&described), sites: map[int32]*runtimes.Site{}}
	if size > maxCodeBytes || !c.contains(pc) {
		return nil
	}
	first := sort.Search(len(r.codes), func(i int) bool { return r.codes[i].limit > c.start })
	next := sort.Search(len(r.codes), func(i int) bool { return r.codes[i].start >= c.limit })
	r.codes = slices.Replace(r.codes, first, next, c)
	r.cachedBytes += entryBytes
	return c
}

// resolve reads whose code it is and its positions, and reports whether it could.
// Baseline code names only its bytecode, so a frame's closure may have to give the function.
func (r *reader) resolve(c *code, closure tagged) bool {
	if c.owner != nil || c.tier == stub {
		return c.owner != nil
	}
	described := r.metadata(c.stream)
	var owner *function
	if c.tier == baseline {
		owner = r.functionOfBytecode(r.bytecodeOf(described.pointer), closure)
	} else {
		owner = r.function(r.element(r.typed(described.field(r.codeDeoptimization), arrayClass), r.deoptimizationShared))
	}
	if owner == nil {
		return false
	}
	table := r.byteArray(described.field(r.codePositions))
	if c.tier == baseline {
		bytecode := r.content(r.typed(owner.bytecode, bytecodeClass), r.bytecodeData)
		c.positions = baselinePositions(r.bytecodePositions(owner), bytecode, r.bytecodeSizes, table)
	} else {
		c.positions = decodePositions(table)
	}
	r.cachedBytes += cap(c.positions) * positionEntryBytes
	if r.err == nil {
		c.owner = owner
	}
	return c.owner != nil
}

// compiledSite returns the site at an address of resolved code.
func (r *reader) compiledSite(c *code, pc uint64) *runtimes.Site {
	p, start, limit := c.positions.find(int32(pc - c.start))
	if site := c.sites[start]; site != nil {
		return site
	}
	lines, p, complete := r.inlinedLines(c, p)
	line, final := r.describe(c.owner, p)
	site := span{c.start + uint64(start), min(c.start+uint64(limit), c.limit)}.site(r.arch.frameRule, append(lines, line)...)
	if complete && final {
		c.sites[start] = site
		r.cachedBytes += entryBytes * len(site.Lines)
	} else {
		// The collector may have moved the owner's script.
		c.owner = nil
	}
	return site
}

// inlinedLines returns the calls inlined at a position, innermost first, and the position of the outermost in the code's owner.
func (r *reader) inlinedLines(c *code, p position) (lines []runtimes.Line, outer position, final bool) {
	if p.inlining() < 0 {
		return nil, p, true
	}
	described := r.metadata(c.stream)
	data := r.typed(described.field(r.codeDeoptimization), arrayClass)
	inlinings := r.byteArray(r.element(data, r.deoptimizationInlinings))
	literals := r.object(r.element(data, r.deoptimizationLiterals))
	for final = true; p.inlining() >= 0; {
		at := p.inlining() * inliningBytes
		if at+inliningBytes > len(inlinings) || len(lines) == maxInliningDepth {
			return nil, 0, false
		}
		callee := c.owner // An index of -1 means a recursive call.
		if index := int32(binary.LittleEndian.Uint32(inlinings[at+wordBytes:])); index >= 0 {
			callee = r.function(r.element(literals, index).strong())
		}
		if callee == nil {
			return nil, 0, false
		}
		line, known := r.describe(callee, p)
		lines, final = append(lines, line), final && known
		p = position(binary.LittleEndian.Uint64(inlinings[at:]))
	}
	return lines, p, final
}
