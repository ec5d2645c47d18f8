package aggregate

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/table/dense"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/schemas/tables"
)

var codeKinds = []CodeKind{CodeSample, CodeCall, CodeRange, CodeBranch}

// Places in codeKinds.
const (
	codeSample = iota
	codeCall
)

type binaryKey struct {
	path, buildID string
	fileOffset    bool
}

func placeBinary(binaries *dense.Table[binaryKey, struct{}], binary binaryKey) int32 {
	place, _ := binaries.Place(xxh3.HashStringSeed(binary.buildID, xxh3.HashString(binary.path)), binary)
	return place
}

type codeKey struct {
	address, target uint64
	// hour counts from 1970, and kind is a place in codeKinds.
	hour, series, binary, kind int32
}

func (k *codeKey) hash() uint64 {
	return dense.Mix(dense.Mix(k.address, k.target+uint64(k.kind)<<60), uint64(k.series)<<32|uint64(uint32(k.hour+k.binary<<16)))
}

func (t *Tally) addCode(row *CodeRow) {
	binary := placeBinary(&t.binaries, binaryKey{row.Binary, row.BuildID, row.FileOffset})
	key := codeKey{row.Address, row.Target, hourOf(row.FirstSeen), t.placeSeries(row.Series), binary, int32(slices.Index(codeKinds, row.Kind))}
	place, isNew := t.code.Place(key.hash(), key)
	t.code.Values[place].add(isNew, Counts{Samples: row.Samples, Value: row.Value}, row.FirstSeen)
	if isNew {
		t.bytes += bytesPerCodeRow
		t.days[floor(row.FirstSeen, dayMicros)] = struct{}{}
	}
}

func hourOf(time int64) int32 { return int32(floor(time, hourMicros) / hourMicros) }

// Code yields a day's rows as records of the code table. It covers sampled
// events, in user binaries that have a build ID.
func (t *Tally) Code(date time.Time) iter.Seq[arrow.Record] {
	return func(yield func(arrow.Record) bool) {
		counts := new(codeCounts)
		series := seriesColumns(t.series.Values)
		seriesRanks, _ := rankSeries(t.series.Values)
		recordRows := maxRecordRows
		for _, s := range t.series.Values {
			recordRows = min(recordRows, max(maxRecordEntries/max(len(s.Labels), 1), 1))
		}
		t.countCode(date.UnixMicro(), seriesRanks, counts, func() bool {
			for rows := range slices.Chunk(counts.sorted(seriesRanks), recordRows) {
				record := columns.Record(tables.Code(), len(rows), func(field arrow.Field) columns.Column {
					return counts.column(field.Name, rows, series)
				})
				if !yield(record) {
					return false
				}
			}
			counts.rows.Reset()
			return true
		})
	}
}

// codeCounts holds some rows of the code table.
type codeCounts struct {
	binaries dense.Table[binaryKey, struct{}]
	rows     dense.Table[codeKey, tallied]
}

func (c *codeCounts) add(key codeKey, counts *tallied) {
	place, isNew := c.rows.Place(key.hash(), key)
	c.rows.Values[place].add(isNew, counts.Counts, counts.first)
}

// maxCodeRows bounds the rows that one series may gather before they are written, and later ones repeat their keys.
const maxCodeRows = 4 * maxRecordRows

// countCode counts a day into counts, and has emit empty them now and then, until that returns false.
//
// A stack gives a row for each of its calls, so the stacks of many hosts give far more rows than
// the tally has. No two series share a row, so it takes one series after another.
func (t *Tally) countCode(day int64, seriesRanks []int32, counts *codeCounts, emit func() bool) {
	for _, binary := range t.binaries.Keys {
		placeBinary(&counts.binaries, binary)
	}
	for i, key := range t.code.Keys {
		if floor(t.code.Values[i].first, dayMicros) == day {
			counts.add(key, &t.code.Values[i])
		}
		if len(counts.rows.Keys) >= maxRecordRows && !emit() {
			return
		}
	}
	sites, rows := each(t.locations.Values, counts.site), t.rowsOf(day)
	slices.SortFunc(rows, func(a, b int32) int {
		return cmp.Or(cmp.Compare(seriesRanks[t.rows.Keys[a].series], seriesRanks[t.rows.Keys[b].series]), cmp.Compare(a, b))
	})
	for i, place := range rows {
		row, held := t.rows.Keys[place], len(counts.rows.Keys)
		startsSeries := i == 0 || row.series != t.rows.Keys[rows[i-1]].series
		if (held >= maxCodeRows || startsSeries && held >= maxRecordRows/2) && !emit() {
			return
		}
		if t.series.Values[row.series].Kind == batch.Kind_KIND_SAMPLED {
			counts.addStack(t.stack(row.stack), sites, codeKey{hour: hourOf(row.time), series: row.series}, &t.rows.Values[place])
		}
	}
	emit()
}

