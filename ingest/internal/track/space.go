package track

import (
	"math"
	"slices"

	"github.com/fleetprof/fleetprof/ingest/internal/symtab"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// Binary is a file of code, or code without a file. Mappings of one file share it.
type Binary struct {
	// Path is valid UTF-8, without the " (deleted)" that the kernel may add.
	Path    string
	BuildID string
	Origin  batch.Origin
	Names   symtab.Names
	// Anchor is the symbol at the start of the kernel's mapping, if that is known.
	Anchor string

	// Source is the first mapping that was seen of it.
	Source Source
	// Writers are for anonymous code: its own process, and then those that it was forked from, nearest first.
	Writers []Writer
	// Described is set once whoever knows BuildID and Names has filled them in.
	Described bool
}

// Mapping places a binary's bytes from Offset on at the addresses from Start up to Limit.
type Mapping struct {
	Start, Limit, Offset uint64
	Binary               *Binary
	// Mark is for the use of whoever assembles batches.
	Mark uint64
}

// Mappings are in rising order, and do not overlap.
type Mappings []Mapping

// after returns the index of the first mapping that ends above address.
func (ms Mappings) after(address uint64) int {
	low, high := 0, len(ms)
	for low < high {
		if middle := int(uint(low+high) / 2); ms[middle].Limit <= address {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}

// Find returns the mapping that holds address, or nil.
func (ms Mappings) Find(address uint64) *Mapping {
	if i := ms.after(address); i < len(ms) && ms[i].Start <= address {
		return &ms[i]
	}
	return nil
}

// Gap returns the widest range around address that holds no mapping. It is empty if address is mapped.
func (ms Mappings) Gap(address uint64) (start, limit uint64) {
	i, limit := ms.after(address), uint64(math.MaxUint64)
	if i > 0 {
		start = ms[i-1].Limit
	}
	if i < len(ms) {
		limit = ms[i].Start
	}
	if limit <= address {
		return address, address
	}
	return start, limit
}

func (ms Mappings) overlaps(start, limit uint64) bool {
	i := ms.after(start)
	return i < len(ms) && ms[i].Start < limit
}

// Overlay puts m in place of whatever lay at its addresses. Without a binary it only removes.
func (ms Mappings) Overlay(m Mapping) Mappings {
	first := ms.after(m.Start)
	end := first
	for end < len(ms) && ms[end].Start < m.Limit {
		end++
	}
	pieces := make([]Mapping, 0, 3)
	if first < end && ms[first].Start < m.Start {
		pieces = append(pieces, ms[first].part(ms[first].Start, m.Start))
	}
	if m.Binary != nil {
		pieces = append(pieces, m)
	}
	if first < end && ms[end-1].Limit > m.Limit {
		pieces = append(pieces, ms[end-1].part(m.Limit, ms[end-1].Limit))
	}
	return slices.Replace(ms, first, end, pieces...)
}

func (m *Mapping) part(start, limit uint64) Mapping {
	return Mapping{Start: start, Limit: limit, Offset: m.Offset + (start - m.Start), Binary: m.Binary}
}

// Space is the code that a process, or the kernel, has mapped.
type Space struct {
	Code Mappings
	// Version changes whenever Code does. No two spaces of a tracker have the same, unless both are empty.
	Version uint64

	// text is where files' code was mapped, even if anonymous memory has since replaced a part.
	text   Mappings
	shared bool
}

// Top returns the address just above the highest code.
func (s *Space) Top() uint64 {
	if len(s.Code) == 0 {
		return 0
	}
	return s.Code[len(s.Code)-1].Limit
}

// apply records a new mapping, which has no binary if it is not code.
//
// Programs move their hot code onto huge pages by mapping anonymous memory
// over it and copying it back. Such a copy is still the file's code.
func (s *Space) apply(m Mapping, anonymous bool) {
	original := s.text.Find(m.Start)
	switch {
	case anonymous && original != nil && m.Limit <= original.Limit:
		if m.Binary != nil {
			m = original.part(m.Start, m.Limit)
		}
	case anonymous:
		s.text = s.text.Overlay(Mapping{Start: m.Start, Limit: m.Limit})
	default:
		s.text = s.text.Overlay(m)
	}
	s.Code = s.Code.Overlay(m)
}
