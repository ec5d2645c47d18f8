package dwarf

import (
	"cmp"
	"debug/elf"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/internal/elfimage"
)

// Skeleton is a unit whose entries are in a .dwo or .dwp file.
type Skeleton struct {
	ID uint64
	// Name is the .dwo file's path, which may be relative to BuildFolder.
	Name, BuildFolder string
}

// Skeletons returns the split units that a file refers to. It is quick for a file that has none.
func Skeletons(image *elfimage.Image) (skeletons []Skeleton) {
	if image.SectionSize(sectionNames[sectionAddr]) == 0 || !namesSplitFiles(image) {
		return nil
	}
	f, _ := load(image) // Indexing reports the faults.
	var j job
	j.allow(f)
	cache := newUnitCache(&j.budget)
	for i := range f.headers {
		cache.trim()
		_ = attempt(func() {
			if u := cache.open(&f.headers[i], nil); u.root.has(slotDWOName) && u.root.has(slotAddrBase) {
				skeletons = append(skeletons, Skeleton{u.splitID(), strings.Clone(u.text(&u.root, slotDWOName)), strings.Clone(u.text(&u.root, slotCompDir))})
			}
		})
	}
	return skeletons
}

// namesSplitFiles looks only at the abbreviations, which are a small part of a file.
func namesSplitFiles(image *elfimage.Image) (found bool) {
	data, _ := image.SectionData(sectionNames[sectionAbbrev])
	_ = attempt(func() {
		var scratch [maxAttributes]attribute
		for r := (reader{data: slices.Clip(data)}); r.left() > 0 && !found; {
			if r.uleb() != 0 {
				a := abbreviation{tag: r.uleb(), hasChildren: r.byte() != 0}
				a.readAttributes(&r, encoding{}, scratch[:0])
				found = a.has(slotDWOName)
			}
		}
	})
	return found
}

// SplitIDs returns the IDs of the units in a .dwo or .dwp file.
func SplitIDs(image *elfimage.Image) ([]uint64, error) {
	if table, err := image.SectionData(".debug_cu_index"); table != nil || err != nil {
		var ids []uint64
		err = cmp.Or(err, attempt(func() {
			for id := range packageUnits(table, image.Data == elf.ELFDATA2MSB) {
				ids = append(ids, id)
			}
		}))
		return ids, err
	}
	j := job{splits: map[uint64]*header{}}
	err := j.addSplits(image)
	return slices.Collect(maps.Keys(j.splits)), err
}

func (u *unit) splitID() uint64 { return cmp.Or(u.dwoID, u.root.number(slotDWOID)) }

// splitOf returns the unit that has a skeleton's entries. Without one the skeleton's own lines and few entries must do.
func (w *worker) splitOf(u *unit) *unit {
	if h := w.splits[u.splitID()]; h != nil && u.root.has(slotDWOName) {
		return w.cache.open(h, u)
	}
	return u
}

func (j *job) addSplits(image *elfimage.Image) error {
	whole, err := loadSections(image, ".dwo")
	j.allow(whole)
	return cmp.Or(err, attempt(func() {
		table, err := image.SectionData(".debug_cu_index")
		if err != nil {
			fail("%w", err)
		} else if table != nil {
			j.addPackage(whole, table)
			return
		}
		first := image.Section(".debug_info.dwo")
		for _, s := range image.Sections { // Type units may each have a section of this name too.
			if s.Name != ".debug_info.dwo" {
				continue
			}
			part := *whole
			if s != first {
				data, _ := image.Content(s)
				part.sections[sectionInfo] = slices.Clip(data)
			}
			j.addUnits(&part)
		}
	}))
}

func (j *job) addUnits(f *file) {
	if err := f.readHeaders(); err != nil {
		fail("%w", err)
	}
	cache := newUnitCache(&j.budget)
	for i := range f.headers {
		h := &f.headers[i]
		id := h.dwoID
		if h.version < 5 {
			id = cache.open(h, &unit{}).splitID()
		}
		if id != 0 && j.splits[id] == nil {
			j.splits[id] = h
		}
	}
}

func (j *job) addPackage(whole *file, table []byte) {
	for id, shares := range packageUnits(table, whole.bigEndian) {
		part := *whole
		for s, share := range shares {
			if start, end := position(share[0]), position(share[0]+share[1]); end > 0 {
				part.sections[s] = whole.sections[s][start:end:end]
			}
		}
		if err := part.readHeaders(); err != nil {
			fail("%w", err)
		}
		if j.splits[id] == nil {
			j.splits[id] = &part.headers[0]
		}
	}
}

// packageUnits yields each unit of a package's index (section 7.3.5.3), with the offset and size of its share of each section.
func packageUnits(table []byte, bigEndian bool) iter.Seq2[uint64, [sectionCount][2]uint64] {
	const headerBytes, maxColumns = 16, 16
	at := func(offset uint64, size int) uint64 {
		r := reader{slices.Clip(table), position(offset), bigEndian}
		return r.fixed(size)
	}
	sections := map[uint64]section{1: sectionInfo, 3: sectionAbbrev, 6: sectionStrOffsets}
	if at(0, 2) == 5 { // In GNU's version 2 this number means macros.
		sections[8] = sectionRnglists
	}
	columns, units, slots := at(4, 4), at(8, 4), at(12, 4)
	if columns > maxColumns {
		fail("the package's index has %d columns", columns)
	}
	rows, kinds := headerBytes+8*slots, headerBytes+12*slots
	return func(yield func(uint64, [sectionCount][2]uint64) bool) {
		for slot := range slots {
			row := at(rows+4*slot, 4)
			if row == 0 {
				continue
			}
			var shares [sectionCount][2]uint64
			for column := range columns {
				if s, needed := sections[at(kinds+4*column, 4)]; needed {
					cell := kinds + 4*(row*columns+column)
					shares[s] = [2]uint64{at(cell, 4), at(cell+4*units*columns, 4)}
				}
			}
			if !yield(at(headerBytes+8*slot, 8), shares) {
				return
			}
		}
	}
}
