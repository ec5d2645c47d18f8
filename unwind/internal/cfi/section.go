// Package cfi owns DWARF call frame information, in .eh_frame and in .debug_frame.
package cfi

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"sort"
	"sync"

	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

// Section is one section of call frame information. It is safe for concurrent use.
type Section struct {
	abi     *machine.Arch
	source  rule.Source
	data    []byte
	address uint64

	// The linker's sorted pairs of function and FDE, relative to headerAddress.
	search        []byte
	headerAddress uint64
	// Our own index, made when the linker's is absent or damaged.
	index func() ([]span, error)
}

type span struct{ start, offset uint64 }

func newSection(abi *machine.Arch, source rule.Source, data []byte, address uint64) *Section {
	s := &Section{abi: abi, source: source, data: data, address: address}
	s.index = sync.OnceValues(s.scan)
	return s
}

// DebugFrame reads a .debug_frame section.
func DebugFrame(abi *machine.Arch, data []byte) *Section {
	return newSection(abi, rule.DebugFrame, data, 0)
}

// EHFrame reads an .eh_frame section that lies at address.
func EHFrame(abi *machine.Arch, data []byte, address uint64) *Section {
	return newSection(abi, rule.EHFrame, data, address)
}

// FromHeader finds .eh_frame through the .eh_frame_hdr that lies at address.
// loaded gives the file's bytes from an address on.
func FromHeader(abi *machine.Arch, header []byte, address uint64, loaded func(uint64) []byte) (*Section, error) {
	s := EHFrame(abi, nil, 0)
	in := byteReader{data: header}
	version, frameEncoding, countEncoding, tableEncoding := in.u8(), in.u8(), in.u8(), in.u8()
	s.address = s.pointer(&in, frameEncoding, address)
	if s.data = loaded(s.address); version != 1 || in.damaged || s.data == nil {
		return nil, errors.New(".eh_frame_hdr does not lead to .eh_frame")
	}
	if tableEncoding == relativeToData|encodingS32 {
		s.search, s.headerAddress = in.take(8*s.number(&in, countEncoding)), address
	}
	return s, nil
}

func (s *Section) isEH() bool { return s.source == rule.EHFrame }

// scan indexes every readable function, and returns the first damage that it met.
func (s *Section) scan() (spans []span, damage error) {
	for offset := uint64(0); offset+4 <= uint64(len(s.data)); {
		r, err := s.record(offset)
		if damage = cmp.Or(damage, err); err != nil || r.empty && s.isEH() {
			break
		}
		if !r.isCommon && !r.empty {
			f, err := s.function(offset)
			// Linkers leave the entries of discarded functions at 0, where they would overlap real code.
			if damage = cmp.Or(damage, err); err == nil && f.start > 1 && f.size > 0 {
				spans = append(spans, span{f.start, offset})
			}
		}
		offset = uint64(len(r.data))
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	return spans, damage
}

// find returns the last function that starts at or before address, if it has a size.
func (s *Section) find(address uint64) (function, error) {
	var damage error
	if len(s.search) > 0 {
		field := func(at int) uint64 { return s.headerAddress + uint64(int32(binary.LittleEndian.Uint32(s.search[at:]))) }
		i := sort.Search(len(s.search)/8, func(i int) bool { return field(8*i) > address }) - 1
		if i < 0 {
			return function{}, nil
		}
		f, err := s.function(field(8*i+4) - s.address)
		if err == nil && f.start == field(8*i) {
			return f, nil
		}
		damage = cmp.Or(err, errors.New(".eh_frame_hdr disagrees with .eh_frame"))
	}
	spans, err := s.index()
	damage = cmp.Or(damage, err)
	i := sort.Search(len(spans), func(i int) bool { return spans[i].start > address }) - 1
	if i < 0 {
		return function{}, damage
	}
	f, err := s.function(spans[i].offset)
	return f, cmp.Or(damage, err)
}

// Rule returns the rule at an address, or nil if there is none.
// An error tells of damage; a rule that comes with it was not affected.
func (s *Section) Rule(address uint64) (*rule.Rule, error) {
	f, damage := s.find(address)
	if address-f.start >= f.size {
		return nil, damage
	}
	r, err := s.run(&f, address)
	return r, cmp.Or(err, damage)
}

// Start returns where the function that holds an address begins.
func (s *Section) Start(address uint64) (uint64, bool) {
	if f, _ := s.find(address); address-f.start < f.size {
		return f.start, true
	}
	return 0, false
}