// site is what the code table needs of a location. binary is -1 for code that it does not cover.
type site struct {
	address, function uint64
	binary            int32
}

func (c *codeCounts) site(l *Location) site {
	if l.Kernel || l.BuildID == "" {
		return site{binary: -1}
	}
	binary := placeBinary(&c.binaries, binaryKey{l.Binary, l.BuildID, l.FileOffset})
	return site{l.Address, cmp.Or(l.FunctionStart, l.Address), binary}
}

func (c *codeCounts) addStack(stack []int32, sites []site, key codeKey, counts *tallied) {
	for depth, location := range stack {
		here := sites[location]
		key.binary, key.address = here.binary, here.address
		switch {
		case here.binary < 0:
		case depth == 0:
			key.kind, key.target = codeSample, 0
			c.add(key, counts)
		case sites[stack[depth-1]].binary == here.binary:
			key.kind, key.target = codeCall, sites[stack[depth-1]].function
			c.add(key, counts)
		}
	}
}

// sorted returns the rows' places, ordered by binary and address.
func (c *codeCounts) sorted(seriesRanks []int32) []int32 {
	binaries, keys := c.binaries.Keys, c.rows.Keys
	binaryRanks := ranks(len(binaries), func(a, b int32) int {
		return cmp.Or(strings.Compare(binaries[a].path, binaries[b].path), strings.Compare(binaries[a].buildID, binaries[b].buildID))
	})
	return dense.Order(len(keys), func(a, b int32) int {
		x, y := &keys[a], &keys[b]
		switch {
		case x.binary != y.binary:
			return cmp.Compare(binaryRanks[x.binary], binaryRanks[y.binary])
		case x.kind != y.kind:
			return cmp.Compare(x.kind, y.kind)
		case x.address != y.address:
			return cmp.Compare(x.address, y.address)
		}
		return cmp.Or(cmp.Compare(x.target, y.target), cmp.Compare(seriesRanks[x.series], seriesRanks[y.series]), cmp.Compare(x.hour, y.hour))
	})
}

func (c *codeCounts) column(name string, rows []int32, series map[string]columns.Column) columns.Column {
	keys, values, binaries := c.rows.Keys, c.rows.Values, c.binaries.Keys
	pick := func(from columns.Column, place func(*codeKey) int32) columns.Column {
		return from.Take(each(rows, func(row int32) int32 { return place(&keys[row]) }))
	}
	binary := func(key *codeKey) int32 { return key.binary }
	switch name {
	case "time":
		return numberColumn(rows, func(row int32) int64 { return int64(keys[row].hour) * hourMicros })
	case "first_seen":
		return numberColumn(rows, func(row int32) int64 { return values[row].first })
	case "samples":
		return numberColumn(rows, func(row int32) int64 { return values[row].Samples })
	case "value":
		return numberColumn(rows, func(row int32) int64 { return values[row].Value })
	case "address":
		return numberColumn(rows, func(row int32) int64 { return int64(keys[row].address) })
	case "target":
		return numberColumn(rows, func(row int32) int64 { return int64(keys[row].target) })
	case "kind":
		return pick(textColumn(codeKinds, func(kind CodeKind) string { return string(kind) }), func(key *codeKey) int32 { return key.kind })
	case "binary":
		return pick(textColumn(binaries, func(b binaryKey) string { return b.path }), binary)
	case "build_id":
		return pick(textColumn(binaries, func(b binaryKey) string { return b.buildID }), binary)
	case "file_offset":
		return pick(flagColumn(binaries, func(b binaryKey) bool { return b.fileOffset }), binary)
	default:
		return pick(series[name], func(key *codeKey) int32 { return key.series })
	}
}
