// Package maintain owns the work that keeps the archive cheap and current: roll-ups, repair, retention and published pprofs.
package maintain

import (
	"context"
	"encoding/json"
	"io"
	"path"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
)

const day = 24 * time.Hour

// RollUp brings a date's file in the daily table up to date with its minute files, and reports
// whether it had to write. It is safe beside commits, queries, repair and itself, and sets damaged files aside.
func RollUp(ctx context.Context, bucket store.Bucket, date time.Time) (wrote bool, err error) {
	err = archive.Recovering(ctx, bucket, func() (err error) {
		wrote, err = extendRollUp(ctx, bucket, date)
		return err
	})
	return wrote, err
}

func extendRollUp(ctx context.Context, bucket store.Bucket, date time.Time) (wrote bool, _ error) {
	files, err := archive.Files(ctx, bucket, archive.Samples, date)
	if err != nil {
		return false, err
	}
	previous, err := archive.OpenRollUp(ctx, bucket, date)
	if err != nil {
		return false, err
	}
	var sources []string
	if previous != nil {
		defer previous.Close()
		files, sources = previous.Lacks(files), previous.Sources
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
		unchanged = previous.Version()
	}
	inParts := false
	err = store.Replace(ctx, bucket, archive.Daily.Key(date, archive.RollUpName), unchanged, func(w io.Writer) error {
		merger, err := newMerger(w, time.Hour, func(*aggregate.Row) error { return nil })
		if err != nil {
			return err
		}
		everything := &archive.Request{Table: archive.Samples}
		if previous != nil {
			if err := previous.Scan(ctx, everything, merger.add); err != nil {
				return err
			}
		}
		for _, info := range files {
			if err := archive.ScanFile(ctx, bucket, info.Key, everything, merger.add); err != nil {
				return err
			}
		}
		inParts = merger.spilled
		return merger.close(map[string]string{archive.SourcesKey: string(list)})
	})
	if err == nil && inParts {
		err = regroup(ctx, bucket, date, regroupRows)
	}
	return true, err
}
