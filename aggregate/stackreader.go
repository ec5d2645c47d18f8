package aggregate

import (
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
	decoder                                    *Decoder
	ids, kinds, functions, systemNames, files  columns.Column
	lines, startLines                          columns.Column
	binaries, buildIDs, addresses, fileOffsets columns.Column
	// known is keyed by a hash of a location's codes and numbers in this record.
	known dense.Table[uint64, *Location]
	// last is the stack of the row before.
	last Stack
}

func newStackReader(d *Decoder, named func(string) columns.Column) *stackReader {
	return &stackReader{
		decoder: d, ids: named("stack_id"), kinds: named("frame_kinds"),
		functions: named("stack"), systemNames: named("system_names"), files: named("files"),
		lines: named("lines"), startLines: named("start_lines"),
		binaries: named("binaries"), buildIDs: named("build_ids"), addresses: named("addresses"), fileOffsets: named("file_offsets"),
	}
}

// at takes the rows in order.
func (r *stackReader) at(row int) Stack {
	if id := r.ids.Int64(row); row == 0 || id == 0 || id != r.ids.Int64(row-1) {
		r.last = r.read(row)
	}
	return r.last
}

func (r *stackReader) read(row int) Stack {
	if stack, found := r.decoder.stacks[r.ids.Int64(row)]; found && r.ids.Present() {
		return stack
	}
	start, end := r.functions.Span(row)
	kinds := r.kinds.Text(row)
	locations := make([]*Location, 0, end-start)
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
	if r.ids.Int64(row) != 0 && r.functions.Present() { // A record that others built may leave its IDs at 0.
		r.decoder.remember(r.ids.Int64(row), stack)
	}
	return stack
}

// location returns the location whose frames lie from first to last in the lists.
func (r *stackReader) location(first, last int, kind byte) *Location {
	pair := func(a, b int32) uint64 { return uint64(a)<<32 | uint64(uint32(b)) }
	hash := dense.Mix(uint64(r.addresses.Int64(last)), pair(r.binaries.Int32(last), r.buildIDs.Int32(last)))
	for i := first; i <= last; i++ {
		hash = dense.Mix(hash+pair(r.functions.Int32(i), r.systemNames.Int32(i)), pair(r.lines.Int32(i), r.startLines.Int32(i)))
		hash = dense.Mix(hash, pair(r.files.Int32(i), int32(kind)<<1|int32(flagByte(r.fileOffsets.Bool(i)))))
	}
	place, isNew := r.known.Place(hash, hash)
	if isNew {
		r.known.Values[place] = r.readLocation(first, last, kind)
	}
	return r.known.Values[place]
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
