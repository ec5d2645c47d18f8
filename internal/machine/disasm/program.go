package disasm

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/internal/elfimage"
)

// Program disassembles the functions of one ELF binary.
type Program struct {
	image *elfimage.Image
	set   Set
	marks []mark // by address; only 32-bit ARM needs them
}

// mark says what lies from its address to the next mark: code of one set, or data.
type mark struct {
	address uint64
	set     Set
	data    bool
	mapping bool // it is a mapping symbol, and not merely the start of a function
}

// Range is the code from Start up to End.
type Range struct{ Start, End uint64 }

// Open prepares to disassemble a binary. Its symbols may be in any of the other files, such as its debug file.
func Open(binary *elfimage.Image, others ...*elfimage.Image) (*Program, error) {
	p := &Program{image: binary}
	switch binary.Machine {
	case elf.EM_X86_64:
		p.set = X86
	case elf.EM_386:
		p.set = X86Legacy
	case elf.EM_AARCH64:
		p.set = ARM64
	case elf.EM_ARM:
		p.set = Thumb
		return p, elfimage.Guard(func() error { return p.readMarks(append(others, binary)) })
	default:
		return nil, fmt.Errorf("cannot disassemble code for %s", binary.Machine)
	}
	return p, nil
}

// readMarks finds where ARM code, Thumb code and literal pools lie. The mapping symbols $a, $t and $d
// say so exactly. Without them, the lowest bit of a function's address still tells its set.
func (p *Program) readMarks(images []*elfimage.Image) error {
	for _, image := range images {
		symbols, err := image.Symbols()
		if err != nil && !errors.Is(err, elf.ErrNoSymbols) {
			return err
		}
		for _, symbol := range symbols {
			switch name, _, _ := strings.Cut(symbol.Name, "."); {
			case name == "$a", name == "$t", name == "$d":
				if isCode(image, symbol.Section) {
					p.marks = append(p.marks, mark{symbol.Value, setOf(name == "$t"), name == "$d", true})
				}
			case elf.ST_TYPE(symbol.Info) == elf.STT_FUNC && symbol.Value != 0:
				p.marks = append(p.marks, mark{address: symbol.Value &^ 1, set: setOf(symbol.Value&1 != 0)})
			}
		}
		if len(p.marks) > 0 {
			break
		}
	}
	if slices.ContainsFunc(p.marks, func(m mark) bool { return m.mapping }) {
		p.marks = slices.DeleteFunc(p.marks, func(m mark) bool { return !m.mapping })
	}
	slices.SortStableFunc(p.marks, func(a, b mark) int { return cmp.Compare(a.address, b.address) })
	return nil
}

func isCode(image *elfimage.Image, section elf.SectionIndex) bool {
	return int(section) < len(image.Sections) && image.Sections[section].Flags&elf.SHF_EXECINSTR != 0
}

func setOf(thumb bool) Set {
	if thumb {
		return Thumb
	}
	return ARM
}

// Function disassembles the function that is entered at entry and lies in ranges.
func (p *Program) Function(entry uint64, ranges []Range) (f *Function, err error) {
	ranges = slices.SortedFunc(slices.Values(ranges), func(a, b Range) int { return cmp.Compare(a.Start, b.Start) })
	var spans []Span
	var done uint64
	for _, r := range ranges {
		for start := max(r.Start, done); start < r.End; start = done {
			here, end := p.markAt(start)
			done = min(end, r.End)
			if code := p.memory(start); !here.data {
				spans = append(spans, Span{here.set, start, code[:min(uint64(len(code)), done-start)]})
			}
		}
	}
	err = elfimage.Guard(func() error {
		f = Decode(spans, entry, p.memory)
		return nil
	})
	return f, err
}

// markAt returns what lies at an address, and where that ends.
func (p *Program) markAt(address uint64) (here mark, end uint64) {
	next, _ := slices.BinarySearchFunc(p.marks, address+1, func(m mark, after uint64) int { return cmp.Compare(m.address, after) })
	here, end = mark{set: p.set}, ^uint64(0)
	if next > 0 {
		here = p.marks[next-1]
	}
	if next < len(p.marks) {
		end = p.marks[next].address
	}
	return here, end
}

func (p *Program) memory(address uint64) []byte { return p.image.Loaded(elfimage.Address(address)) }
