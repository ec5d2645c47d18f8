package query

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/release"
)

// Bounds on a catalog, since a label may hold a request's ID.
const (
	maxCatalogLabels = 1000
	maxCatalogValues = 10000
)

// Catalog says what a selection holds.
type Catalog struct {
	extent
	// Events begins with the one that a query shows by default.
	Events []Event             `json:"events"`
	Labels map[string][]string `json:"labels"`
	// Releases has the oldest value of each service and label first.
	Releases []release.Release `json:"releases,omitempty"`
	// Truncated is set if some labels or values were left out.
	Truncated bool `json:"truncated,omitempty"`
}

// extent is the time that rows cover.
type extent struct {
	// First and Last are the times of rows. End is where the last row's minute or hour ends.
	First time.Time `json:"first,omitzero"`
	Last  time.Time `json:"last,omitzero"`
	End   time.Time `json:"end,omitzero"`
}

func (x *extent) add(group *archive.Group) error {
	first, last, err := group.Times()
	if err != nil {
		return err
	}
	end := last.Add(time.Minute)
	if group.Hourly() {
		end = last.Add(time.Hour)
	}
	x.merge(extent{first, last, end})
	return nil
}

func (x *extent) merge(other extent) {
	if x.First.IsZero() || !other.First.IsZero() && other.First.Before(x.First) {
		x.First = other.First
	}
	if other.Last.After(x.Last) {
		x.Last = other.Last
	}
	if other.End.After(x.End) {
		x.End = other.End
	}
}

func (extent) bytes() int64 { return 0 }

// sourceColumns say where a row was sampled. To users they are labels like any other.
func sourceColumns() []string { return []string{"service", "host", "process", "arch"} }

type cataloguer struct {
	Catalog
	events   map[Event]*aggregate.Counts
	labels   map[string]map[string]struct{}
	releases releases
}

func newCataloguer() *cataloguer {
	c := &cataloguer{events: map[Event]*aggregate.Counts{}, labels: map[string]map[string]struct{}{}, releases: releases{}}
	for _, name := range sourceColumns() {
		c.labels[name] = map[string]struct{}{}
	}
	return c
}

// sort fills in Labels and Releases.
func (c *cataloguer) sort() {
	c.Labels = map[string][]string{}
	for name, values := range c.labels {
		c.Labels[name] = slices.AppendSeq([]string{}, maps.Keys(values))
		slices.Sort(c.Labels[name])
	}
	c.Releases, c.labels, c.releases = c.releases.sorted(), nil, nil
}

func (c *cataloguer) bytes() (size int64) {
	const bytesPerEvent, bytesPerLabel, bytesPerValue = 256, 128, 32
	for name, values := range c.Labels {
		size += bytesPerLabel + int64(len(name))
		for _, value := range values {
			size += bytesPerValue + int64(len(value))
		}
	}
	return size + bytesPerEvent*int64(len(c.events)) + bytesPerRelease*int64(len(c.Releases))
}

// addSorted takes labels in order, so that a catalog that is truncated is always the same.
func (c *cataloguer) addSorted(other *cataloguer) error {
	c.merge(other.extent)
	c.Truncated = c.Truncated || other.Truncated
	for event, counts := range other.events {
		if c.events[event] == nil {
			c.events[event] = new(aggregate.Counts)
		}
		c.events[event].Add(*counts)
	}
	for _, seen := range other.Releases {
		c.releases.add(seen.Key, seen.First)
	}
	for _, name := range slices.Sorted(maps.Keys(other.Labels)) {
		for _, value := range other.Labels[name] {
			c.addLabel(name, value)
		}
	}
	return nil
}

// Catalog lists the events, labels and times of a selection.
func (e *Engine) Catalog(ctx context.Context, of Selection) (*Catalog, error) {
	c := newCataloguer()
	err := eachPartial(ctx, e, e.request(of, archive.TotalsOnly), "catalog", func(scan scanFunc) (*cataloguer, error) {
		partial := newCataloguer()
		defer partial.sort()
		return partial, scan(func(group *archive.Group) error {
			return cmp.Or(partial.add(group), partial.addEvents(group), partial.addLabels(group), partial.releases.addRows(group))
		})
	}, c.addSorted)
	c.sort()
	c.Events = []Event{}
	for event, counts := range c.events {
		event.Samples = counts.Samples
		c.Events = append(c.Events, event)
	}
	slices.SortFunc(c.Events, func(a, b Event) int {
		return cmp.Or(a.rank()-b.rank(), cmp.Compare(b.Samples, a.Samples), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Unit, b.Unit))
	})
	if err == nil {
		err = release.Sort(ctx, e.Store, e.request(of, archive.TotalsOnly), c.Releases)
	}
	if err == nil {
		err = e.putMainUnitFirst(ctx, of, &c.Catalog)
	}
	return &c.Catalog, err
}

