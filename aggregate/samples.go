package aggregate

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/internal/columns"
	"github.com/fleetprof/fleetprof/schemas/tables"
)

// Bounds on one record, which becomes one row group. They hold it to some tens of megabytes.
const (
	maxRecordRows        = 1 << 16
	maxRecordFrames      = 1 << 20
	maxRecordFoldedBytes = 32 << 20
)

// Samples yields a day's rows as records of the samples table, with the named columns or else all.
//
// Rows are ordered by service, event and stack. Readers can then skip other
// services, and equal stacks lie together, where they compress best.
func (t *Tally) Samples(date time.Time, names ...string) iter.Seq[arrow.Record] {
	return func(yield func(arrow.Record) bool) {
		schema := columns.Project(tables.Samples(), names...)
		frames, series := newFrameTable(t.locations.values), seriesColumns(t.series.values)
		for rest := t.sortedRows(date.UnixMicro()); len(rest) > 0; {
			chunk := samplesChunk{tally: t, frames: frames, series: series}
			rest = chunk.fill(rest)
			if !yield(columns.Record(schema, len(chunk.rows), chunk.column)) {
				return
			}
		}
	}
}

func (t *Tally) sortedRows(day int64) []int32 {
	locations, series := t.locations.values, t.series.values
	locationRanks := ranks(len(locations), func(a, b int32) int {
		x, y := locations[a], locations[b]
		return cmp.Or(
			strings.Compare(x.Frames[len(x.Frames)-1].Function, y.Frames[len(y.Frames)-1].Function),
			cmp.Compare(x.Address, y.Address), cmp.Compare(x.id, y.id))
	})
	stackRanks := ranks(len(t.stacks.keys), func(a, b int32) int {
		x, y := t.stack(a), t.stack(b)
		for i, j := len(x)-1, len(y)-1; i >= 0 && j >= 0; i, j = i-1, j-1 {
			if x[i] != y[j] {
				return cmp.Compare(locationRanks[x[i]], locationRanks[y[j]])
			}
		}
		return len(x) - len(y)
	})
	seriesRanks, groupRanks := rankSeries(series)

	type sortKey struct {
		groupAndStack uint64
		time          int64
		series, place int32
	}
	var keys []sortKey
	for place, row := range t.rows.keys {
		if floor(row.time, dayMicros) == day {
			keys = append(keys, sortKey{
				uint64(groupRanks[row.series])<<32 | uint64(stackRanks[row.stack]), row.time, seriesRanks[row.series], int32(place),
			})
		}
	}
	slices.SortFunc(keys, func(a, b sortKey) int {
		if a.groupAndStack != b.groupAndStack {
			return cmp.Compare(a.groupAndStack, b.groupAndStack)
		}
		return cmp.Or(cmp.Compare(a.series, b.series), cmp.Compare(a.time, b.time), cmp.Compare(a.place, b.place))
	})
	return each(keys, func(key sortKey) int32 { return key.place })
}

// rankSeries orders series. Those of one service and event share a group, whose rank is that of its first.
func rankSeries(all []*Series) (seriesRanks, groupRanks []int32) {
	seriesRanks = ranks(len(all), func(a, b int32) int {
		x, y := all[a], all[b]
		return cmp.Or(strings.Compare(x.Service, y.Service), strings.Compare(x.Event, y.Event), strings.Compare(x.Host, y.Host), cmp.Compare(x.id, y.id))
	})
	firsts := map[[2]string]int32{}
	for i, s := range all {
		if first, found := firsts[[2]string{s.Service, s.Event}]; !found || seriesRanks[i] < first {
			firsts[[2]string{s.Service, s.Event}] = seriesRanks[i]
		}
	}
	return seriesRanks, each(all, func(s *Series) int32 { return firsts[[2]string{s.Service, s.Event}] })
}

// samplesChunk builds the columns of one record.
type samplesChunk struct {
	tally  *Tally
	frames *frameTable
	series map[string]columns.Column

	// rows holds places in the tally.
	rows []int32
	// rowFrames holds each row's stack as places in frames, and offsets where each begins.
	rowFrames, offsets []int32
	// foldedBytes is the room that the distinct stacks take as text.
	foldedBytes int
}

