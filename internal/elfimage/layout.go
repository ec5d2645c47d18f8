package elfimage

import (
	"cmp"
	"debug/elf"
	"slices"
	"sort"
)

// FileOffset counts bytes from the start of the ELF file that a process mapped.
type FileOffset uint64

// Address is a link-time address, as symbol tables, DWARF and unwind tables use.
type Address uint64

// Segment is one executable PT_LOAD entry.
type Segment struct {
	Offset  FileOffset
	Address Address
	Size    uint64
}

// Layout lists where a file's code lies. Mappings are rounded out to pages and
// may overlap in the file, but each byte of code belongs to exactly one segment.
type Layout []Segment

// Address returns the link-time address of the code at a file offset.
func (l Layout) Address(offset FileOffset) (Address, bool) {
	for _, segment := range l {
		if into := uint64(offset - segment.Offset); into < segment.Size {
			return segment.Address + Address(into), true
		}
	}
	return 0, false
}

// Layout returns where the code lay in the file that was mapped.
//
// A separate debug file keeps the addresses and sizes of its binary's segments,
// but not their offsets. Linkers put each segment at the first offset after the
// previous one that equals its address modulo its alignment, so we do the same.
func (m *Image) Layout() Layout {
	var layout Layout
	var end uint64
	rewritten := !m.HasCode()
	for _, segment := range m.Progs {
		if segment.Type != elf.PT_LOAD {
			continue
		}
		offset := segment.Off
		if align := segment.Align; rewritten && align > 0 {
			offset = end + (segment.Vaddr-end)%align
		}
		end = offset + segment.Memsz
		if segment.Flags&elf.PF_X != 0 {
			layout = append(layout, Segment{FileOffset(offset), Address(segment.Vaddr), segment.Memsz})
		}
	}
	return layout
}

// Contains reports whether an address lies in the code.
func (l Layout) Contains(address Address) bool {
	return slices.ContainsFunc(l, func(segment Segment) bool { return uint64(address-segment.Address) < segment.Size })
}

// Code is the stretches of addresses that hold instructions, sorted. It is tighter than [Layout], whose segments may hold headers and data too.
type Code [][2]uint64

// Code returns the executable sections or, if there are no section headers, the executable segments.
func (m *Image) Code() Code {
	var code Code
	add := func(start, size uint64) {
		if start+size > start {
			code = append(code, [2]uint64{start, start + size})
		}
	}
	for _, section := range m.Sections {
		if isCode(section) {
			add(section.Addr, section.Size)
		}
	}
	if len(m.Sections) == 0 {
		for _, segment := range m.Layout() {
			add(uint64(segment.Address), segment.Size)
		}
	}
	slices.SortFunc(code, func(a, b [2]uint64) int { return cmp.Compare(a[0], b[0]) })
	return code
}

// End returns the end of the stretch that holds an address.
func (c Code) End(address uint64) (end uint64, ok bool) {
	if i := sort.Search(len(c), func(i int) bool { return c[i][0] > address }); i > 0 && address < c[i-1][1] {
		return c[i-1][1], true
	}
	return 0, false
}
