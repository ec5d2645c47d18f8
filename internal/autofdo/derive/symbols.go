package derive

import (
	"path"
	"strings"

	"github.com/ianlancetaylor/demangle"

	"github.com/fleetprof/fleetprof/internal/autofdo/clones"
	"github.com/fleetprof/fleetprof/sinks/afdo"
)

// symbolSet finds a function of one build or profile in another. Its spelling may differ: folders move,
// some formats store no file, and C++ of internal linkage has a mangled name only where it was not inlined.
// The zero value is empty.
type symbolSet struct {
	byPlainName map[string][]afdo.Symbol
	found       map[afdo.Symbol][]afdo.Symbol
}

// add takes a symbol that is not yet in the set.
func (s *symbolSet) add(symbol afdo.Symbol) {
	if s.byPlainName == nil {
		s.byPlainName = map[string][]afdo.Symbol{}
	}
	name := plainName(symbol.Name)
	s.byPlainName[name], s.found = append(s.byPlainName[name], symbol), nil
}

// candidates returns the members that a symbol may stand for, of the surest kind that there is.
func (s *symbolSet) candidates(symbol afdo.Symbol) []afdo.Symbol {
	if found, known := s.found[symbol]; known {
		return found
	}
	name := clones.SourceName(symbol.Name)
	var same, sameName, respelled []afdo.Symbol
	for _, member := range s.byPlainName[plainName(name)] {
		switch memberName := clones.SourceName(member.Name); {
		case member == symbol:
			same = append(same, member)
		case member.File != "" && symbol.File != "" && path.Base(member.File) != path.Base(symbol.File):
		case memberName == name:
			sameName = append(sameName, member)
		case isMangled(memberName) != isMangled(name):
			respelled = append(respelled, member)
		}
	}
	if s.found == nil {
		s.found = map[afdo.Symbol][]afdo.Symbol{}
	}
	for _, found := range [][]afdo.Symbol{same, sameName, respelled} {
		if s.found[symbol] = found; len(found) > 0 {
			break
		}
	}
	return s.found[symbol]
}

// find returns the one member that a symbol stands for.
func (s *symbolSet) find(symbol afdo.Symbol) (afdo.Symbol, bool) {
	found := s.candidates(symbol)
	// Every lambda has this plain name, so it identifies none.
	if len(found) != 1 || isMangled(found[0].Name) != isMangled(symbol.Name) && plainName(symbol.Name) == "operator()" {
		return symbol, false
	}
	return found[0], true
}

// plainName returns a function's name without its scope, template arguments, parameters and suffixes.
func plainName(name string) string {
	name = clones.SourceName(name)
	if isMangled(name) {
		name = demangle.Filter(name, demangle.NoParams, demangle.NoTemplateParams)
		if scope := strings.LastIndex(name, "::"); scope >= 0 {
			name = name[scope+len("::"):]
		}
	}
	if end := strings.IndexAny(name, "<[@"); end > 0 && !strings.HasPrefix(name, "operator") {
		return name[:end]
	}
	return name
}
