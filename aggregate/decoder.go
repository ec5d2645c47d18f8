package aggregate

import (
	"cmp"
	"iter"
	"strings"
	"sync"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/table/dense"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/schemas/tables"
)

// Decoder turns records back into rows. A column that a record lacks reads as empty, and so does a null.
// A record whose columns cannot be read yields no rows, and sets [Decoder.Err].
//
// Equal series and equal locations come out as the same pointer, across
// records, and none refers to a record's memory. So a Decoder grows with the
// distinct stacks that it has seen. The zero value is ready for one goroutine to use.
type Decoder struct {
	texts     map[string]string
	series    map[uint64]*Series
	locations map[uint64]*Location
	// spelled is keyed by a hash of a location's texts and numbers that is quicker to take from a record than its ID.
	spelled dense.Table[uint64, *Location]
	// stacks is keyed by the stack_id column.
	stacks dense.Table[uint64, Stack]
	bytes  int64
	err    error
}

func (d *Decoder) init() {
	if d.texts == nil {
		*d = Decoder{err: d.err, texts: map[string]string{}, series: map[uint64]*Series{}, locations: map[uint64]*Location{}}
	}
}

// Err says why a record could not be read, or is nil.
func (d *Decoder) Err() error { return d.err }

// The schemas are built once, since a query reads many records.
var samplesSchema, codeSchema = sync.OnceValue(tables.Samples), sync.OnceValue(tables.Code)

// open returns a record in the form that [columns.Named] reads, or nil if it cannot be read.
func (d *Decoder) open(record arrow.Record, schema *arrow.Schema) arrow.Record {
	d.init()
	record, err := columns.Conform(record, schema)
	if err != nil {
		d.err = cmp.Or(d.err, err)
		return nil
	}
	return record
}

// Bytes estimates the memory that the decoder holds.
func (d *Decoder) Bytes() int64 { return d.bytes }

// Knows reports whether the decoder has seen the stack with this stack_id. A
// record of such stacks decodes whole even if it lacks the list columns.
func (d *Decoder) Knows(stackID uint64) bool {
	_, found := d.stacks.Find(stackID, stackID)
	return found
}

// Retain forgets all but the given stacks. Their locations go on coming out as the same pointers.
func (d *Decoder) Retain(stacks []Stack) {
	*d = Decoder{err: d.err}
	d.init()
	for _, stack := range stacks {
		if d.Knows(stack.ID) {
			continue
		}
		d.remember(stack.ID, stack)
		for _, location := range stack.Locations {
			if d.locations[location.id] == nil {
				d.locations[location.id] = location
				d.bytes += bytesPerLocation + bytesPerName*int64(len(location.Frames))
			}
		}
	}
}

func (d *Decoder) remember(stackID uint64, stack Stack) {
	place, _ := d.stacks.Place(stackID, stackID)
	d.stacks.Values[place] = stack
	d.bytes += 2*bytesPerStack + bytesPerFrame*int64(cap(stack.Locations))
}

// keep returns a copy of a text that does not hold on to its record.
func (d *Decoder) keep(text string) string {
	kept, found := d.texts[text]
	if !found {
		kept = strings.Clone(text)
		d.texts[kept] = kept
		d.bytes += int64(len(kept)) + bytesPerName/2
	}
	return kept
}

// Samples yields the rows of a record of the samples table. The Row is reused.
func (d *Decoder) Samples(record arrow.Record) iter.Seq[*Row] {
	return func(yield func(*Row) bool) {
		record := d.open(record, samplesSchema())
		if record == nil {
			return
		}
		named := func(name string) columns.Column { return columns.Named(record, name) }
		time, samples, value, snapshots, unwind := named("time"), named("samples"), named("value"), named("snapshots"), named("unwind")
		series, stacks := newSeriesReader(d, named, int(record.NumRows())), newStackReader(d, record)
		var row Row
		var reason string
		for i := range int(record.NumRows()) {
			row.Time, row.Series, row.Stack = time.Int64(i), series.at(i), stacks.at(i)
			row.Counts = Counts{samples.Int64(i), value.Int64(i), snapshots.Int64(i)}
			if i == 0 || unwind.Int32(i) != unwind.Int32(i-1) {
				reason = d.keep(unwind.Text(i))
			}
			row.Unwind = reason
			if !yield(&row) {
				return
			}
		}
	}
}

