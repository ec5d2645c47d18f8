package regression

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/release"
	"github.com/fleetprof/fleetprof/internal/table/columns"
)

const (
	// maxBins gives a day bins of a quarter of an hour. The work for each function grows with its square.
	maxBins = 120
	// maxValues is how many of a label's latest values are told apart.
	maxValues = 32
	// bytesPerName is what the survey holds for a host or a value, beside its text.
	bytesPerName = 160
)

// serviceKey keeps units apart, since they are never added. Where releases are compared it keeps architectures apart too:
// each has a build of its own, with other shares, and by default with another release.
type serviceKey struct{ name, unit, arch string }

// service is what the files' summaries tell of one service.
type service struct {
	serviceKey
	// hasSiblings says that the same service ran on another architecture.
	hasSiblings bool
	samples     int64
	// bins holds the start of each with rows, in Unix seconds.
	bins  map[int64]struct{}
	width time.Duration
	hosts map[string]*lifetime
	// seen holds the time of each value's first row, in Unix seconds.
	seen map[string]int64
	// values is those of seen that are told apart, oldest first.
	values []release.Release
}

// lifetime is the times of the first and last row, in Unix seconds.
type lifetime struct{ first, last int64 }

// seriesRows reads what tells one service, host and value from another.
type seriesRows struct {
	label                                                       string
	services, units, arches, hosts, times, samples, labelColumn columns.Column
}

func (s *Search) seriesColumns() []string {
	return []string{"service", "unit", "arch", "host", "time", "samples", release.Column(s.label())}
}

func (s *Search) readSeries(group *archive.Group) (*seriesRows, error) {
	read, err := group.Columns(s.seriesColumns()...)
	if err != nil {
		return nil, err
	}
	return &seriesRows{s.label(), read[0], read[1], read[2], read[3], read[4], read[5], read[6]}, nil
}

// The texts of these share the group's memory.
func (r *seriesRows) service(row int) serviceKey {
	key := serviceKey{name: r.services.Text(row), unit: r.units.Text(row)}
	if r.label == releaseLabel {
		key.arch = r.arches.Text(row)
	}
	return key
}

func (r *seriesRows) value(row int) string { return release.ValueIn(r.labelColumn, row, r.label) }

func (r *seriesRows) seconds(row int) int64 { return time.UnixMicro(r.times.Int64(row)).Unix() }

// weight counts a row without samples, as some uploads have, as one.
func (r *seriesRows) weight(row int) int64 { return min(max(r.samples.Int64(row), 1), 1<<40) }

// survey lists the services by name. It needs no stacks, so it reads only summaries.
func (s *Search) survey(ctx context.Context) ([]*service, error) {
	request := s.Request
	request.ByMinute, request.Detail, request.Columns = true, archive.DetailFor(s.label()), s.seriesColumns()
	services, held := map[serviceKey]*service{}, int64(0)
	err := archive.ScanGroups(ctx, s.Bucket, request, func(group *archive.Group) error {
		rows, err := s.readSeries(group)
		if err != nil {
			return err
		}
		for row := range group.Len() {
			key := rows.service(row)
			if services[key] == nil {
				key = serviceKey{strings.Clone(key.name), strings.Clone(key.unit), strings.Clone(key.arch)}
				services[key] = &service{serviceKey: key, width: time.Minute, bins: map[int64]struct{}{}, hosts: map[string]*lifetime{}, seen: map[string]int64{}}
				held += maxBins * 32
			}
			held += services[key].add(rows, row, group.Hourly())
		}
		if held > s.MaxBytes {
			return fmt.Errorf("too many hosts and values of %.80q: %w", s.label(), archive.TooManyStacks(s.MaxBytes))
		}
		return nil
	})
	sorted := slices.SortedFunc(maps.Values(services), func(a, b *service) int {
		return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.unit, b.unit), cmp.Compare(a.arch, b.arch))
	})
	for i := 1; i < len(sorted); i++ {
		if a, b := sorted[i-1], sorted[i]; a.name == b.name && a.unit == b.unit {
			a.hasSiblings, b.hasSiblings = true, true
		}
	}
	return sorted, err
}

// title names the service in a note.
func (svc *service) title() string {
	if svc.hasSiblings && svc.arch != "" {
		return svc.name + " on " + svc.arch
	}
	return svc.name
}

// add returns the memory that the row adds.
func (svc *service) add(rows *seriesRows, row int, hourly bool) (added int64) {
	at, hostName, valueName := rows.seconds(row), rows.hosts.Text(row), rows.value(row)
	svc.samples += rows.weight(row)
	svc.bins[svc.binStart(at)] = struct{}{}
	for len(svc.bins) > maxBins || hourly && svc.width < time.Hour {
		svc.widen()
	}
	host := svc.hosts[hostName]
	if host == nil {
		host = &lifetime{at, at}
		svc.hosts[strings.Clone(hostName)], added = host, bytesPerName+int64(len(hostName))
	}
	host.first, host.last = min(host.first, at), max(host.last, at)
	first, known := svc.seen[valueName]
	if !known {
		added += 2*bytesPerName + int64(len(valueName))
	}
	if !known || at < first {
		svc.seen[strings.Clone(valueName)] = at
	}
	return added
}

func (svc *service) binStart(seconds int64) int64 {
	return time.Unix(seconds, 0).Truncate(svc.width).Unix()
}

// widen goes to the next width. Each is a multiple of the last, and divides a day or is whole days.
func (svc *service) widen() {
	switch svc.width {
	case time.Minute:
		svc.width *= 5
	case 5 * time.Minute, 2 * time.Hour:
		svc.width *= 3
	default:
		svc.width *= 2
	}
	narrow := svc.bins
	svc.bins = map[int64]struct{}{}
	for start := range narrow {
		svc.bins[svc.binStart(start)] = struct{}{}
	}
}

func (svc *service) place(name string) int {
	return slices.IndexFunc(svc.values, func(v release.Release) bool { return v.Value == name })
}

// orderValues puts the oldest first, and keeps the latest.
func (s *Search) orderValues(ctx context.Context, svc *service, report *Report) error {
	for name, first := range svc.seen {
		svc.values = append(svc.values, release.Release{Key: release.Key{Service: svc.name, Label: s.label(), Value: name}, First: time.Unix(first, 0).UTC()})
	}
	release.SortUnread(svc.values)
	if surplus := len(svc.values) - maxValues; surplus > 0 {
		svc.values = slices.DeleteFunc(svc.values, func(v release.Release) bool { surplus--; return surplus >= 0 && v.Value != s.Base })
		report.note("The service %.80q has %d values of %.80q, and only the latest %d are compared.", svc.title(), len(svc.seen), s.label(), maxValues)
	}
	if s.Base != "" || s.By == "" && len(svc.bins) > maxBins/4 {
		return nil // The order is given, or time will tell.
	}
	if err := release.Sort(ctx, s.Bucket, s.Request, svc.values); err != nil {
		return err
	}
	for i := 1; i < len(svc.values); i++ {
		if older, newer := svc.values[i-1], svc.values[i]; release.Tied(older, newer) {
			report.note("In the service %.80q, %.80q and %.80q began together, and the first is taken as the base; --by with --base chooses.", svc.title(), older.Value, newer.Value)
		}
	}
	return nil
}
