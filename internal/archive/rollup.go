package archive

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/store"
)

const (
	rollUpName = "hours"
	// sourcesKey is where a roll-up's metadata lists the minute files that it holds.
	// With the list inside the file, one rename replaces both, and nothing is counted twice.
	sourcesKey = "fleetprof.sources"
)

// rollUp is an open file of the daily table.
type rollUp struct {
	*file
	// sources is sorted.
	sources []string
}

// openRollUp returns nil if the date has none.
func openRollUp(ctx context.Context, bucket store.Bucket, date time.Time) (*rollUp, error) {
	f, err := openFile(ctx, bucket, Daily.Key(date, rollUpName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	f.rollUpOf = date
	daily := &rollUp{file: f}
	list, _ := f.Lookup(sourcesKey)
	if err := f.guard(func() error { return json.Unmarshal([]byte(list), &daily.sources) }); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return daily, nil
}

// holds reports whether a minute file's rows are in the roll-up.
func (r *rollUp) holds(minutes store.Info) bool {
	_, held := slices.BinarySearch(r.sources, path.Base(minutes.Key))
	return held
}

// lacks returns the minute files that came after the roll-up was made.
func (r *rollUp) lacks(files []store.Info) []store.Info {
	return slices.DeleteFunc(slices.Clone(files), r.holds)
}

// RollUp brings a date's file in the daily table up to date with its minute files, and reports
// whether it had to write. It is safe beside commits, queries, repair and itself, and sets damaged files aside.
func RollUp(ctx context.Context, bucket store.Bucket, date time.Time) (wrote bool, err error) {
	err = Recovering(ctx, bucket, func() (err error) {
		wrote, err = extendRollUp(ctx, bucket, date)
		return err
	})
	return wrote, err
}

func extendRollUp(ctx context.Context, bucket store.Bucket, date time.Time) (wrote bool, _ error) {
	files, err := Files(ctx, bucket, Samples, date)
	if err != nil {
		return false, err
	}
	previous, err := openRollUp(ctx, bucket, date)
	if err != nil {
		return false, err
	}
	var sources []string
	if previous != nil {
		defer previous.Close()
		files, sources = previous.lacks(files), previous.sources
	}
	if len(files) == 0 {
		return false, nil
	}
	// Files of about the same time share the most rows, should the day not fit in memory at once.
	slices.SortStableFunc(files, func(a, b store.Info) int { return a.Modified.Compare(b.Modified) })
	for _, info := range files {
		sources = append(sources, path.Base(info.Key))
	}
	slices.Sort(sources)
	list, err := json.Marshal(sources)
	if err != nil {
		return false, err
	}

	var unchanged store.Version
	if previous != nil {
		unchanged = previous.version()
	}
	inParts := false
	err = store.Replace(ctx, bucket, Daily.Key(date, rollUpName), unchanged, func(w io.Writer) error {
		merger, err := newMerger(w, time.Hour, func(*aggregate.Row) error { return nil })
		if err != nil {
			return err
		}
		everything := &Request{Table: Samples}
		if previous != nil {
			if err := previous.scan(ctx, everything, merger.add); err != nil {
				return err
			}
		}
		for _, info := range files {
			if err := scanKey(ctx, bucket, info.Key, everything, merger.add); err != nil {
				return err
			}
		}
		inParts = merger.spilled
		return merger.close(map[string]string{sourcesKey: string(list)})
	})
	if err == nil && inParts {
		err = regroup(ctx, bucket, date, regroupRows)
	}
	return true, err
}
