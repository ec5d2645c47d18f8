package dwarf

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/symbolize/internal/index"
)

// Opcodes of a line program (section 7.22). Others move nothing that we keep.
const (
	lineExtended       = 0
	lineCopy           = 1
	lineAdvancePC      = 2
	lineAdvanceLine    = 3
	lineSetFile        = 4
	lineConstAddPC     = 8
	lineFixedAdvancePC = 9

	lineEndSequence      = 1
	lineSetAddress       = 2
	lineSetDiscriminator = 4

	lineContentPath      = 1
	lineContentDirectory = 2
)

// lineHeader is the header of a line program (section 6.2.4).
type lineHeader struct {
	encoding
	program               reader
	instructionBytes      uint64
	lineBase              int8
	lineRange, opcodeBase byte
	operandCounts         []byte
	directories, files    []pathEntry // Both count from 0 in every version.
}

type pathEntry struct {
	name      value
	directory uint64
	id        index.FileID
	known     bool
}

// lines returns the header of the unit's line program, which is empty if there is none.
func (u *unit) lines() *lineHeader {
	if u = u.skeleton; u.lineHeader == nil {
		u.lineHeader = &lineHeader{} // Stays if it is damaged.
		if u.root.has(slotStmtList) {
			r := u.file.reader(sectionLine, u.root.number(slotStmtList))
			u.lineHeader = readLineHeader(&r, u.addressBytes)
			u.cache.items += 2 * len(u.lineHeader.files)
			u.cache.spend(len(u.lineHeader.files) + len(u.lineHeader.directories))
		}
	}
	return u.lineHeader
}

func readLineHeader(r *reader, addressBytes int) *lineHeader {
	h := &lineHeader{encoding: encoding{offsetBytes: r.enter(), addressBytes: addressBytes}}
	if h.version = int(r.fixed(2)); h.version < 2 || h.version > 5 {
		fail("a line table of version %d", h.version)
	}
	if h.version >= 5 {
		r.skip(2) // The sizes of an address and a segment selector.
	}
	length := r.fixed(h.offsetBytes)
	h.program = *r
	h.program.skip(length)
	if h.instructionBytes = r.fixed(1); h.version >= 4 {
		r.skip(1) // Operations in an instruction, for VLIW machines.
	}
	r.skip(1) // Whether rows start as statements.
	h.lineBase, h.lineRange, h.opcodeBase = int8(r.byte()), r.byte(), r.byte()
	if h.lineRange == 0 || h.opcodeBase == 0 {
		fail("a line table has no special opcodes")
	}
	h.operandCounts = r.data[r.at : r.at+int(h.opcodeBase)-1]
	r.at += len(h.operandCounts)
	if h.version >= 5 {
		h.directories, h.files = h.readPaths(r), h.readPaths(r)
		return h
	}
	h.directories, h.files = []pathEntry{{}}, []pathEntry{{known: true}}
	for r.data[r.at] != 0 {
		h.directories = append(h.directories, pathEntry{name: h.read(r, formString)})
	}
	for r.at++; r.data[r.at] != 0; {
		h.files = append(h.files, pathEntry{name: h.read(r, formString), directory: r.uleb()})
		r.uleb() // Time.
		r.uleb() // Size.
	}
	return h
}

func (h *lineHeader) readPaths(r *reader) []pathEntry {
	formats := make([][2]uint64, r.byte())
	for i := range formats {
		formats[i] = [2]uint64{r.uleb(), r.uleb()}
	}
	count := r.uleb()
	if count > uint64(r.left()) {
		fail("a line table claims %d paths", count)
	}
	paths := make([]pathEntry, count)
	for i := range paths {
		for _, format := range formats {
			switch v := h.read(r, form(format[1])); format[0] {
			case lineContentPath:
				paths[i].name = v
			case lineContentDirectory:
				paths[i].directory = v.number
			}
		}
	}
	return paths
}

// fileID returns a file of the unit's line table. Its path is joined and not cleaned, as other symbolizers give it.
func (u *unit) fileID(builder *index.Builder, number uint64) index.FileID {
	h := u.lines()
	if number >= uint64(len(h.files)) {
		return 0
	}
	f := &h.files[number]
	if !f.known {
		owner := u.skeleton
		path := owner.stringOf(f.name, sectionLine)
		isBuildFolder := f.directory == 0 && h.version >= 5
		if f.directory < uint64(len(h.directories)) && (f.directory > 0 || isBuildFolder) {
			path = join(owner.stringOf(h.directories[f.directory].name, sectionLine), path)
		}
		if !isBuildFolder {
			path = join(owner.text(&owner.root, slotCompDir), path)
		}
		f.id, f.known = builder.File(path), true
	}
	return f.id
}

