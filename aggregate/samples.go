package aggregate

import (
	"iter"
	"slices"
	"time"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/advice"
	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/table/counts"
	"github.com/fleetprof/fleetprof/schemas/tables"
)

// maxChosenRows bounds a record of chosen columns, which is read at once and not stored.
const maxChosenRows = 1 << 16

// Samples yields a day's rows as records of the samples table, with the named columns or else all.
//
// With all columns, as for a file, rows are ordered by service, event and stack. Readers
// can then skip other services, and equal stacks lie together, where they compress best.
func (t *Tally) Samples(date time.Time, names ...string) iter.Seq[arrow.Record] {
	return func(yield func(arrow.Record) bool) {
		schema := columns.Project(tables.Samples(), names...)
		chunk := samplesChunk{tally: t, frames: newFrameTable(t.locations.Values), series: newSeriesRuns(t.series.Values), maxRows: columns.MaxRows}
		var stackRanks []int32
		if len(names) == 0 {
			stackRanks = t.rankStacks()
		} else {
			stackRanks, chunk.maxRows = columns.NumbersBelow(len(t.stacks.Keys)), maxChosenRows
		}
		emit := func() bool {
			record := columns.CompactRecord(schema, len(chunk.times), chunk.column)
			chunk.reset()
			return yield(record)
		}
		for section := range newRowOrder(t, date.UnixMicro()).Sections(&t.rows, stackRanks) {
			for len(section) > 0 {
				section = chunk.fill(section)
				isWorthSkipping := len(chunk.times) >= columns.MinSectionRows || chunk.lists.Frames() >= columns.MinSectionFrames
				if (len(section) > 0 || isWorthSkipping) && !emit() {
					return
				}
			}
		}
		if len(chunk.times) > 0 {
			emit()
		}
	}
}

// samplesChunk builds the columns of one record.
type samplesChunk struct {
	tally   *Tally
	frames  *frameTable
	series  *seriesRuns
	maxRows int
	lists   columns.Stacks
	// stackFrames is memory that startRun reuses.
	stackFrames []int32
	chunkRows
}

// chunkRows is the part of a chunk that its record keeps.
type chunkRows struct {
	times, samples, values, snapshots []int64
	reasons                           []int32
	// stacks has the place of a stack for each of stackRuns.
	stacks    []int32
	stackRuns []columns.Run
	// rowFrames and entries count the lists of all rows.
	rowFrames, entries int
}

// reset starts another record.
func (c *samplesChunk) reset() {
	c.chunkRows = chunkRows{}
	c.lists.Reset()
	c.series.reset()
}

// fill takes as many rows as the record has room for, and returns the others.
func (c *samplesChunk) fill(rows []counts.Sorted) (rest []counts.Sorted) {
	t := c.tally
	taken := rows[:min(len(rows), c.maxRows-len(c.times))]
	c.times, c.samples, c.values = slices.Grow(c.times, len(taken)), slices.Grow(c.samples, len(taken)), slices.Grow(c.values, len(taken))
	c.reasons, c.series.runs = slices.Grow(c.reasons, len(taken)), slices.Grow(c.series.runs, len(taken))
	var fetched [256]counts.Row
	functions, depth := c.frames.field("stack"), 0
	for i, sorted := range taken {
		if i%len(fetched) == 0 {
			t.rows.Fetch(fetched[:], taken[i:])
		}
		row := &fetched[i%len(fetched)]
		startsRun := i == 0 || sorted.Rank() != taken[i-1].Rank()
		if c.rowFrames >= columns.MaxFrames || c.entries >= columns.MaxEntries || startsRun && c.lists.IsFull() {
			return rows[i:]
		}
		if startsRun {
			depth = c.startRun(row.Item, functions)
		}
		c.stackRuns[len(c.stackRuns)-1].Rows++
		origin := &t.origins.Keys[row.Origin]
		c.rowFrames, c.entries = c.rowFrames+depth, c.entries+c.series.add(origin.series)
		if snapshots := t.rows.SnapshotsAt(sorted.Place()); snapshots != 0 {
			c.snapshots = append(padded(c.snapshots, len(c.times)), snapshots)
		}
		c.times, c.samples, c.values, c.reasons = append(c.times, origin.time), append(c.samples, row.Samples), append(c.values, row.Value), append(c.reasons, origin.unwind)
	}
	return rows[len(taken):]
}

