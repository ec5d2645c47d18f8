// Package release owns the rule for which of two values of a label, such as two releases, is the older. Names seldom tell.
package release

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
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// mostHours is how many of the latest hours with a tie are read to settle it.
const mostHours = 8

// Key is one value of a label in one service.
type Key struct {
	Service string `json:"service"`
	Label   string `json:"label"`
	Value   string `json:"value"`
}

// Release is a value, and the time of its first row.
type Release struct {
	Key
	First time.Time `json:"first"`
	// hosts, stored and last are from its first hour, and are looked up only to settle a tie.
	hosts        int
	stored, last time.Time
}

// Sort orders releases by service and label, and then the oldest first: the one that began first, or else was on more hosts
// in that hour, was stored first, ended first, or has the lower version. It reads those of the request's rows that settle ties.
func Sort(ctx context.Context, bucket store.Bucket, request archive.Request, releases []Release) error {
	SortUnread(releases)
	tied := map[time.Time]map[*Release]bool{}
	for i := 1; i < len(releases); i++ {
		if a, b := &releases[i-1], &releases[i]; Tied(*a, *b) {
			hour := a.First.Truncate(time.Hour)
			if tied[hour] == nil {
				tied[hour] = map[*Release]bool{}
			}
			tied[hour][a], tied[hour][b] = true, true
		}
	}
	hours := slices.SortedFunc(maps.Keys(tied), time.Time.Compare)
	for _, hour := range hours[max(len(hours)-mostHours, 0):] {
		if err := readHour(ctx, bucket, request, hour, slices.Collect(maps.Keys(tied[hour]))); err != nil {
			return err
		}
	}
	SortUnread(releases)
	return nil
}

// SortUnread is [Sort] with no more than is known of the releases already.
func SortUnread(releases []Release) {
	slices.SortFunc(releases, func(a, b Release) int {
		if order := byAge(a, b); order != 0 {
			return order
		}
		return cmp.Or(cmp.Compare(version(a.Value), version(b.Value)), cmp.Compare(a.Value, b.Value))
	})
}

// Tied reports whether only their names order two releases.
func Tied(a, b Release) bool { return byAge(a, b) == 0 }

func byAge(a, b Release) int {
	return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Label, b.Label),
		a.First.Compare(b.First), cmp.Compare(b.hosts, a.hosts), a.stored.Compare(b.stored), a.last.Compare(b.last))
}

var (
	digits     = regexp.MustCompile(`\d+`)
	preRelease = regexp.MustCompile(`(?i)(\d)(?:[-~]|\.?([a-z]))`)
)

// version sorts 1.9 before 1.10, 2.0-rc1 before 2.0, and that before 2.0.1.
func version(name string) string {
	name = preRelease.ReplaceAllString(name, "$1\x00$2") + "\x01"
	return digits.ReplaceAllStringFunc(name, func(number string) string { return fmt.Sprintf("%020s", number) })
}

// hourReader learns about the releases that began in one hour.
type hourReader struct {
	labels []string
	seen   map[Key]*sighting
}

type sighting struct {
	first, last int64
	stored      time.Time
	hosts       map[string]struct{}
}

// readHour also finds the minute at which each release began, which daily/ does not tell.
func readHour(ctx context.Context, bucket store.Bucket, request archive.Request, hour time.Time, releases []*Release) error {
	r := hourReader{seen: map[Key]*sighting{}}
	for _, release := range releases {
		if r.seen[release.Key] = (&sighting{hosts: map[string]struct{}{}}); !slices.Contains(r.labels, release.Label) {
			r.labels = append(r.labels, release.Label)
		}
	}
	if service := releases[0].Service; !slices.ContainsFunc(releases, func(other *Release) bool { return other.Service != service }) {
		request.Select = request.Select.And(selector.Equal("service", service))
	}
	if request.From.Before(hour) {
		request.From = hour
	}
	if end := hour.Add(time.Hour); request.To.IsZero() || request.To.After(end) {
		request.To = end
	}
	request.ByMinute, request.Detail = true, archive.DetailFor(r.labels...)
	sources, err := archive.Sources(ctx, bucket, request)
	for i, now := 0, time.Now(); i < len(sources) && err == nil; i++ {
		stored := cmp.Or(sources[i].Object().Modified, now) // Uncommitted rows have no file yet.
		err = sources[i].Scan(ctx, bucket, &request, func(group *archive.Group) error { return r.add(group, stored) })
	}
	for _, release := range releases {
		if s := r.seen[release.Key]; len(s.hosts) > 0 {
			release.First, release.last = time.UnixMicro(s.first).UTC(), time.UnixMicro(s.last)
			release.hosts, release.stored = len(s.hosts), s.stored
		}
	}
	return err
}

func (r *hourReader) add(group *archive.Group, stored time.Time) error {
	for _, label := range r.labels {
		read, err := group.Columns("service", "host", "time", Column(label))
		if err != nil {
			return err
		}
		for row := range group.Len() {
			if s := r.seen[Key{read[0].Text(row), label, ValueIn(read[3], row, label)}]; s != nil {
				s.add(read[1].Text(row), read[2].Int64(row), stored)
			}
		}
	}
	return nil
}

func (s *sighting) add(host string, at int64, stored time.Time) {
	if len(s.hosts) == 0 {
		s.first, s.last, s.stored = at, at, stored
	}
	if s.first, s.last = min(s.first, at), max(s.last, at); stored.Before(s.stored) {
		s.stored = stored
	}
	if _, known := s.hosts[host]; !known {
		s.hosts[strings.Clone(host)] = struct{}{}
	}
}

// Column names the column that holds a label's values.
func Column(label string) string {
	if archive.IsSampleColumn(label) {
		return label
	}
	return "labels"
}

// ValueIn reads a row's value from that column. The text shares the group's memory.
func ValueIn(column columns.Column, row int, label string) string {
	if len(column.Leaves) == 1 {
		return column.Text(row)
	}
	return column.Lookup(row, label)
}
