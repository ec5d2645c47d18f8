package dwarf

import (
	"sync/atomic"

	"github.com/fleetprof/fleetprof/symbolize/internal/index"
)

// maxCachedItems bounds what one goroutine remembers of units that it may meet again.
const maxCachedItems = 1 << 19

// unit is an open unit. It belongs to one goroutine.
type unit struct {
	*header
	cache   *unitCache
	table   *abbreviations
	root    entry
	rootEnd int
	// skeleton has the addresses and the line table. It is the unit itself, unless that is split.
	skeleton *unit

	strOffsetsBase, rnglistsBase uint64
	baseAddress                  uint64

	lineHeader *lineHeader
	scopes     []scope
}

// unitCache opens units for one goroutine, so that references between units need no lock.
type unitCache struct {
	units  map[*header]*unit
	tables map[tableKey]*abbreviations
	items  int
	// budget is shared. Entries may all point at one long list, so the work must be bounded in all.
	budget *atomic.Int64
	owed   int
}

type tableKey struct {
	encoding
	start *byte
}

func newUnitCache(budget *atomic.Int64) *unitCache {
	return &unitCache{units: map[*header]*unit{}, tables: map[tableKey]*abbreviations{}, budget: budget}
}

func (c *unitCache) spend(bytes int) {
	const installment = 64 << 10 // Keeps goroutines from contending for the budget.
	if c.owed += bytes; c.owed < installment {
		return
	}
	if c.budget.Add(-int64(c.owed)) < 0 {
		fail("its entries refer to the same data far more often than any compiler's do")
	}
	c.owed = 0
}

func (c *unitCache) trim() {
	if c.items > maxCachedItems {
		clear(c.units)
		clear(c.tables)
		c.items = 0
	}
}

func (c *unitCache) abbreviations(h *header) *abbreviations {
	r := h.file.reader(sectionAbbrev, h.abbreviations)
	key := tableKey{h.encoding, &r.data[r.at]}
	table := c.tables[key]
	if table == nil {
		table = readAbbreviations(&r, h.encoding)
		c.spend(r.at - int(h.abbreviations))
		c.tables[key] = table
		c.items += 8 * (len(table.dense) + len(table.sparse))
	}
	return table
}

// open returns a unit. skeleton is nil unless the unit is split.
func (c *unitCache) open(h *header, skeleton *unit) *unit {
	if u := c.units[h]; u != nil {
		return u
	}
	u := &unit{header: h, cache: c, table: c.abbreviations(h), skeleton: skeleton}
	u.rootEnd = u.entryAt(h.first, &u.root)
	u.strOffsetsBase, u.rnglistsBase = u.root.number(slotStrOffsetsBase), u.root.number(slotRnglistsBase)
	if skeleton == nil {
		if u.skeleton = u; u.root.has(slotLowPC) {
			u.baseAddress = u.address(u.root.values[slotLowPC])
		}
	} else if u.baseAddress = skeleton.baseAddress; u.version >= 5 {
		// A split unit's tables start right after their headers.
		lengthBytes := uint64(2*u.offsetBytes - 4)
		u.strOffsetsBase, u.rnglistsBase = lengthBytes+4, lengthBytes+8
	}
	c.units[h] = u
	c.items += 32
	return u
}

func (u *unit) entries(offset int) reader {
	return reader{u.file.sections[sectionInfo][:u.end:u.end], offset, u.file.bigEndian}
}

// entryAt reads one entry, and returns the offset after it.
func (u *unit) entryAt(offset int, into *entry) int {
	r := u.entries(offset)
	a := u.table.next(&r)
	if a == nil {
		fail("there is no entry at %#x", offset)
	}
	u.readEntry(&r, a, into)
	return r.at
}

// text returns an entry's string, or "".
func (u *unit) text(e *entry, s slot) string {
	if !e.has(s) {
		return ""
	}
	return u.stringOf(e.values[s], sectionInfo)
}

// stringOf takes the section that the value was read from.
func (u *unit) stringOf(v value, from section) string {
	var r reader
	switch v.form {
	case formString:
		r = u.file.reader(from, v.number)
	case formStrp:
		r = u.file.reader(sectionStr, v.number)
	case formLineStrp:
		r = u.file.reader(sectionLineStr, v.number)
	case formStrx, formStrx1, formStrx2, formStrx3, formStrx4, formGNUStrIndex:
		offsets := u.file.reader(sectionStrOffsets, u.strOffsetsBase+v.number*uint64(u.offsetBytes))
		r = u.file.reader(sectionStr, offsets.fixed(u.offsetBytes))
	case formStrpSup, formGNUStrpAlt:
		if u.file.supplement == nil {
			return ""
		}
		r = u.file.supplement.reader(sectionStr, v.number)
	default:
		fail("form %#x is no string", v.form)
	}
	name := r.name()
	u.cache.spend(len(name))
	return name
}

