package query

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/release"
)

const bytesPerRelease = 192

// releaseLabel matches the names of labels whose values follow each other in time.
var releaseLabel = regexp.MustCompile(`(?i)release|version|commit|revision|build`)

// releases holds the first times of up to [maxCatalogValues] values of such labels.
type releases map[release.Key]time.Time

func (r releases) add(key release.Key, at time.Time) {
	// A map takes the new key's texts even if it has the key.
	if first, known := r[key]; known && at.Before(first) || !known && len(r) < maxCatalogValues {
		r[release.Key{Service: strings.Clone(key.Service), Label: strings.Clone(key.Label), Value: strings.Clone(key.Value)}] = at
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
	firsts := map[[3]int32]int64{}
	for row, at := range read[2].Leaves[0].Int64s {
		for i, end := read[1].Span(row); i < end; i++ {
			if !isRelease[keys.Int32s[i]] {
				continue
			}
			codes := [3]int32{services.Int32s[row], keys.Int32s[i], values.Int32s[i]}
			if first, found := firsts[codes]; !found || at < first {
				firsts[codes] = at
			}
		}
	}
	for codes, first := range firsts {
		key := release.Key{Service: services.Dictionary.Text(codes[0]), Label: keys.Dictionary.Text(codes[1]), Value: values.Dictionary.Text(codes[2])}
		r.add(key, time.UnixMicro(first).UTC())
	}
	return nil
}

func (r releases) sorted() []release.Release {
	all := make([]release.Release, 0, len(r))
	for key, first := range r {
		all = append(all, release.Release{Key: key, First: first})
	}
	release.SortUnread(all)
	return all
}
