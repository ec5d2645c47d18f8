package v8

import (
	"fmt"
	"path"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
)

// functionKey tells a SharedFunctionInfo from any that later lies at its address.
type functionKey struct{ shared, data, scope, script tagged }

// function is a JavaScript function that has been compiled.
type function struct {
	key      functionKey
	bytecode tagged
	script   *script
	// name is empty for an anonymous function.
	name             string
	start, startLine uint32

	// positions is read when first needed, since optimized code has its own.
	positions positionTable
	sites     map[interpretedKey]*runtimes.Site
}

// interpretedKey is a position in a function, as run by one copy of the interpreter.
type interpretedKey struct {
	interpreter uint64
	position    position
}

// function returns what a SharedFunctionInfo describes, or nil, as for a builtin.
func (r *reader) function(shared tagged) *function {
	o := r.object(shared)
	if o.class == sharedWrapperClass {
		o = r.object(o.field(wrapperShared))
	}
	if o.class != sharedClass {
		return nil
	}
	key := functionKey{o.pointer, o.field(sharedFunctionData), o.field(r.sharedScope), o.field(r.sharedScript)}
	if f := r.functions[key]; f != nil || !key.data.isObject() {
		return f
	}
	f := &function{key: key, bytecode: r.bytecodeOf(key.data), sites: map[interpretedKey]*runtimes.Site{}}
	if !r.readScope(f) {
		return nil
	}
	if f.script = r.script(key.script); f.script == nil || r.err != nil {
		return nil
	}
	r.functions[key], r.sharedByBytecode[f.bytecode] = f, key.shared
	r.cachedBytes += 2*entryBytes + len(f.name)
	return f
}

// bytecodeOf returns the bytecode behind a function's data, or 0.
func (r *reader) bytecodeOf(data tagged) tagged {
	o := r.object(data)
	if o.class == codeClass { // Baseline code keeps it where optimized code keeps its deoptimization data.
		o = r.object(o.field(r.codeDeoptimization))
	}
	if o.class == interpreterDataClass {
		o = r.object(o.field(interpreterCode))
	}
	if o.class != bytecodeClass {
		return 0
	}
	return o.pointer
}

// The fields of a ScopeInfo. After the fixed ones come the names of its variables, a word about each, and the optional ones.
const (
	scopeVariables = 24
	// So many names, or more, are kept in one table instead.
	scopeNameTableFrom = 75

	scopeHasClassVariable = 1 << 10
	scopeHasName          = 3 << 12
	scopeHasInferredName  = 1 << 14
)

// readScope fills in a function's name and start, and reports whether it could.
func (r *reader) readScope(f *function) bool {
	scope := r.typed(f.key.scope, scopeClass)
	flags, variables := scope.uint32(r.scopeFlags), uint64(uint32(scope.field(scopeVariables).integer()))
	skipped := 2 * variables
	if variables >= scopeNameTableFrom {
		skipped = 1 + variables
	}
	if flags&scopeHasClassVariable != 0 {
		skipped++
	}
	var names []int
	count := 0
	if flags&scopeHasName != 0 {
		names, count = append(names, count), count+2 // The name, and its slot.
	}
	if flags&scopeHasInferredName != 0 {
		names, count = append(names, count), count+1
	}
	if scope.class != scopeClass {
		return false
	}
	words := r.words(scope.pointer.address()+r.scopeNames+skipped*wordBytes, count+1)
	if words == nil {
		return false
	}
	start := words[count]
	if r.scopeStart != 0 {
		start = scope.field(r.scopeStart)
	}
	if !start.isInteger() {
		return false
	}
	f.start = uint32(start.integer())
	for _, at := range names {
		if f.name != "" || words[at].isInteger() || r.object(words[at]).class == otherClass { // No name is 0, or undefined.
			continue
		}
		var ok bool
		if f.name, ok = r.text(words[at]); !ok {
			return false
		}
	}
	return true
}

// bytecodePositions returns the positions of a function's bytecode. V8 may not have collected them.
func (r *reader) bytecodePositions(f *function) positionTable {
	if f.positions == nil {
		bytecode := r.typed(f.bytecode, bytecodeClass)
		f.positions = decodePositions(r.byteArray(bytecode.field(r.bytecodeTable)))
		r.cachedBytes += cap(f.positions) * positionEntryBytes
	}
	return f.positions
}

// describe returns a position in a function. Unless that is final, a later sample may know more.
func (r *reader) describe(f *function, p position) (line runtimes.Line, final bool) {
	final = true
	if f.startLine == 0 {
		f.startLine, final = r.line(f.script, f.start)
	}
	line = runtimes.Line{Function: f.name, File: f.script.path, StartLine: f.startLine}
	if offset, known := p.offset(); known && final {
		line.Line, final = r.line(f.script, offset)
	}
	// Profiles merge by name, so each anonymous function needs its own.
	if f.name == "" {
		line.Function = fmt.Sprintf("(anonymous %s:%d)", path.Base(f.script.path), f.startLine)
	}
	return line, final
}

// interpretedSite returns the site of a function at a position, for a frame whose pc is anywhere in some code.
func (r *reader) interpretedSite(f *function, p position, within span) *runtimes.Site {
	key := interpretedKey{within.start, p}
	if site := f.sites[key]; site != nil && site.Limit == within.limit {
		return site
	}
	line, final := r.describe(f, p)
	site := within.site(r.arch.frameRule, line)
	if final {
		f.sites[key] = site
		r.cachedBytes += entryBytes
	}
	return site
}

// same reports whether two are one function. Its data changes as it is compiled, and with that its key.
func (f *function) same(other *function) bool {
	return other != nil && f.script.key.id == other.script.key.id && f.start == other.start && f.name == other.name
}

func (r *reader) functionOf(closure tagged) *function {
	o := r.typed(closure, functionClass)
	return r.function(o.field(r.functionShared))
}

// functionOfBytecode returns the function that has some bytecode, or nil.
// Young closures move often, and others take their place, so a frame's closure is only a hint.
func (r *reader) functionOfBytecode(bytecode, closure tagged) *function {
	if !bytecode.isObject() {
		return nil
	}
	if f := r.functionOf(closure); f != nil && f.bytecode == bytecode {
		return f
	}
	if f := r.function(r.sharedByBytecode[bytecode]); f != nil && f.bytecode == bytecode {
		return f
	}
	return nil
}
