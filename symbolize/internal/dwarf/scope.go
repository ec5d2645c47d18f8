package dwarf

import (
	"cmp"
	"sort"
	"strings"

	"github.com/fleetprof/fleetprof/symbolize/internal/names"
)

// maxScopes bounds the qualifiers of one name.
const maxScopes = 32

// scope is a namespace, a class, or a function that has one inside it.
type scope struct {
	start, end int
	parent     int // In the unit's scopes, or -1.
	isFunction bool
}

// readScopes finds which entries enclose which. Entries do not tell their parents, so it takes a pass of its own.
func (u *unit) readScopes() {
	u.scopes = []scope{}
	var open []int // The innermost scope at each depth.
	current := -1
	for r := u.entries(u.rootEnd); r.left() > 0; {
		start := r.at
		a := u.table.next(&r)
		if a == nil {
			if len(open) == 0 {
				break
			}
			outer := open[len(open)-1]
			if open = open[:len(open)-1]; outer != current {
				u.scopes[current].end = r.at
			}
			current = outer
			continue
		}
		if u.skipEntry(&r, a); !a.hasChildren {
			continue
		}
		open = append(open, current)
		switch a.tag {
		case tagNamespace, tagClassType, tagStructureType, tagUnionType, tagSubprogram:
			// Most scopes are declarations with only parameters inside. The next scope takes their place.
			if last := len(u.scopes) - 1; last > current && u.scopes[last].isFunction {
				u.scopes = u.scopes[:last]
			}
			u.scopes = append(u.scopes, scope{start, u.end, current, a.tag == tagSubprogram})
			current = len(u.scopes) - 1
		}
	}
	u.cache.items += 2 * len(u.scopes)
}

// enclosing returns the scope around an entry, or the zero reference.
func (r reference) enclosing() reference {
	u := r.unit
	if u.scopes == nil {
		u.readScopes()
	}
	i := sort.Search(len(u.scopes), func(i int) bool { return u.scopes[i].start >= r.offset }) - 1
	for steps := 0; i >= 0 && steps < maxScopes; steps++ {
		if r.offset < u.scopes[i].end {
			return reference{u, u.scopes[i].start}
		}
		i = u.scopes[i].parent
	}
	return reference{}
}

func hasScopes(language uint64) bool {
	switch language {
	case languageCPlusPlus, languageCPlusPlus03, languageCPlusPlus11, languageCPlusPlus14, languageCPlusPlus17, languageCPlusPlus20, languageRust:
		return true
	default:
		return false
	}
}

// qualified spells a function with no linkage name as a demangler would. GCC gives none to
// those with internal linkage, and "run" alone would merge the methods of all private classes.
func (w *worker) qualified(f *function, depth int) string {
	name := f.name
	if !hasScopes(cmp.Or(f.declared.unit.root.number(slotLanguage), w.language)) {
		return name
	}
	var e entry
	for at := f.declared.enclosing(); at.unit != nil && depth < maxScopes; at = at.enclosing() {
		depth++
		at.unit.entryAt(at.offset, &e)
		own := at.unit.text(&e, slotName)
		switch {
		case e.tag == tagSubprogram:
			outer := w.origin(at)
			if mangled := cmp.Or(outer.linkageName, outer.symbol); mangled != "" {
				return names.Demangle(mangled) + "::" + name
			}
			return w.qualified(outer, depth) + "::" + name
		case e.tag == tagNamespace && f.external && name == f.name: // extern "C"
			return name
		case e.tag == tagNamespace:
			own = cmp.Or(own, "(anonymous namespace)")
		case own == "" && e.has(slotSpecification): // A nested class that is defined outside its parent.
			if declared := at.unit.follow(e.values[slotSpecification]); declared.unit != nil {
				at, own = declared, declared.name()
			}
		case own == "" && strings.HasPrefix(name, "operator()"):
			own = "{lambda}"
		}
		name = cmp.Or(own, "{unnamed type}") + "::" + name
	}
	return name
}
