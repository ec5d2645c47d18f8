package archive

import (
	"math"
	"slices"
	"time"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// Group is the rows of one row group that a request selects. Its columns are
// read when first asked for, and only until the scan moves on.
type Group struct {
	file   *File
	group  parquet.RowGroup
	chunks []format.ColumnChunk
	schema *arrow.Schema
	read   map[string]columns.Column
	// asked holds the columns that the visitor has asked for. It is nil until the rows are selected.
	asked map[string]bool
	// rows is nil while every row is selected.
	rows []int32
}

// Len returns the number of selected rows.
func (g *Group) Len() int {
	if g.rows != nil {
		return len(g.rows)
	}
	return int(g.group.NumRows())
}

// Record returns the selected rows, with the named columns or else all. It may be kept.
func (g *Group) Record(names ...string) (arrow.Record, error) {
	schema := columns.Project(g.schema, names...)
	for _, field := range schema.Fields() {
		if _, err := g.whole(field.Name); err != nil {
			return nil, err
		}
	}
	if !slices.ContainsFunc(schema.Fields(), func(field arrow.Field) bool { return columns.IsFrameList(field.Name) }) {
		// Reading has checked all but that the lists of frames agree.
		return columns.CompactRecord(schema, g.Len(), func(field arrow.Field) columns.Compact {
			return columns.Compact{Entries: g.selected(g.read[field.Name])}
		}), nil
	}
	record := columns.Record(schema, g.Len(), func(field arrow.Field) columns.Column { return g.selected(g.read[field.Name]) })
	_, err := columns.Conform(record, schema) // A decoder would yield no rows of a record that fails here.
	return record, err
}

// Columns returns the selected rows of the named columns, in that order.
func (g *Group) Columns(names ...string) ([]columns.Column, error) {
	read := make([]columns.Column, len(names))
	for i, name := range names {
		column, err := g.whole(name)
		if err != nil {
			return nil, err
		}
		read[i] = g.selected(column)
	}
	return read, nil
}

func (g *Group) selected(column columns.Column) columns.Column {
	switch count := len(g.rows); {
	case g.rows == nil:
		return column
	case count > 0 && int(g.rows[count-1]-g.rows[0]) == count-1: // The rows of a service lie together.
		return column.Slice(int(g.rows[0]), int(g.rows[0])+count)
	default:
		return column.Take(g.rows)
	}
}

// Times returns the times of the earliest and the latest selected row.
func (g *Group) Times() (first, last time.Time, _ error) {
	if least, greatest, known := g.bounds("time"); known && g.rows == nil {
		return time.UnixMicro(least.Int64()).UTC(), time.UnixMicro(greatest.Int64()).UTC(), nil
	}
	read, err := g.Columns("time")
	if err != nil {
		return first, last, err
	}
	times := read[0].Leaves[0].Int64s
	return time.UnixMicro(slices.Min(times)).UTC(), time.UnixMicro(slices.Max(times)).UTC(), nil
}

// Hourly implements [Rows].
func (g *Group) Hourly() bool { return !g.file.rollUpOf.IsZero() }

// Splits implements [Rows].
func (g *Group) Splits(times ...time.Time) bool {
	return g.Hourly() && splitsAnHour(g.file.rollUpOf, times...)
}

func (g *Group) whole(name string) (column columns.Column, err error) {
	if g.asked != nil {
		g.asked[name] = true
	}
	column, found := g.read[name]
	if !found {
		fields, _ := g.schema.FieldsByName(name)
		if column, err = g.file.readColumn(g.group, fields[0]); err == nil {
			g.read[name] = column
		}
	}
	return column, err
}

// bounds returns the least and greatest value of a plain column, from the file's statistics.
func (g *Group) bounds(name string) (least, greatest parquet.Value, known bool) {
	if places := g.file.leaves[name]; len(places) == 1 {
		if chunk, ok := g.group.ColumnChunks()[places[0]].(*parquet.FileColumnChunk); ok {
			return chunk.Bounds()
		}
	}
	return least, greatest, false
}

// micros returns the request's times as the time column has them.
func (r *Request) micros() (from, to int64) {
	from, to = math.MinInt64, math.MaxInt64
	if !r.From.IsZero() {
		from = r.From.UnixMicro()
	}
	if !r.To.IsZero() {
		to = r.To.UnixMicro()
	}
	return from, to
}

// ruledOut reports whether the statistics show that a request selects no row.
func (g *Group) ruledOut(request *Request) bool {
	from, to := request.micros()
	first, last, known := g.bounds("time")
	return known && (last.Int64() < from || first.Int64() >= to) || slices.ContainsFunc(request.Select, g.excludes)
}

// filter narrows a group that is not ruled out to the rows that a request selects. Statistics settle what they can.
func (g *Group) filter(request *Request) error {
	from, to := request.micros()
	first, last, known := g.bounds("time")
	for _, matcher := range request.Select {
		if err := g.match(matcher); err != nil || g.Len() == 0 {
			return err
		}
	}
	if known && first.Int64() >= from && last.Int64() < to {
		return nil
	}
	times, err := g.whole("time")
	if err == nil {
		g.keep(func(row int) bool { return times.Int64(row) >= from && times.Int64(row) < to })
	}
	return err
}

// isColumn reports whether a selector's name means a text column. Any other name means a label.
func (g *Group) isColumn(name string) bool {
	fields, _ := g.schema.FieldsByName(name)
	return len(fields) > 0 && slices.Contains(SelectableColumns(), name)
}

// SelectableColumns names the columns that a selector can test, in the tables that have them.
func SelectableColumns() []string {
	return []string{"service", "host", "process", "arch", "event", "unit", "leaf", "unwind", "unwind_binary", "binary", "build_id"}
}

// IsSampleColumn reports whether a selector's name means a column of the samples table, and not a label.
func IsSampleColumn(name string) bool {
	return name != "binary" && name != "build_id" && slices.Contains(SelectableColumns(), name)
}

// matcherBounds returns the range of the values that a matcher tests, if the statistics give it.
func (g *Group) matcherBounds(matcher selector.Matcher) (least, greatest string, known bool) {
	if !g.isColumn(matcher.Name) {
		return "", "", false
	}
	return g.textBounds(matcher.Name)
}

func (g *Group) textBounds(name string) (least, greatest string, known bool) {
	low, high, known := g.bounds(name)
	return string(low.ByteArray()), string(high.ByteArray()), known
}

func (g *Group) excludes(matcher selector.Matcher) bool {
	least, greatest, known := g.matcherBounds(matcher)
	if least == greatest {
		return known && !matcher.Matches(least)
	}
	return matcher.Operator == "=" && (matcher.Value < least || matcher.Value > greatest)
}

func (g *Group) match(matcher selector.Matcher) error {
	if least, greatest, known := g.matcherBounds(matcher); known && least == greatest {
		return nil
	}
	if g.isColumn(matcher.Name) {
		column, err := g.whole(matcher.Name)
		if err == nil {
			matches := matchTexts(matcher, column.Leaves[0].Dictionary)
			g.keep(func(row int) bool { return matches[column.Int32(row)] })
		}
		return err
	}
	labels, err := g.whole("labels")
	if err != nil {
		return err
	}
	var events columns.Column
	if matcher.OnlyForEvent != "" {
		if events, err = g.whole("event"); err != nil {
			return err
		}
	}
	keys, values := labels.Leaves[0], labels.Leaves[1]
	isKey := matchTexts(selector.Equal("", matcher.Name), keys.Dictionary)
	matches, matchesAbsent := matchTexts(matcher, values.Dictionary), matcher.Matches("")
	g.keep(func(row int) bool {
		if events.Present() && events.Text(row) != matcher.OnlyForEvent {
			return true
		}
		for i, end := labels.Span(row); i < end; i++ {
			if isKey[keys.Int32s[i]] {
				return matches[values.Int32s[i]]
			}
		}
		return matchesAbsent
	})
	return nil
}

func matchTexts(matcher selector.Matcher, texts *columns.Dictionary) []bool {
	matches := make([]bool, texts.Len())
	for code := range matches {
		matches[code] = matcher.Matches(texts.Text(int32(code)))
	}
	return matches
}

func (g *Group) keep(wanted func(row int) bool) {
	kept := make([]int32, 0, g.Len())
	for i := range g.Len() {
		row := i
		if g.rows != nil {
			row = int(g.rows[i])
		}
		if wanted(row) {
			kept = append(kept, int32(row))
		}
	}
	if len(kept) < g.Len() {
		g.rows = kept
	}
}
