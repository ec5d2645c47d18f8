package merge

import (
	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// edgeColumns is in the order by which edges are sorted.
var edgeColumns = []string{"binary", "build_id", "kind", "address", "target", "file_offset"}

// edges holds the items of the code table: addresses, and pairs of them.
type edges struct {
	entries
	// taken holds those of the record that is being built.
	taken []int32
}

func (e *edges) placeRows(record arrow.Record, places []int32) {
	from := named(record, e.names)
	hashes := e.hash(from, len(places))
	for row, hash := range hashes {
		if row > 0 && hash == hashes[row-1] {
			places[row] = places[row-1]
		} else {
			places[row] = e.place(from, row, hash)
		}
	}
}

func (e *edges) take(edge int32) (frames int) {
	e.taken = append(e.taken, edge)
	return 0
}

func (*edges) isFull() bool { return false }

func (e *edges) takenColumn(name string) columns.Compact {
	return columns.Compact{Entries: e.column(name).Take(e.taken)}
}

func (e *edges) dropTaken() { e.taken = e.taken[:0] }

func (e *edges) forget() { e.entries = entries{names: edgeColumns} }
