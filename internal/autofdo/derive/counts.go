// Package derive owns the way from rows of the code table to a compiler's profile:
// from addresses to functions, from samples to execution counts, and from instructions to source locations.
package derive

import (
	"cmp"
	"maps"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/format/eventname"
	"github.com/fleetprof/fleetprof/internal/table/dense"
)

// Counts adds up rows of the code table over times and hosts.
// It grows with the distinct addresses, not with the rows. The zero value is ready for one goroutine.
type Counts struct {
	decoder aggregate.Decoder
	builds  map[buildKey]*Build
	others  map[buildKey]int64 // the samples in builds that were not wanted

	// The last row came from source, and went into event and rows. Mostly the next one does too.
	source rowSource
	event  *eventCounts
	rows   *classRows
}

type buildKey struct{ name, buildID string }

// Build is what was counted in one binary with one build ID.
type Build struct {
	Name    string // the file name
	Path    string // one of its paths on the hosts
	BuildID string
	Arch    string
	events  map[string]*eventCounts
}

type eventCounts struct {
	hosts, services map[string]bool
	rows            map[rowClass]*classRows
	firstSeen       int64
	// traced says that the rows are from a trace, which has no samples.
	traced bool
}

// rowClass says what the addresses of a row mean.
type rowClass struct {
	kind       aggregate.CodeKind
	fileOffset bool
	kernelBase
}

// classRows holds counts by address and target.
type classRows struct {
	dense.Table[[2]uint64, rowCounts]
	total aggregate.Counts
}

type rowKey struct {
	*rowClass
	address, target uint64
}

type rowCounts struct {
	aggregate.Counts
	firstSeen int64
}

// rowSource is the fields of a row that decide where it is counted.
type rowSource struct {
	series          *aggregate.Series
	binary, buildID string
	kind            aggregate.CodeKind
	fileOffset      bool
}

// Add counts the rows of a record of the code table.
func (c *Counts) Add(record arrow.Record) {
	c.add(record, func(*aggregate.CodeRow) bool { return true })
}

func (c *Counts) add(record arrow.Record, keep func(*aggregate.CodeRow) bool) {
	for row := range c.decoder.Code(record) {
		if row.Samples > 0 && keep(row) {
			c.AddRow(row)
		}
	}
}

// AddRow counts one row, which has samples.
func (c *Counts) AddRow(row *aggregate.CodeRow) {
	if source := (rowSource{row.Series, row.Binary, row.BuildID, row.Kind, row.FileOffset}); source != c.source {
		c.source, c.event = source, c.build(row).event(row.Series.Event)
		c.rows = c.event.rowsLike(row)
	}
	more := aggregate.Counts{Samples: row.Samples, Value: max(row.Value, 0)}
	place, isNew := c.rows.Place(dense.Mix(row.Address, row.Target), [2]uint64{row.Address, row.Target})
	counts := &c.rows.Values[place]
	if isNew || row.FirstSeen < counts.firstSeen {
		counts.firstSeen, c.event.firstSeen = row.FirstSeen, min(c.event.firstSeen, row.FirstSeen)
	}
	counts.Add(more)
	c.rows.total.Add(more)
}

// Builds returns all that was counted, by name and build ID.
func (c *Counts) Builds() []*Build {
	return slices.SortedFunc(maps.Values(c.builds), func(a, b *Build) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(a.BuildID, b.BuildID))
	})
}

// BinaryName returns the file name of a mapped path. The kernel marks a file that a newer release has replaced.
func BinaryName(mapped string) string { return path.Base(strings.TrimSuffix(mapped, " (deleted)")) }

func (c *Counts) build(row *aggregate.CodeRow) *Build {
	key := buildKey{BinaryName(row.Binary), row.BuildID}
	build := c.builds[key]
	if build == nil {
		if c.builds == nil {
			c.builds = map[buildKey]*Build{}
		}
		build = &Build{Name: key.name, Path: row.Binary, BuildID: row.BuildID, events: map[string]*eventCounts{}}
		c.builds[key] = build
	}
	build.Path, build.Arch = min(build.Path, row.Binary), cmp.Or(build.Arch, row.Series.Arch.Name())
	return build
}

// Samples returns how many samples fell in the build, over all events.
func (b *Build) Samples() (samples int64) {
	for _, event := range b.events {
		samples += event.total(event.sampleKind()).Samples
	}
	return samples
}

func (b *Build) event(name string) *eventCounts {
	name, _ = eventname.Split(name)
	if b.events[name] == nil {
		b.events[name] = &eventCounts{
			hosts: map[string]bool{}, services: map[string]bool{},
			rows: map[rowClass]*classRows{}, firstSeen: math.MaxInt64,
		}
	}
	return b.events[name]
}

// sampleKind returns the kind of row that tells how much evidence there is.
func (e *eventCounts) sampleKind() aggregate.CodeKind {
	if e.traced {
		return aggregate.CodeRange
	}
	return aggregate.CodeSample
}

// rowsLike notes the series of a row, and returns the table for its class.
func (e *eventCounts) rowsLike(row *aggregate.CodeRow) *classRows {
	e.traced = e.traced || row.Series.Event == eventname.BranchTrace
	e.hosts[row.Series.Host], e.services[row.Series.Service] = true, true
	class := rowClass{row.Kind, row.FileOffset, kernelBaseOf(row)}
	rows := e.rows[class]
	if rows == nil {
		rows = new(classRows)
		e.rows[class] = rows
	}
	return rows
}

func (e *eventCounts) total(kind aggregate.CodeKind) (total aggregate.Counts) {
	for class, rows := range e.rows {
		if class.kind == kind {
			total.Add(rows.total)
		}
	}
	return total
}

type countedRow struct {
	rowKey
	*rowCounts
}

// sortedRows returns the rows by address, so that sums come out the same every time.
func (e *eventCounts) sortedRows() (sorted []countedRow) {
	for class, rows := range e.rows {
		for i, key := range rows.Keys {
			sorted = append(sorted, countedRow{rowKey{&class, key[0], key[1]}, &rows.Values[i]})
		}
	}
	slices.SortFunc(sorted, func(a, b countedRow) int {
		return cmp.Or(cmp.Compare(a.address, b.address), cmp.Compare(a.target, b.target), cmp.Compare(a.kind, b.kind), cmp.Compare(a.anchor, b.anchor))
	})
	return sorted
}
