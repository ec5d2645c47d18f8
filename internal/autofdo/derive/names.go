package derive

import (
	"regexp"
	"strings"

	"github.com/ianlancetaylor/demangle"

	"github.com/fleetprof/fleetprof/internal/autofdo/clones"
	"github.com/fleetprof/fleetprof/sinks/afdo"
	"github.com/fleetprof/fleetprof/symbolize"
)

// physicalSymbol names a function that was compiled on its own. DWARF's name is the surer one,
// since aliases share an address; but where C++ has internal linkage, only the symbol table has it mangled.
func (b *binary) physicalSymbol(entry uint64, outermost symbolize.Frame) afdo.Symbol {
	if name, _, _ := b.PhysicalName(symbolize.Address(entry)); isMangled(name) && !isMangled(outermost.SystemName) {
		outermost.SystemName = baseObjectName(clones.SourceName(name), completeOrUnified)
	}
	return b.symbol(outermost)
}

// symbol names the function of a frame as compilers look it up.
func (b *binary) symbol(frame symbolize.Frame) afdo.Symbol {
	name, known := b.names[frame.SystemName]
	if !known {
		name = baseObjectName(clones.SourceName(frame.SystemName), unified)
		b.names[frame.SystemName] = name
	}
	return afdo.Symbol{Name: name, File: frame.DeclFile}
}

func isMangled(name string) bool { return strings.HasPrefix(name, "_Z") }

// The variants of constructors and destructors in mangled names.
var (
	unified           = regexp.MustCompile(`(CI?|D)4`)
	completeOrUnified = regexp.MustCompile(`(CI?|D)[14]`)
)

// baseObjectName rewrites a constructor or destructor to its C2 or D2 variant, the only one that GCC matches.
// Letters such as "C4" may also occur inside an identifier or a parameter's type. They are the
// variant only where the mangled name, cut off after them, is a whole constructor or destructor.
func baseObjectName(name string, variants *regexp.Regexp) string {
	if !isMangled(name) {
		return name
	}
	for _, match := range variants.FindAllStringIndex(name, -1) {
		head, ending := name[:match[1]-1]+"2", "Ev"
		if strings.HasSuffix(head, "I2") { // An inherited constructor names its base class.
			ending = "1AEv"
		}
		if isStructor(head + ending) {
			return head + name[match[1]:]
		}
	}
	return name
}

// isStructor reports whether a name is itself a constructor or destructor, unlike a lambda inside one.
func isStructor(name string) bool {
	ast, _ := demangle.ToAST(name)
	for {
		switch node := ast.(type) {
		case *demangle.Constructor, *demangle.Destructor:
			return true
		case *demangle.Typed:
			ast = node.Name
		case *demangle.Qualified:
			ast = node.Name
		case *demangle.Template:
			ast = node.Name
		case *demangle.TaggedName:
			ast = node.Name
		default:
			return false
		}
	}
}
