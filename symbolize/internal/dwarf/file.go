package dwarf

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sort"

	"golang.org/x/sync/errgroup"

	"github.com/fleetprof/fleetprof/internal/elfimage"
)

type section int

const (
	sectionInfo section = iota
	sectionStr
	sectionLine
	sectionAbbrev
	sectionLineStr
	sectionStrOffsets
	sectionAddr
	sectionRanges
	sectionRnglists
	sectionCount
)

// sectionNames leaves out the location lists, macros and name indexes, which are never even decompressed.
var sectionNames = [sectionCount]string{
	".debug_info", ".debug_str", ".debug_line", ".debug_abbrev", ".debug_line_str",
	".debug_str_offsets", ".debug_addr", ".debug_ranges", ".debug_rnglists",
}

// file is the DWARF of one ELF file, or one unit's share of a package.
type file struct {
	sections   [sectionCount][]byte
	bigEndian  bool
	headers    []header // Sorted.
	supplement *file
}

// header is what precedes a unit's entries (section 7.5.1).
type header struct {
	encoding
	file              *file
	kind              byte
	start, first, end int // Of the unit, its first entry and the next unit.
	abbreviations     uint64
	dwoID             uint64
}

// loadSections decompresses sections in parallel. One that is damaged is left empty.
func loadSections(image *elfimage.Image, suffix string) (*file, error) {
	f := &file{bigEndian: image.Data == elf.ELFDATA2MSB}
	var problems [sectionCount]error
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, name := range sectionNames {
		group.Go(func() error {
			problems[i] = elfimage.Guard(func() error {
				data, err := image.SectionData(name + suffix)
				f.sections[i] = slices.Clip(data)
				return err
			})
			return nil
		})
	}
	_ = group.Wait()
	return f, cmp.Or(problems[:]...)
}

// load returns all that can be read of a file, even with an error.
func load(image *elfimage.Image) (*file, error) {
	f, err := loadSections(image, "")
	return f, cmp.Or(err, f.readHeaders())
}

func (f *file) reader(s section, offset uint64) reader {
	return reader{f.sections[s], position(offset), f.bigEndian}
}

// readHeaders steps over a unit that it cannot read, for as long as the lengths hold.
func (f *file) readHeaders() (first error) {
	for at := 0; at < len(f.sections[sectionInfo]); {
		h := header{file: f, start: at}
		r := f.reader(sectionInfo, uint64(at))
		if err := attempt(func() { h.offsetBytes = r.enter() }); err != nil {
			return cmp.Or(first, fmt.Errorf("the unit at %#x of .debug_info: %w", at, err))
		}
		if h.end, at = len(r.data), len(r.data); r.left() == 0 { // Padding.
			continue
		}
		if err := attempt(func() { h.read(&r) }); err != nil {
			first = cmp.Or(first, fmt.Errorf("the unit at %#x of .debug_info: %w", h.start, err))
			continue
		}
		f.headers = append(f.headers, h)
	}
	if len(f.headers) == 0 && len(f.sections[sectionInfo]) > 0 {
		return cmp.Or(first, errors.New(".debug_info holds no unit"))
	}
	return first
}

func (h *header) read(r *reader) {
	switch h.version = int(r.fixed(2)); h.version {
	case 2, 3, 4:
		h.kind, h.abbreviations, h.addressBytes = unitCompile, r.fixed(h.offsetBytes), int(r.byte())
	case 5:
		h.kind, h.addressBytes, h.abbreviations = r.byte(), int(r.byte()), r.fixed(h.offsetBytes)
	default:
		fail("DWARF version %d is not one of 2 to 5", h.version)
	}
	if h.addressBytes != 4 && h.addressBytes != 8 {
		fail("addresses of %d bytes", h.addressBytes)
	}
	switch h.kind {
	case unitSkeleton, unitSplitCompile:
		h.dwoID = r.fixed(8)
	case unitType, unitSplitType:
		r.skip(8 + uint64(h.offsetBytes))
	}
	h.first = r.at
}

// headerAt returns the unit that holds an entry.
func (f *file) headerAt(offset int) *header {
	i := sort.Search(len(f.headers), func(i int) bool { return f.headers[i].end > offset })
	if i == len(f.headers) || offset < f.headers[i].first {
		fail("a reference to %#x is in no unit", offset)
	}
	return &f.headers[i]
}
