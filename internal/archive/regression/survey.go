package regression

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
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

// serviceKey keeps units apart, since they are never added.
type serviceKey struct{ name, unit string }

// service is what the files' summaries tell of one service.
type service struct {
	serviceKey
	samples int64
	// bins holds the start of each with rows, in Unix seconds.
	bins  map[int64]struct{}
	width time.Duration
	hosts map[string]*lifetime
	seen  map[string]*value
	// values is those of seen that are told apart, oldest first.
	values []*value
}

// lifetime is the times of the first and last row, in Unix seconds.
type lifetime struct{ first, last int64 }

type value struct {
	name  string
	first int64
	hosts map[*lifetime]struct{}
	// written is when the first file with the value was. It is looked up only to settle a tie.
	written time.Time
}

// seriesRows reads what tells one service, host and value from another.
type seriesRows struct {
	label                                               string
	services, units, hosts, times, samples, labelColumn columns.Column
}

func (s *Search) seriesColumns() []string {
	label := "labels"
	if archive.IsSampleColumn(s.label()) {
		label = s.label()
	}
	return []string{"service", "unit", "host", "time", "samples", label}
}

func (s *Search) readSeries(group *archive.Group) (*seriesRows, error) {
	read, err := group.Columns(s.seriesColumns()...)
	if err != nil {
		return nil, err
	}
	return &seriesRows{s.label(), read[0], read[1], read[2], read[3], read[4], read[5]}, nil
}

// The texts of these share the group's memory.
func (r *seriesRows) service(row int) serviceKey {
	return serviceKey{r.services.Text(row), r.units.Text(row)}
}

func (r *seriesRows) value(row int) string {
	if len(r.labelColumn.Leaves) == 1 {
		return r.labelColumn.Text(row)
	}
	return r.labelColumn.Lookup(row, r.label)
}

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
				key = serviceKey{strings.Clone(key.name), strings.Clone(key.unit)}
				services[key] = &service{serviceKey: key, width: time.Minute, bins: map[int64]struct{}{}, hosts: map[string]*lifetime{}, seen: map[string]*value{}}
				held += maxBins * 32
			}
			held += services[key].add(rows, row, group.Hourly())
		}
		if held > s.MaxBytes {
			return fmt.Errorf("too many hosts and values of %.80q: %w", s.label(), archive.TooManyStacks(s.MaxBytes))
		}
		return nil
	})
	return slices.SortedFunc(maps.Values(services), func(a, b *service) int {
		return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.unit, b.unit))
	}), err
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
	v := svc.seen[valueName]
	if v == nil {
		v = &value{name: strings.Clone(valueName), first: at, hosts: map[*lifetime]struct{}{}}
		svc.seen[v.name], added = v, added+2*bytesPerName+int64(len(valueName))
	}
	v.first, v.hosts[host] = min(v.first, at), struct{}{}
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
	return slices.IndexFunc(svc.values, func(v *value) bool { return v.name == name })
}

var digits = regexp.MustCompile(`\d+`)

// versionOrder sorts 1.9 before 1.10.
func versionOrder(name string) string {
	return digits.ReplaceAllStringFunc(name, func(number string) string { return fmt.Sprintf("%020s", number) })
}

// orderValues puts the oldest first. Of two that began in the same minute, the one on more hosts is the older, or else the one stored first.
func (s *Search) orderValues(ctx context.Context, svc *service, report *Report) error {
	byAge := func(a, b *value) int {
		return cmp.Or(cmp.Compare(a.first, b.first), cmp.Compare(len(b.hosts), len(a.hosts)), a.written.Compare(b.written))
	}
	order := func() {
		slices.SortFunc(svc.values, func(a, b *value) int {
			return cmp.Or(byAge(a, b), cmp.Compare(versionOrder(a.name), versionOrder(b.name)))
		})
	}
	svc.values = slices.Collect(maps.Values(svc.seen))
	order()
	if surplus := len(svc.values) - maxValues; surplus > 0 {
		svc.values = slices.DeleteFunc(svc.values, func(v *value) bool { surplus--; return surplus >= 0 && v.name != s.Base })
		report.note("The service %.80q has %d values of %.80q, and only the latest %d are compared.", svc.name, len(svc.seen), s.label(), maxValues)
	}
	if s.Base != "" || s.By == "" && len(svc.bins) > maxBins/4 {
		return nil // The order is given, or time will tell.
	}
	for i := 1; i < len(svc.values); i++ {
		if v := svc.values[i]; byAge(svc.values[i-1], v) == 0 && v.written.IsZero() {
			if err := s.findWritten(ctx, svc, v.first); err != nil {
				return err
			}
			order()
		}
		if older, newer := svc.values[i-1], svc.values[i]; byAge(older, newer) == 0 {
			report.note("In the service %.80q, %.80q and %.80q began together, and the first is taken as the base; --by with --base chooses.", svc.name, older.name, newer.name)
		}
	}
	return nil
}

// findWritten dates the values that began in a minute by their files. Two short recordings often share their minute.
func (s *Search) findWritten(ctx context.Context, svc *service, minute int64) error {
	request := s.Request
	request.From, request.To = time.Unix(minute, 0), time.Unix(minute, 0).Add(time.Minute)
	request.Select, request.ByMinute, request.Detail = request.Select.And(selector.Equal("service", svc.name)), true, archive.DetailFor(s.label())
	sources, err := archive.Sources(ctx, s.Bucket, request)
	for i := 0; i < len(sources) && err == nil; i++ {
		written := sources[i].Object().Modified
		err = sources[i].Scan(ctx, s.Bucket, &request, func(group *archive.Group) error {
			rows, err := s.readSeries(group)
			for row := 0; row < group.Len() && err == nil; row++ {
				if v := svc.seen[rows.value(row)]; v != nil && v.first == minute && (v.written.IsZero() || written.Before(v.written)) {
					v.written = written
				}
			}
			return err
		})
	}
	return err
}
