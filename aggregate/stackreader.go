package aggregate

import (
	"hash/maphash"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v17/arrow"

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
	decoder    *Decoder
	ids, kinds columns.Column
	lists      columns.FrameLists
	// The fields have a row for each of the lists' frames.
	lines, startLines, addresses, fileOffsets         columns.Column
	functions, systemNames, files, binaries, buildIDs hashedTexts
	// met holds, for each of those frames, the last location that had it innermost.
	met []metLocation
	// last is the stack of the row before.
	last Stack
}

// A metLocation was read from the lists' picks from start up to end.
type metLocation struct {
	location   *Location
	start, end int32
	kind       byte
}

func newStackReader(d *Decoder, record arrow.Record) *stackReader {
	lists := columns.FrameListsOf(record)
	texts := func(name string) hashedTexts { return newHashedTexts(lists.Field(name)) }
	return &stackReader{
		decoder: d, ids: columns.Named(record, "stack_id"), kinds: columns.Named(record, "frame_kinds"), lists: lists, met: make([]metLocation, lists.Frames),
		functions: texts("stack"), systemNames: texts("system_names"), files: texts("files"),
		lines: lists.Field("lines"), startLines: lists.Field("start_lines"),
		binaries: texts("binaries"), buildIDs: texts("build_ids"), addresses: lists.Field("addresses"), fileOffsets: lists.Field("file_offsets"),
	}
}

// hashedTexts is a column with a hash of each text of its dictionary, which unlike its code is the same in every record.
type hashedTexts struct {
	columns.Column
	codes  []int32
	hashes []uint64
	// kept holds the decoder's copy of those texts that have been asked for.
	kept []string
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
	return hashedTexts{Column: column, codes: leaf.Int32s, hashes: hashes}
}

var textSeed = maphash.MakeSeed()

func (t *hashedTexts) hash(i int) uint64 {
	if t.codes == nil {
		return 0
	}
	return t.hashes[t.codes[i]]
}

// keep is [Decoder.keep] for a frame's text.
func (t *hashedTexts) keep(d *Decoder, i int) string {
	if t.codes == nil {
		return ""
	}
	if t.kept == nil {
		t.kept = make([]string, len(t.hashes))
	}
	kept := &t.kept[t.codes[i]]
	if *kept == "" && t.Text(i) != "" {
		*kept = d.keep(t.Text(i))
	}
	return *kept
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
	start, end := r.lists.Span(row)
	kinds := r.kinds.Text(row)
	locations := make([]*Location, 0, max(end-start-strings.Count(kinds, string(kindInlined)), 0))
	for i := start; i < end; i++ {
		kind := byte(kindUser)
		if fromRoot := end - 1 - i; fromRoot < len(kinds) {
			kind = kinds[fromRoot]
		}
		if kind != kindInlined || i == end-1 {
			locations, start = append(locations, r.location(int32(start), int32(i+1), kind)), i+1
		}
	}
	stack := NewStack(locations)
	if id != 0 && r.functions.Present() { // A record that others built may leave its IDs at 0.
		r.decoder.remember(id, stack)
	}
	return stack
}

// location returns the location whose frames lie from start up to end in the lists.
func (r *stackReader) location(start, end int32, kind byte) *Location {
	picks := r.lists.Picks
	met := &r.met[picks[start]]
	if met.kind != kind || met.end-met.start != end-start || end-start > 1 && !slices.Equal(picks[start:end], picks[met.start:met.end]) {
		*met = metLocation{r.lookUp(picks[start:end], kind), start, end, kind}
	}
	return met.location
}

func (r *stackReader) lookUp(picks []int32, kind byte) *Location {
	last := int(picks[len(picks)-1])
	hash := dense.Mix(dense.Mix(uint64(r.addresses.Int64(last)), r.binaries.hash(last)), r.buildIDs.hash(last))
	hash = dense.Mix(hash, uint64(kind)<<1|uint64(flagByte(r.fileOffsets.Bool(last))))
	for _, pick := range picks {
		i := int(pick)
		names := dense.Mix(dense.Mix(r.functions.hash(i), r.systemNames.hash(i)), r.files.hash(i))
		hash = dense.Mix(hash+names, uint64(r.lines.Int32(i))<<32|uint64(uint32(r.startLines.Int32(i))))
	}
	known := &r.decoder.spelled
	place, isNew := known.Place(hash, hash)
	if isNew {
		known.Values[place] = r.readLocation(picks, kind)
	}
	return known.Values[place]
}

func (r *stackReader) readLocation(picks []int32, kind byte) *Location {
	d, last := r.decoder, int(picks[len(picks)-1])
	frames := make([]Frame, 0, len(picks))
	for _, pick := range picks {
		i := int(pick)
		frames = append(frames, Frame{
			Function: r.functions.keep(d, i), SystemName: r.systemNames.keep(d, i), File: r.files.keep(d, i),
			Line: uint32(r.lines.Int32(i)), StartLine: uint32(r.startLines.Int32(i)),
		})
	}
	location := NewLocation(Location{
		Binary: r.binaries.keep(d, last), BuildID: r.buildIDs.keep(d, last),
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
