package aggregate

import (
	"hash/maphash"
	"strings"

	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/table/dense"
)

// StackColumns names the columns that a [Decoder] needs for whole stacks.
func StackColumns() []string {
	return []string{
		"stack_id", "frame_kinds", "stack", "system_names", "files", "lines", "start_lines",
		"binaries", "build_ids", "addresses", "file_offsets",
	}
}

// stackReader rebuilds the stack of each row of one record.
type stackReader struct {
	decoder                                               *Decoder
	ids, kinds, lines, startLines, addresses, fileOffsets columns.Column
	functions, systemNames, files, binaries, buildIDs     hashedTexts
	// last is the stack of the row before.
	last Stack
}

func newStackReader(d *Decoder, named func(string) columns.Column) *stackReader {
	texts := func(name string) hashedTexts { return newHashedTexts(named(name)) }
	return &stackReader{
		decoder: d, ids: named("stack_id"), kinds: named("frame_kinds"),
		functions: texts("stack"), systemNames: texts("system_names"), files: texts("files"),
		lines: named("lines"), startLines: named("start_lines"),
		binaries: texts("binaries"), buildIDs: texts("build_ids"), addresses: named("addresses"), fileOffsets: named("file_offsets"),
	}
}

// hashedTexts is a column with a hash of each text of its dictionary, which unlike its code is the same in every record.
type hashedTexts struct {
	columns.Column
	codes  []int32
	hashes []uint64
}

func newHashedTexts(column columns.Column) hashedTexts {
	if !column.Present() {
		return hashedTexts{}
	}
	leaf := column.Leaves[0]
	hashes := make([]uint64, leaf.Dictionary.Len())
	for code := range hashes {
		hashes[code] = maphash.String(textSeed, leaf.Dictionary.Text(int32(code)))
	}
	return hashedTexts{column, leaf.Int32s, hashes}
}

var textSeed = maphash.MakeSeed()

func (t *hashedTexts) hash(i int) uint64 {
	if t.codes == nil {
		return 0
	}
	return t.hashes[t.codes[i]]
}

// at takes the rows in order.
func (r *stackReader) at(row int) Stack {
	if id := r.ids.Int64(row); row == 0 || id == 0 || id != r.ids.Int64(row-1) {
		r.last = r.read(row)
	}
	return r.last
}

func (r *stackReader) read(row int) Stack {
	id, known := uint64(r.ids.Int64(row)), &r.decoder.stacks
	if place, found := known.Find(id, id); found && r.ids.Present() {
		return known.Values[place]
	}
	start, end := r.functions.Span(row)
	kinds := r.kinds.Text(row)
	locations := make([]*Location, 0, max(end-start-strings.Count(kinds, string(kindInlined)), 0))
	for i := start; i < end; i++ {
		kind := byte(kindUser)
		if fromRoot := end - 1 - i; fromRoot < len(kinds) {
			kind = kinds[fromRoot]
		}
		if kind != kindInlined || i == end-1 {
			locations, start = append(locations, r.location(start, i, kind)), i+1
		}
	}
	stack := NewStack(locations)
	if id != 0 && r.functions.Present() { // A record that others built may leave its IDs at 0.
		r.decoder.remember(id, stack)
	}
	return stack
}

// location returns the location whose frames lie from first to last in the lists.
func (r *stackReader) location(first, last int, kind byte) *Location {
	hash := dense.Mix(dense.Mix(uint64(r.addresses.Int64(last)), r.binaries.hash(last)), r.buildIDs.hash(last))
	hash = dense.Mix(hash, uint64(kind)<<1|uint64(flagByte(r.fileOffsets.Bool(last))))
	for i := first; i <= last; i++ {
		names := dense.Mix(dense.Mix(r.functions.hash(i), r.systemNames.hash(i)), r.files.hash(i))
		hash = dense.Mix(hash+names, uint64(r.lines.Int32(i))<<32|uint64(uint32(r.startLines.Int32(i))))
	}
	known := &r.decoder.spelled
	place, isNew := known.Place(hash, hash)
	if isNew {
		known.Values[place] = r.readLocation(first, last, kind)
	}
	return known.Values[place]
}

func (r *stackReader) readLocation(first, last int, kind byte) *Location {
	d := r.decoder
	frames := make([]Frame, 0, last-first+1)
	for i := first; i <= last; i++ {
		frames = append(frames, Frame{
			Function: d.keep(r.functions.Text(i)), SystemName: d.keep(r.systemNames.Text(i)), File: d.keep(r.files.Text(i)),
			Line: uint32(r.lines.Int32(i)), StartLine: uint32(r.startLines.Int32(i)),
		})
	}
	location := NewLocation(Location{
		Binary: d.keep(r.binaries.Text(last)), BuildID: d.keep(r.buildIDs.Text(last)),
		Address: uint64(r.addresses.Int64(last)), FileOffset: r.fileOffsets.Bool(last),
		Kernel: kind == kindKernel || kind == kindUnnamedKernel, Frames: frames,
	})
	if known, found := d.locations[location.id]; found {
		location = known
	} else {
		d.locations[location.id] = location
		d.bytes += bytesPerLocation
	}
	return location
}
