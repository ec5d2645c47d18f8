package query

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
)

const bytesPerRelease = 192

// releaseLabel matches the names of labels whose values follow each other in time.
var releaseLabel = regexp.MustCompile(`(?i)release|version|commit|revision|build`)

// Release is one value of such a label in one service, with the times of its first and last rows. Names do not tell which is older.
type Release struct {
	releaseKey
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
}

type releaseKey struct {
	Service string `json:"service"`
	Label   string `json:"label"`
	Value   string `json:"value"`
}

// releases holds up to [maxCatalogValues] of them.
type releases map[releaseKey]*Release

func (r releases) add(seen Release) {
	known := r[seen.releaseKey]
	switch {
	case known != nil:
		known.First = slices.MinFunc([]time.Time{known.First, seen.First}, time.Time.Compare)
		known.Last = slices.MaxFunc([]time.Time{known.Last, seen.Last}, time.Time.Compare)
	case len(r) < maxCatalogValues:
		seen.releaseKey = releaseKey{strings.Clone(seen.Service), strings.Clone(seen.Label), strings.Clone(seen.Value)}
		r[seen.releaseKey] = &seen
	}
}

func (r releases) addRows(group *archive.Group) error {
	read, err := group.Columns("service", "labels", "time")
	if err != nil {
		return err
	}
	services, keys, values := read[0].Leaves[0], read[1].Leaves[0], read[1].Leaves[1]
	isRelease := make([]bool, keys.Dictionary.Len())
	for code := range isRelease {
		isRelease[code] = releaseLabel.MatchString(keys.Dictionary.Text(int32(code)))
	}
	if !slices.Contains(isRelease, true) {
		return nil
	}
	type span struct{ first, last int64 }
	spans := map[[3]int32]span{}
	for row, at := range read[2].Leaves[0].Int64s {
		for i, end := read[1].Span(row); i < end; i++ {
			if !isRelease[keys.Int32s[i]] {
				continue
			}
			codes := [3]int32{services.Int32s[row], keys.Int32s[i], values.Int32s[i]}
			if known, found := spans[codes]; !found {
				spans[codes] = span{at, at}
			} else if at < known.first || at > known.last {
				spans[codes] = span{min(known.first, at), max(known.last, at)}
			}
		}
	}
	for codes, s := range spans {
		key := releaseKey{services.Dictionary.Text(codes[0]), keys.Dictionary.Text(codes[1]), values.Dictionary.Text(codes[2])}
		r.add(Release{key, time.UnixMicro(s.first).UTC(), time.UnixMicro(s.last).UTC()})
	}
	return nil
}

func (r releases) bytes() int64 { return bytesPerRelease * int64(len(r)) }

// breakTies finds the first minute of releases that began in the same hour, which is all that daily/ tells.
func (e *Engine) breakTies(ctx context.Context, of Selection, sorted []Release) error {
	const mostHours = 8
	began, tied := map[Release]bool{}, map[time.Time]bool{}
	for _, release := range sorted {
		start := Release{releaseKey: releaseKey{Service: release.Service, Label: release.Label}, First: release.First}
		if began[start] && release.First.Minute() == 0 {
			tied[release.First] = true
		}
		began[start] = true
	}
	hours := slices.SortedFunc(maps.Keys(tied), time.Time.Compare)
	for _, hour := range hours[max(len(hours)-mostHours, 0):] {
		request, minutes := e.request(Selection{of.Select, hour, hour.Add(time.Hour)}, archive.TotalsOnly), releases{}
		request.ByMinute = true
		err := eachPartial(ctx, e, request, "releases", func(scan scanFunc) (releases, error) {
			partial := releases{}
			return partial, scan(partial.addRows)
		}, func(partial releases) error {
			for _, release := range partial {
				minutes.add(*release)
			}
			return nil
		})
		if err != nil {
			return err
		}
		for i, release := range sorted {
			if exact := minutes[release.releaseKey]; exact != nil && release.First.Equal(hour) {
				sorted[i].First = exact.First
			}
		}
	}
	return nil
}

func (r releases) sorted() []Release {
	all := make([]Release, 0, len(r))
	for release := range maps.Values(r) {
		all = append(all, *release)
	}
	slices.SortFunc(all, func(a, b Release) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Label, b.Label), cmp.Compare(a.Value, b.Value))
	})
	return all
}
