package aggregate

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/fleetprof/fleetprof/internal/limit/expansion"
	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/table/counts"
	"github.com/fleetprof/fleetprof/internal/table/dense"
)

const (
	hourMicros = int64(time.Hour / time.Microsecond)
	dayMicros  = 24 * hourMicros
)

// What each kind of entry costs, with its share of the maps and of the slices' spare room.
const (
	bytesPerOrigin   = 128
	bytesPerEdge     = 160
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
// records may be read, from several goroutines too, once the adding is over; until then, take a [Tally.Snapshot].
type Tally struct {
	mu sync.Mutex
	// period is the span of one row, in microseconds.
	period   int64
	bytes    int64
	progress Progress
	// largestRow is the size of the largest stack as a row, and widestSeries that of the most labels.
	largestRow, widestSeries int64
	days                     map[int64]struct{}

	series    dense.Table[uint64, *Series]
	locations dense.Table[uint64, *Location]
	stacks    dense.Table[uint64, span]
	// stackLocations holds the stacks end to end, as places in locations.
	stackLocations []int32
	reasons        columns.Interner
	origins        dense.Table[origin, struct{}]
	// rows counts stacks, and code counts edges.
	rows, code counts.Table
	edges      edgeTable
}

type span struct{ start, end int32 }

// An origin is all that tells a row from others of the same stack. Many rows share one.
type origin struct {
	time           int64
	series, unwind int32
	// hasNative says that the rows' edges are among the tally's own, and are not to be derived from their stacks.
	hasNative bool
}

// noReason is the code of "" in a tally's reasons.
const noReason = 0

// NewTally returns an empty tally whose rows each span a minute.
func NewTally() *Tally { return NewTallyBy(time.Minute) }

// NewTallyBy returns an empty tally whose rows each span a period that divides a day.
func NewTallyBy(period time.Duration) *Tally {
	t := &Tally{period: max(period.Microseconds(), 1), days: map[int64]struct{}{}}
	t.reasons.Intern("")
	return t
}

// Add counts rows, all at once. code holds the counts of branches and of the kernel:
// [Tally.Code] derives the others from the stacks. The tally keeps series and
// locations, but no slice.
func (t *Tally) Add(rows []Row, code []CodeRow) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.progress.Generation++
	var key counts.Key
	var start int64
	var reason int32
	for i := range rows {
		// Rows come by series from a batch, and by stack from a file. Either way, most look-ups can be left out.
		row, previous := &rows[i], &rows[max(i-1, 0)]
		sameOrigin := i > 0 && row.Series == previous.Series && (row.Native == nil) == (previous.Native == nil)
		if i == 0 || row.Unwind != previous.Unwind {
			reason, sameOrigin = t.reasons.Intern(row.Unwind), false
		}
		if i == 0 || row.Time < start || row.Time >= start+t.period {
			start, sameOrigin = floor(row.Time, t.period), false
			t.progress.include(start)
		}
		if !sameOrigin {
			key.Origin = t.placeOrigin(row.Series, origin{time: start, unwind: reason, hasNative: row.Native != nil})
		}
		if i == 0 || row.Stack.ID != previous.Stack.ID {
			key.Item = t.placeStack(row.Stack)
		}
		if counted := (counts.Sums{Samples: row.Samples, Value: row.Value, First: row.Time}); row.Snapshots == 0 {
			t.rows.Queue(key, counted)
		} else {
			t.rows.AddSnapshots(t.rows.Add(key, counted), row.Snapshots)
		}
		if row.Native != nil {
			t.addNative(row)
		}
	}
	t.rows.AddQueued()
	t.addCode(code)
}

func (t *Tally) placeOrigin(series *Series, o origin) int32 {
	o.series = t.placeSeries(series)
	place, isNew := t.origins.Place(dense.Mix(uint64(o.time)+uint64(o.unwind), series.id), o)
	if isNew {
		t.bytes += bytesPerOrigin
		t.days[floor(o.time, dayMicros)] = struct{}{}
	}
	return place
}

func (t *Tally) seriesOf(origin int32) *Series { return t.series.Values[t.origins.Keys[origin].series] }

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
	return t.bytes + t.rows.Bytes() + t.code.Bytes() + bytesPerEdge*int64(len(t.edges.edges.Keys)) + writtenCopies*(t.largestRow+t.widestSeries)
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
	rest := time % period
	if rest < 0 {
		rest += period
	}
	return time - rest
}
