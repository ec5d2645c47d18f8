package merge

import (
	"slices"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/table/dense"
)

// frameReader finds the frames of one record among those of a merger, adding those that are new.
type frameReader struct {
	known   *entries
	lists   columns.FrameLists
	letters columns.Column
	// fields has frameColumns, with a row for each frame of the lists. The last holds kinds.
	fields []columns.Column
	// hashes leaves out a frame's kind, which only a stack's letters tell. kinds holds
	// the one with which it was last met, and places what it was then in known, plus 1.
	hashes        []uint64
	kinds, places []int32
}

func newFrameReader(known *entries, record arrow.Record) *frameReader {
	r := &frameReader{known: known, lists: columns.FrameListsOf(record), letters: columns.Named(record, "frame_kinds")}
	r.kinds, r.places = make([]int32, r.lists.Frames), make([]int32, r.lists.Frames)
	if record.Schema().HasField("stack") {
		for _, name := range frameColumns[:len(frameColumns)-1] {
			r.fields = append(r.fields, r.lists.Field(name))
		}
		r.fields = append(r.fields, columns.Scalar(columns.Leaf{Int32s: r.kinds}))
		r.hashes = known.hash(r.fields, r.lists.Frames)
	}
	return r
}

// appendStack appends the places of a row's frames, leaf first.
func (r *frameReader) appendStack(places []int32, row int) []int32 {
	start, end := r.lists.Span(row)
	if cap(places) < len(places)+end-start { // Doubling copies less than append would.
		places = slices.Grow(places, len(places)+end-start)
	}
	letters := r.letters.Text(row)
	for i, frame := range r.lists.Picks[start:end] {
		kind := int32(kindUser)
		if fromRoot := end - start - 1 - i; fromRoot < len(letters) {
			kind = int32(letters[fromRoot])
		}
		if r.places[frame] == 0 || r.kinds[frame] != kind {
			r.kinds[frame] = kind
			r.places[frame] = r.known.place(r.fields, int(frame), dense.Mix(r.hashes[frame], uint64(kind))) + 1
		}
		places = append(places, r.places[frame]-1)
	}
	return places
}
