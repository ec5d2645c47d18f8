package aggregate

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/fleetprof/fleetprof/internal/limit/expansion"
	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/table/dense"
)

const (
	hourMicros = int64(time.Hour / time.Microsecond)
	dayMicros  = 24 * hourMicros
)

// What each kind of entry costs, with its share of the maps and of the slices' spare room.
const (
	bytesPerRow      = 176
	bytesPerCodeRow  = 176
	bytesPerStack    = 64
	bytesPerFrame    = 8
	bytesPerLocation = 512
	bytesPerName     = 160
	bytesPerSeries   = 1024
	bytesPerLabel    = 96
	// While it is written, a text lies in a column and in a page, and the page is compressed.
	writtenCopies = 3
)

// Tally adds up equal rows. Any number of goroutines may add to it. Its
// records may be read, from several goroutines too, once the adding is over.
type Tally struct {
	mu sync.Mutex
	// period is the span of one row, in microseconds.
	period int64
	bytes  int64
	// largestRow is the size of the largest stack as a row, and widestSeries that of the most labels.
	largestRow, widestSeries int64
	days                     map[int64]struct{}

	series    dense.Table[uint64, *Series]
	locations dense.Table[uint64, *Location]
	stacks    dense.Table[uint64, span]
	// stackLocations holds the stacks end to end, as places in locations.
	stackLocations []int32
	reasons        columns.Interner
	rows           dense.Table[rowKey, tallied]
	binaries       dense.Table[binaryKey, struct{}]
	code           dense.Table[codeKey, tallied]
}

type span struct{ start, end int32 }

type rowKey struct {
	time                  int64
	series, stack, unwind int32
}

func (k rowKey) hash() uint64 {
	return dense.Mix(uint64(k.time)+uint64(k.unwind), uint64(k.series)<<32|uint64(k.stack))
}

type tallied struct {
	Counts
	first int64
}

func (t *tallied) add(isNew bool, counts Counts, first int64) {
	if isNew || first < t.first {
		t.first = first
	}
	t.Add(counts)
}

// NewTally returns an empty tally whose rows each span a minute.
func NewTally() *Tally { return NewTallyBy(time.Minute) }

// NewTallyBy returns an empty tally whose rows each span a period that divides a day.
func NewTallyBy(period time.Duration) *Tally {
	return &Tally{period: max(period.Microseconds(), 1), days: map[int64]struct{}{}}
}

// Add counts rows, all at once. code holds the counts from branch stacks only:
// [Tally.Code] derives the others from the stacks. The tally keeps series and
// locations, but no slice.
func (t *Tally) Add(rows []Row, code []CodeRow) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var key rowKey
	for i := range rows {
		row := &rows[i]
		if i == 0 || row.Unwind != rows[i-1].Unwind {
			key.unwind = t.reasons.Intern(row.Unwind)
		}
		if i == 0 || row.Time < key.time || row.Time >= key.time+t.period {
			key.time = floor(row.Time, t.period)
			t.days[floor(row.Time, dayMicros)] = struct{}{}
		}
		key.series, key.stack = t.placeSeries(row.Series), t.placeStack(row.Stack)
		place, isNew := t.rows.Place(key.hash(), key)
		t.rows.Values[place].add(isNew, row.Counts, row.Time)
		if isNew {
			t.bytes += bytesPerRow
		}
	}
	for i := range code {
		t.addCode(&code[i])
	}
}

func (t *Tally) placeSeries(series *Series) int32 {
	place, isNew := t.series.Place(series.id, series.id)
	if isNew {
		t.series.Values[place] = series
		t.bytes += bytesPerSeries + writtenCopies*int64(series.bytes) + bytesPerLabel*int64(series.entries())
		t.widestSeries = max(t.widestSeries, expansion.Stack{}.RowBytes(series.entries()))
	}
	return place
}

func (t *Tally) placeStack(stack Stack) int32 {
	place, isNew := t.stacks.Place(stack.ID, stack.ID)
	if isNew {
		start := len(t.stackLocations)
		if cap(t.stackLocations) < start+len(stack.Locations) { // Doubling copies less than append would.
			t.stackLocations = slices.Grow(t.stackLocations, start+len(stack.Locations))
		}
		var size expansion.Stack
		for _, location := range stack.Locations {
			size.Add(expansion.Stack{Frames: int64(len(location.Frames)), TextBytes: location.textBytes})
			t.stackLocations = append(t.stackLocations, t.placeLocation(location))
		}
		t.largestRow = max(t.largestRow, size.RowBytes(0))
		t.stacks.Values[place] = span{int32(start), int32(len(t.stackLocations))}
		t.bytes += bytesPerStack + bytesPerFrame*int64(len(stack.Locations))
	}
	return place
}

func (t *Tally) placeLocation(location *Location) int32 {
	place, isNew := t.locations.Place(location.id, location.id)
	if isNew {
		t.locations.Values[place] = location
		t.bytes += bytesPerLocation + location.textBytes
		for _, frame := range location.Frames {
			t.bytes += bytesPerName + int64(len(frame.Function)+len(frame.SystemName)+len(frame.File))
		}
	}
	return place
}

// stack returns the places of a stack's locations, leaf first.
func (t *Tally) stack(place int32) []int32 {
	s := t.stacks.Values[place]
	return t.stackLocations[s.start:s.end]
}

// Bytes estimates the memory that the tally holds, and what writing it adds to that of an ordinary
// record. Records are cut to a bounded size, but only between rows, so the largest row counts whole.
func (t *Tally) Bytes() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.bytes + writtenCopies*(t.largestRow+t.widestSeries)
}

// Dates returns the UTC midnight of each day that has rows, in order.
func (t *Tally) Dates() []time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	var dates []time.Time
	for _, day := range slices.Sorted(maps.Keys(t.days)) {
		dates = append(dates, time.UnixMicro(day).UTC())
	}
	return dates
}

func floor(time, period int64) int64 {
	return time - (time%period+period)%period
}
