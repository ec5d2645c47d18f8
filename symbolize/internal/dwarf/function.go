package dwarf

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/fleetprof/fleetprof/symbolize/internal/index"
	"github.com/fleetprof/fleetprof/symbolize/internal/names"
)

// maxReferences bounds a chain of origins and specifications. Real ones have up to four links.
const maxReferences = 16

// function is what a subprogram's entry says, with the entries that it refers to.
type function struct {
	name, linkageName string
	external          bool
	// declared is the last entry of the chain, which stands inside the function's namespace or class.
	declared reference
	file     index.FileID
	line     uint32

	// symbol is the mangled name of an out-of-line copy, for a function that has no linkage name.
	symbol string
	id     index.FunctionID
	hasID  bool
}

// describe takes each attribute from the first entry of the chain that has it.
func (w *worker) describe(at reference) *function {
	f := &function{}
	var e entry
	for links := 0; at.unit != nil; links++ {
		if links == maxReferences {
			fail("the references from the entry at %#x go round in a circle", at.offset)
		}
		u := at.unit
		u.entryAt(at.offset, &e)
		f.declared = at
		if f.linkageName == "" {
			f.linkageName = u.text(&e, slotLinkageName)
		}
		if f.name == "" && (f.linkageName == "" || !names.IsMangled(f.linkageName)) {
			f.name = u.text(&e, slotName)
		}
		if f.file == 0 && e.has(slotDeclFile) {
			f.file = u.fileID(w.builder, e.number(slotDeclFile))
		}
		f.line = cmp.Or(f.line, uint32(e.number(slotDeclLine)))
		f.external = f.external || e.number(slotExternal) != 0
		switch at = (reference{}); {
		case e.has(slotAbstractOrigin):
			at = u.follow(e.values[slotAbstractOrigin])
		case e.has(slotSpecification):
			at = u.follow(e.values[slotSpecification])
		}
	}
	if f.line == 0 && f.declared.unit != nil && strings.HasPrefix(f.declared.name(), "operator()") {
		w.takePlaceOfClosure(f)
	}
	return f
}

func (r reference) name() string {
	var e entry
	r.unit.entryAt(r.offset, &e)
	return r.unit.text(&e, slotName)
}

// takePlaceOfClosure is for GCC's lambdas, whose place is told only by their type.
func (w *worker) takePlaceOfClosure(f *function) {
	if closure := f.declared.enclosing(); closure.unit != nil {
		var e entry
		closure.unit.entryAt(closure.offset, &e)
		if f.line = uint32(e.number(slotDeclLine)); e.has(slotDeclFile) {
			f.file = closure.unit.fileID(w.builder, e.number(slotDeclFile))
		}
	}
}

// origin is describe for an entry that many others refer to.
func (w *worker) origin(at reference) *function {
	f := w.origins[at]
	if f == nil {
		f = w.describe(at)
		w.origins[at] = f
	}
	return f
}

// isNamedBy reports whether a symbol is this function's own, and not that of another with the same code.
func (f *function) isNamedBy(symbol string) bool {
	if f.linkageName != "" {
		return f.linkageName == symbol
	}
	stem, _, _ := strings.Cut(strings.TrimPrefix(f.name, "~"), "<")
	if !names.IsMangled(symbol) {
		return f.name == symbol
	}
	return strings.HasPrefix(stem, "operator") || strings.Contains(symbol, strconv.Itoa(len(stem))+stem)
}

// idOf names a function by DWARF alone.
func (w *worker) idOf(f *function) index.FunctionID {
	if !f.hasID {
		system := cmp.Or(f.linkageName, f.name)
		name := cmp.Or(f.linkageName, f.symbol)
		if name == "" && f.name != "" {
			name = w.qualified(f, 0)
		}
		f.id, f.hasID = w.builder.Function(system, w.builder.Symbols.Preferred(name), f.file, f.line), true
	}
	return f.id
}
