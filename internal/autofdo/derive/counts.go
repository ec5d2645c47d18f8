// Package derive owns the way from rows of the code table to a compiler's profile:
// from addresses to functions, from samples to execution counts, and from instructions to source locations.
package derive

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/format/eventname"
)

// Counts adds up rows of the code table over times and hosts.
// It grows with the distinct addresses, not with the rows. The zero value is ready for one goroutine.
type Counts struct {
	decoder aggregate.Decoder
	builds  map[buildKey]*Build
	others  map[buildKey]int64 // the samples in builds that were not wanted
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
	rows            map[rowKey]rowCounts
	kinds           map[aggregate.CodeKind]aggregate.Counts
	// traced says that the rows are from a trace, which has no samples.
	traced bool
}

type rowKey struct {
	kind            aggregate.CodeKind
	address, target uint64
	fileOffset      bool
	kernelBase
}

type rowCounts struct {
	aggregate.Counts
	firstSeen int64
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
func (c *Counts) AddRow(row *aggregate.CodeRow) { c.build(row).event(row.Series.Event).add(row) }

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
		samples += event.kinds[event.sampleKind()].Samples
	}
	return samples
}

func (b *Build) event(name string) *eventCounts {
	name, _ = eventname.Split(name)
	if b.events[name] == nil {
		b.events[name] = &eventCounts{
			hosts: map[string]bool{}, services: map[string]bool{},
			rows: map[rowKey]rowCounts{}, kinds: map[aggregate.CodeKind]aggregate.Counts{},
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

func (e *eventCounts) add(row *aggregate.CodeRow) {
	e.traced = e.traced || row.Series.Event == eventname.BranchTrace
	e.hosts[row.Series.Host], e.services[row.Series.Service] = true, true
	more := aggregate.Counts{Samples: row.Samples, Value: max(row.Value, 0)}
	total := e.kinds[row.Kind]
	total.Add(more)
	e.kinds[row.Kind] = total

	key := rowKey{row.Kind, row.Address, row.Target, row.FileOffset, kernelBaseOf(row)}
	counts, seen := e.rows[key]
	if !seen || row.FirstSeen < counts.firstSeen {
		counts.firstSeen = row.FirstSeen
	}
	counts.Add(more)
	e.rows[key] = counts
}