// putMainUnitFirst sees to it that the default event is in its main unit, if it has several.
func (e *Engine) putMainUnitFirst(ctx context.Context, of Selection, c *Catalog) error {
	if len(c.Events) == 0 || c.Events[0].isCPUTime() || !c.hasSeveralUnits(c.Events[0].Name) {
		return nil
	}
	units, err := archive.Units(ctx, e.Store, e.request(newScope(c.Events[0].Name).narrow(of), archive.TotalsOnly), c.Events[0].Name)
	if err != nil || len(units) == 0 {
		return err
	}
	if i := slices.IndexFunc(c.Events, func(event Event) bool { return event.Name == c.Events[0].Name && event.Unit == units[0] }); i > 0 {
		c.Events[0], c.Events[i] = c.Events[i], c.Events[0]
	}
	return nil
}

func (c *Catalog) hasSeveralUnits(name string) bool {
	first := slices.IndexFunc(c.Events, func(event Event) bool { return event.Name == name })
	return slices.ContainsFunc(c.Events, func(event Event) bool { return event.Name == name && event.Unit != c.Events[first].Unit })
}

// IsGauge reports whether the event is a level, which is averaged over time.
func (e Event) IsGauge() bool { return e.Kind == gaugeKind }

func (e Event) isCPUTime() bool { return e.Name == defaultEvent && e.Unit == "nanoseconds" }

func (e Event) rank() int {
	switch {
	case e.isCPUTime():
		return 0
	case e.Name == defaultEvent: // The default event in an unusual unit is probably a stray upload.
		return 3
	case e.Kind == sampledKind:
		return 1
	default:
		return 2
	}
}

func (c *cataloguer) addEvents(group *archive.Group) error {
	return sumRuns(group, [3]string{"event", "unit", "kind"}, func(texts [3]string, samples int64) {
		if c.events[Event{Name: texts[0], Unit: texts[1], Kind: texts[2]}] == nil {
			c.events[Event{Name: strings.Clone(texts[0]), Unit: strings.Clone(texts[1]), Kind: strings.Clone(texts[2])}] = new(aggregate.Counts)
		}
		c.events[Event{Name: texts[0], Unit: texts[1], Kind: texts[2]}].Add(aggregate.Counts{Samples: samples})
	})
}

// sumRuns counts the samples of each run of rows that agree in three text columns. The texts share the group's memory.
func sumRuns(group *archive.Group, names [3]string, visit func(texts [3]string, samples int64)) error {
	read, err := group.Columns(names[0], names[1], names[2], "samples")
	if err != nil {
		return err
	}
	a, b, c := read[0].Leaves[0].Int32s, read[1].Leaves[0].Int32s, read[2].Leaves[0].Int32s
	var run aggregate.Counts
	for row, samples := range read[3].Leaves[0].Int64s {
		run.Add(aggregate.Counts{Samples: samples})
		if next := row + 1; next == len(a) || a[next] != a[row] || b[next] != b[row] || c[next] != c[row] {
			visit([3]string{read[0].Text(row), read[1].Text(row), read[2].Text(row)}, run.Samples)
			run = aggregate.Counts{}
		}
	}
	return nil
}

func (c *cataloguer) addLabels(group *archive.Group) error {
	read, err := group.Columns(append(sourceColumns(), "labels")...)
	if err != nil {
		return err
	}
	for i, name := range sourceColumns() {
		for _, value := range usedTexts(read[i].Leaves[0]) {
			c.addLabel(name, value)
		}
	}
	labels := read[len(read)-1]
	keys, values := labels.Leaves[0], labels.Leaves[1]
	// A value nearly always belongs to one key, so remembering its last one spares most look-ups.
	lastKey := make([]int32, values.Dictionary.Len())
	for i, key := range keys.Int32s {
		if value := values.Int32s[i]; lastKey[value] != key+1 {
			lastKey[value] = key + 1
			c.addLabel(keys.Text(i), values.Text(i))
		}
	}
	return nil
}

func (c *cataloguer) addLabel(name, value string) {
	values := c.labels[name]
	switch _, known := values[value]; {
	case known || value == "":
	case len(values) == maxCatalogValues || values == nil && len(c.labels) == maxCatalogLabels:
		c.Truncated = true
	case values == nil:
		c.labels[strings.Clone(name)] = map[string]struct{}{strings.Clone(value): {}}
	default:
		values[strings.Clone(value)] = struct{}{}
	}
}