func padded(numbers []int64, length int) []int64 {
	return append(numbers, make([]int64, length-len(numbers))...)
}

// startRun adds a stack, and returns its number of frames.
func (c *samplesChunk) startRun(stack int32, functions *columns.Leaf) int {
	frames, starts := c.stackFrames[:0], c.frames.starts
	for _, location := range c.tally.stack(stack) {
		for frame, end := starts[location], starts[location+1]; frame < end; frame++ {
			frames = append(frames, frame)
		}
	}
	c.lists.Add(frames, functions)
	c.stackRuns = append(c.stackRuns, columns.Run{Entry: int32(len(c.stacks))})
	c.stacks, c.stackFrames = append(c.stacks, stack), frames
	return len(frames)
}

func (c *samplesChunk) column(field arrow.Field) columns.Compact {
	switch field.Name {
	case "time":
		return numbersByRow(c.times)
	case "samples":
		return numbersByRow(c.samples)
	case "value":
		return numbersByRow(c.values)
	case "snapshots":
		if c.snapshots == nil {
			return columns.Compact{Entries: columns.Scalar(columns.Leaf{Int64s: []int64{0}}), Runs: []columns.Run{{Rows: int32(len(c.times))}}}
		}
		return numbersByRow(padded(c.snapshots, len(c.times)))
	case "unwind":
		reasons := c.tally.reasons.Dictionary
		return columns.Compact{Entries: columns.Scalar(columns.Leaf{Int32s: c.reasons, Dictionary: &reasons})}
	case "unwind_binary":
		return c.unwindBinaries()
	}
	if column, found := c.series.column(field.Name); found {
		return column
	}
	column := c.stackColumn(field.Name)
	column.Runs = c.stackRuns
	return column
}

// stackColumn returns a column with an entry for each of c.stacks.
func (c *samplesChunk) stackColumn(name string) columns.Compact {
	switch name {
	case "stack_id":
		return columns.Compact{Entries: numberColumn(c.stacks, func(stack int32) int64 { return int64(c.tally.stacks.Keys[stack]) })}
	case "leaf":
		return c.lists.Leaves(c.frames.field("stack"), emptyText)
	case "folded":
		return c.lists.Folded(new(columns.Dictionary))
	case "frame_kinds":
		return c.lists.Letters(new(columns.Dictionary), c.frames.field(name))
	default:
		return c.lists.List(c.frames.field(name))
	}
}

// unwindBinaries gives the binary in which a walk stopped early.
func (c *samplesChunk) unwindBinaries() columns.Compact {
	list := c.stackColumn("binaries")
	binaries, offsets, reasons := list.Entries.Leaves[0], list.Entries.Offsets, c.reasons
	cut := each(columns.NumbersBelow(c.tally.reasons.Len()), func(reason int32) bool { return c.tally.reasons.Text(reason) != Complete })
	codes := make([]int32, len(reasons))
	row := 0
	for i, run := range c.stackRuns {
		for range run.Rows {
			if cut[reasons[row]] && offsets[i] < offsets[i+1] {
				frames := list.Picks[offsets[i]:offsets[i+1]]
				stop := advice.StopFrame(c.tally.reasons.Text(reasons[row]), len(frames), func(depth int) string { return binaries.Text(int(frames[depth])) })
				codes[row] = binaries.Int32s[frames[stop]]
			}
			row++
		}
	}
	return columns.Compact{Entries: columns.Scalar(columns.Leaf{Int32s: codes, Dictionary: binaries.Dictionary})}
}
