// Package asmtext owns machine code as text, in the syntax of GNU objdump: x86, arm64, ARM and Thumb.
//
// An instruction's size never depends on knowing its name. One that is not known is shown as its bytes, and the next is still right.
package asmtext

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/machine/disasm"
)

// Instruction is one instruction, or up to a word of data.
type Instruction struct {
	Address uint64
	Size    int
	Text    string
}

// Labeller names an address of code, or returns "".
type Labeller func(address uint64) string

func (label Labeller) target(address uint64) string {
	if name := label(address); name != "" {
		return fmt.Sprintf("%x <%s>", address, name)
	}
	return fmt.Sprintf("%x", address)
}

// List returns the instructions in some ranges of a program, by address.
func List(program *disasm.Program, ranges []disasm.Range, label Labeller) ([]Instruction, error) {
	l := newLister(label)
	err := elfimage.Guard(func() error {
		var done uint64
		for _, r := range slices.SortedFunc(slices.Values(ranges), func(a, b disasm.Range) int { return cmp.Compare(a.Start, b.Start) }) {
			for _, stretch := range program.Stretches(disasm.Range{Start: max(r.Start, done), End: r.End}) {
				l.add(stretch)
			}
			done = max(done, r.End)
		}
		return nil
	})
	return l.instructions, err
}

type lister struct {
	label        Labeller
	instructions []Instruction
	// data holds the halfwords that earlier instructions read. Stripped ARM code has no other sign of its literal pools.
	data map[uint64]bool
	// targets holds where earlier branches lead, which brings Thumb back into step after data that nothing marked.
	targets map[uint64]bool
	// itState is Thumb's ITSTATE: the condition of the next instruction, and the mask of those after it.
	itState uint32
}

func newLister(label Labeller) *lister {
	return &lister{label: label, data: map[uint64]bool{}, targets: map[uint64]bool{}}
}

func (l *lister) add(stretch disasm.Stretch) {
	l.itState = 0
	for at := 0; at < len(stretch.Code); {
		in, code := Instruction{Address: stretch.Address + uint64(at)}, stretch.Code[at:]
		if stretch.Mapped {
			clear(l.data)
			clear(l.targets)
		}
		switch {
		case stretch.Data || l.data[in.Address] && !l.targets[in.Address]:
			in.Size, in.Text = l.datum(in.Address, code, stretch.Data)
		case stretch.Set == disasm.X86 || stretch.Set == disasm.X86Legacy:
			in.Size = disasm.X86Size(stretch.Set, code)
			in.Text = l.x86(stretch.Set, in.Address, code[:in.Size])
		case stretch.Set == disasm.Thumb && len(code) >= 2:
			in.Size, in.Text = l.thumb(in.Address, code)
		case len(code) < 4:
			in.Size, in.Text = l.datum(in.Address, code, true)
		case stretch.Set == disasm.ARM64:
			in.Size, in.Text = 4, l.arm64(in.Address, code)
		default:
			in.Size, in.Text = 4, l.arm(in.Address, code)
		}
		l.instructions, at = append(l.instructions, in), at+in.Size
	}
}

func (l *lister) datum(address uint64, code []byte, allData bool) (size int, text string) {
	switch {
	case len(code) >= 4 && address%4 == 0 && (allData || l.data[address+2]):
		return 4, fmt.Sprintf(".word 0x%08x", binary.LittleEndian.Uint32(code))
	case len(code) >= 2 && address%2 == 0:
		return 2, fmt.Sprintf(".short 0x%04x", binary.LittleEndian.Uint16(code))
	default:
		return 1, fmt.Sprintf(".byte 0x%02x", code[0])
	}
}

func (l *lister) markData(address uint64, size int) {
	for offset := 0; offset < size; offset += 2 {
		l.data[address&^1+uint64(offset)] = true
	}
}