// Code yields the rows of a record of the code table. The CodeRow is reused.
func (d *Decoder) Code(record arrow.Record) iter.Seq[*CodeRow] {
	return func(yield func(*CodeRow) bool) {
		record := d.open(record, codeSchema())
		if record == nil {
			return
		}
		named := func(name string) columns.Column { return columns.Named(record, name) }
		first, samples, value := named("first_seen"), named("samples"), named("value")
		path, buildID, kind := named("binary"), named("build_id"), named("kind")
		address, target, fileOffset := named("address"), named("target"), named("file_offset")
		series := newSeriesReader(d, named, int(record.NumRows()))
		var row CodeRow
		for i := range int(record.NumRows()) {
			if i == 0 || path.Int32(i) != path.Int32(i-1) || buildID.Int32(i) != buildID.Int32(i-1) || kind.Int32(i) != kind.Int32(i-1) {
				row.Binary, row.BuildID, row.Kind = d.keep(path.Text(i)), d.keep(buildID.Text(i)), CodeKind(d.keep(kind.Text(i)))
			}
			row.FirstSeen, row.Series, row.Samples, row.Value = first.Int64(i), series.at(i), samples.Int64(i), value.Int64(i)
			row.Address, row.Target, row.FileOffset = uint64(address.Int64(i)), uint64(target.Int64(i)), fileOffset.Bool(i)
			if !yield(&row) {
				return
			}
		}
	}
}

// seriesReader finds the series of each row of one record.
type seriesReader struct {
	decoder                                       *Decoder
	texts                                         []columns.Column
	arch, kind, period, labels, numeric, comments columns.Column
	// hashes has a hash of each row's codes and numbers in those columns, and known is keyed by it.
	hashes []uint64
	known  dense.Table[uint64, *Series]
}

func newSeriesReader(d *Decoder, named func(string) columns.Column, rows int) *seriesReader {
	r := &seriesReader{
		decoder: d, hashes: make([]uint64, rows),
		arch: named("arch"), kind: named("kind"), period: named("period"),
		labels: named("labels"), numeric: named("numeric_labels"), comments: named("comments"),
	}
	for _, text := range seriesTexts {
		r.texts = append(r.texts, named(text.column))
	}
	for _, column := range append([]columns.Column{r.arch, r.kind, r.period, r.labels, r.numeric, r.comments}, r.texts...) {
		for _, leaf := range column.Leaves {
			if column.Offsets == nil && leaf.Dictionary != nil && leaf.Dictionary.Len() == 1 {
				continue
			}
			mixRows(r.hashes, column.Offsets, leaf.Int32s)
			mixRows(r.hashes, column.Offsets, leaf.Int64s)
		}
	}
	return r
}

// mixRows mixes the values of each row into its hash. offsets is nil for one value a row.
func mixRows[T int32 | int64](hashes []uint64, offsets []int32, values []T) {
	switch {
	case len(values) == 0:
	case offsets == nil:
		for row, value := range values {
			hashes[row] = dense.Mix(hashes[row], uint64(value))
		}
	default:
		for row, hash := range hashes {
			list := values[offsets[row]:offsets[row+1]]
			for _, value := range list {
				hash = dense.Mix(hash, uint64(value))
			}
			hashes[row] = dense.Mix(hash, uint64(len(list)))
		}
	}
}

func (r *seriesReader) at(row int) *Series {
	place, isNew := r.known.Place(r.hashes[row], r.hashes[row])
	if isNew {
		r.known.Values[place] = r.decoder.shareSeries(NewSeries(r.read(row)))
	}
	return r.known.Values[place]
}

func (d *Decoder) shareSeries(series *Series) *Series {
	if known, found := d.series[series.id]; found {
		return known
	}
	d.series[series.id] = series
	d.bytes += bytesPerSeries
	return series
}

func (r *seriesReader) read(row int) *batch.Series {
	keep := r.decoder.keep
	s := &batch.Series{Period: r.period.Int64(row), Labels: map[string]string{}}
	for i, text := range seriesTexts {
		*text.field(s) = keep(r.texts[i].Text(row))
	}
	for arch := range batch.Arch_name {
		if batch.Arch(arch).Name() == r.arch.Text(row) {
			s.Arch = batch.Arch(arch)
		}
	}
	for kind, name := range kindNames {
		if name == r.kind.Text(row) {
			s.Kind = kind
		}
	}
	for i, end := r.labels.Span(row); i < end; i++ {
		s.Labels[keep(r.labels.Text(i))] = keep(r.labels.Leaves[1].Text(i))
	}
	for i, end := r.comments.Span(row); i < end; i++ {
		s.Comments = append(s.Comments, keep(r.comments.Text(i)))
	}
	for i, end := r.numeric.Span(row); i < end; i++ {
		s.NumericLabels = append(s.NumericLabels, &batch.NumericLabel{
			Key: keep(r.numeric.Text(i)), Value: r.numeric.Leaves[1].Int64s[i], Unit: keep(r.numeric.Leaves[2].Text(i)),
		})
	}
	return s
}