func join(folder, path string) string {
	if folder == "" || strings.HasPrefix(path, "/") || len(path) > 2 && path[1] == ':' {
		return path
	}
	return strings.TrimSuffix(folder, "/") + "/" + path
}

// sequence is the rows of one stretch of code.
type sequence struct {
	index.Range
	first, last int
}

// lineTable is a unit's rows. Its memory serves one unit after another.
type lineTable struct {
	// sequences and sorted are the live code, in order. Each sequence ends in a row with no place.
	sequences []sequence
	sorted    []index.Line
	rows      []index.Line
}

// readLines runs a unit's line program.
func (w *worker) readLines(u *unit) {
	t, h := &w.lines, u.lines()
	r := h.program
	u.cache.spend(r.left())
	var row index.Line
	var file uint64
	first, resolved := 0, false
	reset := func() { row, file, first, resolved = index.Line{Place: index.Place{Line: 1}}, 1, len(t.rows), false }
	for reset(); r.left() > 0; {
		switch op := r.byte(); {
		case op >= h.opcodeBase:
			op -= h.opcodeBase
			row.Address += uint64(op/h.lineRange) * h.instructionBytes
			row.Line += uint32(int32(h.lineBase) + int32(op%h.lineRange))
			fallthrough
		case op == lineCopy:
			if !resolved {
				row.File, resolved = u.fileID(w.builder, file), true
			}
			t.add(first, index.Line{Address: row.Address & w.addressMask, Place: row.Place})
			row.Discriminator = 0
		case op == lineAdvancePC:
			row.Address += r.uleb() * h.instructionBytes
		case op == lineAdvanceLine:
			row.Line += uint32(r.sleb())
		case op == lineSetFile:
			file, resolved = r.uleb(), false
		case op == lineConstAddPC:
			row.Address += uint64((255-h.opcodeBase)/h.lineRange) * h.instructionBytes
		case op == lineFixedAdvancePC:
			row.Address += r.fixed(2)
		case op == lineExtended:
			if runExtended(&r, &row) {
				w.endSequence(first, row.Address&w.addressMask)
				reset()
			}
		default:
			for range h.operandCounts[op-1] {
				r.uleb()
			}
		}
	}
	t.sort()
}

// runExtended runs an extended opcode, and reports whether it ends a sequence.
func runExtended(r *reader, row *index.Line) bool {
	length := r.uleb()
	operands := *r
	if r.skip(length); length == 0 {
		return false
	}
	op := operands.byte()
	switch op {
	case lineSetAddress:
		row.Address = operands.fixed(int(min(length-1, 8)))
	case lineSetDiscriminator:
		row.Discriminator = uint32(operands.uleb())
	}
	return op == lineEndSequence
}

// add keeps the last of the rows at one address, and none that goes backwards.
func (t *lineTable) add(first int, row index.Line) {
	if last := len(t.rows) - 1; last < first || t.rows[last].Address < row.Address {
		t.rows = append(t.rows, row)
	} else if t.rows[last].Address == row.Address {
		t.rows[last] = row
	}
}

func (w *worker) endSequence(first int, end uint64) {
	t := &w.lines
	t.add(first, index.Line{Address: end})
	if extent := (index.Range{Start: t.rows[first].Address, End: end}); w.isLive(extent) && t.rows[len(t.rows)-1].Address == end {
		t.sequences = append(t.sequences, sequence{extent, first, len(t.rows)})
	} else {
		t.rows = t.rows[:first]
	}
}

func (t *lineTable) clear() {
	t.sequences, t.sorted, t.rows = t.sequences[:0], t.sorted[:0], t.rows[:0]
}

// sort keeps the first of sequences that overlap, as those of folded functions do.
func (t *lineTable) sort() {
	slices.SortStableFunc(t.sequences, func(a, b sequence) int { return cmp.Compare(a.Start, b.Start) })
	kept := t.sequences[:0]
	for _, s := range t.sequences {
		if len(kept) == 0 || kept[len(kept)-1].End <= s.Start {
			kept = append(kept, s)
			t.sorted = append(t.sorted, t.rows[s.first:s.last]...)
		}
	}
	t.sequences = kept
}
