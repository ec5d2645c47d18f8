package aggregate

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/schemas/tables"
)

// Bounds on one record, which becomes one row group. They hold it to some tens of megabytes.
const (
	maxRecordRows        = 1 << 16
	maxRecordFrames      = 1 << 19
	maxRecordFoldedBytes = 32 << 20
	// maxRecordEntries bounds the labels and comments, which each row repeats.
	maxRecordEntries = 1 << 20
	// Roll-ups are kept longest and are made one at a time, so they get larger records, which compress better.
	maxRollUpFrames = 1 << 20
)

// Samples yields a day's rows as records of the samples table, with the named columns or else all.
//
// With all columns, as for a file, rows are ordered by service, event and stack. Readers
// can then skip other services, and equal stacks lie together, where they compress best.
func (t *Tally) Samples(date time.Time, names ...string) iter.Seq[arrow.Record] {
	return func(yield func(arrow.Record) bool) {
		schema := columns.Project(tables.Samples(), names...)
		frames, series := newFrameTable(t.locations.Values), seriesColumns(t.series.Values)
		chunk := samplesChunk{tally: t, frames: frames, series: series}
		rest := t.rowsOf(date.UnixMicro())
		if len(names) == 0 {
			rest = t.sorted(rest)
		}
		for len(rest) > 0 {
			rest = chunk.fill(rest)
			if !yield(columns.RecordInParallel(schema, len(chunk.rows), chunk.column)) {
				return
			}
		}
	}
}

func (t *Tally) rowsOf(day int64) []int32 {
	rows := make([]int32, 0, len(t.rows.Keys))
	for place, row := range t.rows.Keys {
		if row.time >= day && row.time < day+dayMicros {
			rows = append(rows, int32(place))
		}
	}
	return rows
}

func (t *Tally) sorted(rows []int32) []int32 {
	stackRanks := t.rankStacks()
	seriesRanks, groupRanks := rankSeries(t.series.Values)

	type sortKey struct {
		groupAndStack uint64
		time          int64
		series, place int32
	}
	keys := each(rows, func(place int32) sortKey {
		row := t.rows.Keys[place]
		return sortKey{uint64(groupRanks[row.series])<<32 | uint64(stackRanks[row.stack]), row.time, seriesRanks[row.series], place}
	})
	slices.SortFunc(keys, func(a, b sortKey) int {
		if a.groupAndStack != b.groupAndStack {
			return cmp.Compare(a.groupAndStack, b.groupAndStack)
		}
		return cmp.Or(cmp.Compare(a.series, b.series), cmp.Compare(a.time, b.time), cmp.Compare(a.place, b.place))
	})
	return each(keys, func(key sortKey) int32 { return key.place })
}

// rankStacks orders stacks from the root on, so that those with the same callers lie together.
func (t *Tally) rankStacks() []int32 {
	type sortKey struct{ function, address, id uint64 }
	keys := each(t.locations.Values, func(l *Location) sortKey {
		return sortKey{xxh3.HashString(l.Frames[len(l.Frames)-1].Function), l.Address, l.id}
	})
	locationRanks := ranks(len(keys), func(a, b int32) int {
		if keys[a].function != keys[b].function {
			return cmp.Compare(keys[a].function, keys[b].function)
		}
		return cmp.Or(cmp.Compare(keys[a].address, keys[b].address), cmp.Compare(keys[a].id, keys[b].id))
	})
	// As big-endian ranks, whole stacks compare as plain bytes.
	const rankBytes = 4
	texts := make([]byte, 0, rankBytes*len(t.stackLocations))
	for place := range int32(len(t.stacks.Keys)) {
		for _, location := range slices.Backward(t.stack(place)) {
			texts = binary.BigEndian.AppendUint32(texts, uint32(locationRanks[location]))
		}
	}
	spans := t.stacks.Values
	return ranks(len(spans), func(a, b int32) int {
		return bytes.Compare(texts[rankBytes*int(spans[a].start):rankBytes*int(spans[a].end)], texts[rankBytes*int(spans[b].start):rankBytes*int(spans[b].end)])
	})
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
	maxFrames := maxRecordFrames
	if c.tally.period >= hourMicros {
		maxFrames = maxRollUpFrames
	}
	c.offsets, c.rowFrames, c.foldedBytes = []int32{0}, slices.Grow(c.rowFrames[:0], min(len(c.tally.stackLocations), maxFrames+batch.MaxDepth)), 0
	n, entries, previous := 0, 0, int32(-1)
	for ; n < min(len(rows), maxRecordRows) && len(c.rowFrames) < maxFrames && c.foldedBytes < maxRecordFoldedBytes && entries < maxRecordEntries; n++ {
		key := c.tally.rows.Keys[rows[n]]
		stack := key.stack
		entries += c.tally.series.Values[key.series].entries()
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

// column is safe for concurrent use.
func (c *samplesChunk) column(field arrow.Field) columns.Column {
	keys, values := c.tally.rows.Keys, c.tally.rows.Values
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
		return numberColumn(c.rows, func(row int32) int64 { return int64(c.tally.stacks.Keys[keys[row].stack]) })
	case "unwind":
		return columns.Scalar(columns.Leaf{
			Int32s: each(c.rows, func(row int32) int32 { return keys[row].unwind }), Dictionary: &c.tally.reasons.Dictionary,
		})
	case "unwind_binary":
		return textColumn(c.rows, c.unwindBinary)
	case "leaf":
		return c.leaves()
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

func (c *samplesChunk) leaves() columns.Column {
	names := c.frames.column("stack").Leaves[0]
	codes := make([]int32, len(c.rows))
	for i := range codes {
		codes[i] = emptyText
		if c.offsets[i] < c.offsets[i+1] {
			codes[i] = names.Int32s[c.rowFrames[c.offsets[i]]]
		}
	}
	return columns.Scalar(columns.Leaf{Int32s: codes, Dictionary: names.Dictionary})
}

func (c *samplesChunk) unwindBinary(row int32) string {
	key := c.tally.rows.Keys[row]
	if stack := c.tally.stack(key.stack); len(stack) > 0 && c.tally.reasons.Text(key.unwind) != Complete {
		return c.tally.locations.Values[stack[len(stack)-1]].Binary
	}
	return ""
}

// stackText builds a column whose text depends on the stack alone. Stacks that differ only in their lines share one text.
func (c *samplesChunk) stackText(size int, appendText func(dst []byte, frames []int32) []byte) columns.Column {
	texts, known := &columns.Dictionary{Bytes: make([]byte, 0, size)}, map[xxh3.Uint128]int32{}
	codes := make([]int32, len(c.rows))
	for i, row := range c.rows {
		if i > 0 && c.tally.rows.Keys[row].stack == c.tally.rows.Keys[c.rows[i-1]].stack {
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