func (v value) isAddress() bool {
	return v.form == formAddr || v.form == formAddrx || v.form == formGNUAddrIndex || formAddrx1 <= v.form && v.form <= formAddrx4
}

func (u *unit) address(v value) uint64 {
	if v.form == formAddr || !v.isAddress() {
		return v.number
	}
	return u.indexedAddress(v.number)
}

func (u *unit) indexedAddress(i uint64) uint64 {
	r := u.skeleton.file.reader(sectionAddr, u.skeleton.root.number(slotAddrBase)+i*uint64(u.addressBytes))
	return r.fixed(u.addressBytes)
}

// reference names an entry. The zero value is one that cannot be reached, as in a supplement that is absent.
type reference struct {
	unit   *unit
	offset int
}

func (u *unit) follow(v value) reference {
	in := u.file
	switch v.form {
	case formRef1, formRef2, formRef4, formRef8, formRefUdata:
		return reference{u, position(uint64(u.start) + v.number)}
	case formRefAddr:
	case formRefSup4, formRefSup8, formGNURefAlt:
		in = in.supplement
	default:
		in = nil
	}
	if in == nil {
		return reference{}
	}
	offset := position(v.number)
	var skeleton *unit
	if u.skeleton != u {
		skeleton = u.skeleton
	}
	return reference{u.cache.open(in.headerAt(offset), skeleton), offset}
}

// Kinds of entry in a range list (section 7.25).
const (
	rangeEndOfList = iota
	rangeBaseAddressx
	rangeStartxEndx
	rangeStartxLength
	rangeOffsetPair
	rangeBaseAddress
	rangeStartEnd
	rangeStartLength
)

// appendRanges appends an entry's ranges as they stand, empty and dead ones too.
func (u *unit) appendRanges(ranges []index.Range, e *entry) []index.Range {
	switch {
	case e.has(slotRanges) && u.version >= 5:
		return u.appendRangeList(ranges, e.values[slotRanges])
	case e.has(slotRanges):
		return u.appendRangePairs(ranges, e.values[slotRanges].number)
	case e.has(slotLowPC) && e.has(slotHighPC):
		start, high := u.address(e.values[slotLowPC]), e.values[slotHighPC]
		if high.isAddress() {
			return append(ranges, index.Range{Start: start, End: u.address(high)})
		}
		return append(ranges, index.Range{Start: start, End: start + high.number})
	default:
		return ranges
	}
}

// appendRangePairs reads .debug_ranges, of DWARF 2 to 4.
func (u *unit) appendRangePairs(ranges []index.Range, offset uint64) []index.Range {
	if u.skeleton != u {
		offset += u.skeleton.root.number(slotGNURangesBase)
	}
	r, base := u.skeleton.file.reader(sectionRanges, offset), u.baseAddress
	for allOnes := ^uint64(0) >> (64 - 8*u.addressBytes); ; {
		switch start, end := r.fixed(u.addressBytes), r.fixed(u.addressBytes); {
		case start == 0 && end == 0:
			u.cache.spend(r.at - int(offset))
			return ranges
		case start == allOnes:
			base = end
		default:
			ranges = append(ranges, index.Range{Start: base + start, End: base + end})
		}
	}
}

func (u *unit) appendRangeList(ranges []index.Range, v value) []index.Range {
	offset := v.number
	if v.form == formRnglistx {
		offsets := u.file.reader(sectionRnglists, u.rnglistsBase+v.number*uint64(u.offsetBytes))
		offset = u.rnglistsBase + offsets.fixed(u.offsetBytes)
	}
	r, base := u.file.reader(sectionRnglists, offset), u.baseAddress
	for {
		var start, end uint64
		switch kind := r.byte(); kind {
		case rangeEndOfList:
			u.cache.spend(r.at - int(offset))
			return ranges
		case rangeBaseAddressx:
			base = u.indexedAddress(r.uleb())
			continue
		case rangeBaseAddress:
			base = r.fixed(u.addressBytes)
			continue
		case rangeStartxEndx:
			start, end = u.indexedAddress(r.uleb()), u.indexedAddress(r.uleb())
		case rangeStartxLength:
			start = u.indexedAddress(r.uleb())
			end = start + r.uleb()
		case rangeOffsetPair:
			if start, end = base+r.uleb(), base+r.uleb(); start < base { // Past a base of all ones, which marks dropped code.
				continue
			}
		case rangeStartEnd:
			start, end = r.fixed(u.addressBytes), r.fixed(u.addressBytes)
		case rangeStartLength:
			start = r.fixed(u.addressBytes)
			end = start + r.uleb()
		default:
			fail("unknown kind %d of range at %#x", kind, r.at)
		}
		ranges = append(ranges, index.Range{Start: start, End: end})
	}
}