// fill takes as many rows as one record holds, and returns the others.
func (c *samplesChunk) fill(rows []int32) (rest []int32) {
	c.offsets = []int32{0}
	n, previous := 0, int32(-1)
	for ; n < min(len(rows), maxRecordRows) && len(c.rowFrames) < maxRecordFrames && c.foldedBytes < maxRecordFoldedBytes; n++ {
		stack := c.tally.rows.keys[rows[n]].stack
		for _, location := range c.tally.stack(stack) {
			for frame := c.frames.starts[location]; frame < c.frames.starts[location+1]; frame++ {
				c.rowFrames = append(c.rowFrames, frame)
				if stack != previous {
					c.foldedBytes += len(c.frames.folded[frame]) + 1
				}
			}
		}
		c.offsets, previous = append(c.offsets, int32(len(c.rowFrames))), stack
	}
	c.rows = rows[:n]
	return rows[n:]
}

func (c *samplesChunk) column(field arrow.Field) columns.Column {
	keys, values := c.tally.rows.keys, c.tally.rows.values
	switch field.Name {
	case "time":
		return numberColumn(c.rows, func(row int32) int64 { return keys[row].time })
	case "samples":
		return numberColumn(c.rows, func(row int32) int64 { return values[row].Samples })
	case "value":
		return numberColumn(c.rows, func(row int32) int64 { return values[row].Value })
	case "snapshots":
		return numberColumn(c.rows, func(row int32) int64 { return values[row].Snapshots })
	case "stack_id":
		return numberColumn(c.rows, func(row int32) int64 { return int64(c.tally.stacks.keys[keys[row].stack]) })
	case "unwind":
		return columns.Scalar(columns.Leaf{
			Int32s: each(c.rows, func(row int32) int32 { return keys[row].unwind }), Dictionary: &c.tally.reasons.Dictionary,
		})
	case "unwind_binary":
		return textColumn(c.rows, c.unwindBinary)
	case "leaf":
		return textColumn(c.rows, c.leaf)
	case "folded":
		return c.stackText(c.foldedBytes, c.frames.appendFolded)
	case "frame_kinds":
		return c.stackText(len(c.rowFrames), c.frames.appendKinds)
	}
	if perSeries, found := c.series[field.Name]; found {
		return perSeries.Take(each(c.rows, func(row int32) int32 { return keys[row].series }))
	}
	perFrame := c.frames.column(field.Name)
	return listColumn(c.offsets, perFrame.Take(c.rowFrames))
}

func (c *samplesChunk) leaf(row int32) string {
	if stack := c.tally.stack(c.tally.rows.keys[row].stack); len(stack) > 0 {
		return c.tally.locations.values[stack[0]].Frames[0].Function
	}
	return ""
}

func (c *samplesChunk) unwindBinary(row int32) string {
	key := c.tally.rows.keys[row]
	if stack := c.tally.stack(key.stack); len(stack) > 0 && c.tally.reasons.Text(key.unwind) != Complete {
		return c.tally.locations.values[stack[len(stack)-1]].Binary
	}
	return ""
}

// stackText builds a column whose text depends on the stack alone. Stacks that differ only in their lines share one text.
func (c *samplesChunk) stackText(size int, appendText func(dst []byte, frames []int32) []byte) columns.Column {
	texts, known := &columns.Dictionary{Bytes: make([]byte, 0, size)}, map[xxh3.Uint128]int32{}
	codes := make([]int32, len(c.rows))
	for i, row := range c.rows {
		if i > 0 && c.tally.rows.keys[row].stack == c.tally.rows.keys[c.rows[i-1]].stack {
			codes[i] = codes[i-1]
			continue
		}
		extended := appendText(texts.Bytes, c.rowFrames[c.offsets[i]:c.offsets[i+1]])
		hash := xxh3.Hash128(extended[len(texts.Bytes):])
		code, found := known[hash]
		if !found {
			texts.Bytes = extended
			code = texts.End()
			known[hash] = code
		}
		codes[i] = code
	}
	return columns.Scalar(columns.Leaf{Int32s: codes, Dictionary: texts})
}
