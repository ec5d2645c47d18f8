package maintain

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/symbolize"
)

// Repaired says what [Repair] changed.
type Repaired struct {
	// Files counts the files that were written again, roll-ups included.
	Files int
	// Samples counts those that gained names.
	Samples int64
	// StillCut counts those among them whose stacks were cut short. Their stack words are gone, so they stay cut.
	StillCut int64
}

// Repair gives archived rows the names, lines and inlined frames that symbols
// which came later can supply. It replaces one file at a time by one with the
// same totals, so every query is right throughout, and it is safe to interrupt or repeat.
func Repair(ctx context.Context, bucket store.Bucket, symbolizer *symbolize.Symbolizer) (Repaired, error) {
	var total Repaired
	dates, err := archive.Dates(ctx, bucket, archive.Samples, archive.Daily)
	if err != nil {
		return total, err
	}
	names := newRenamer(ctx, symbolizer)
	var failures error
	for _, date := range dates {
		// Minute files go first, so that a roll-up made meanwhile is either whole or repaired next.
		minutes, minutesErr := repairDate(ctx, bucket, archive.Samples, date, names)
		hours, hoursErr := repairDate(ctx, bucket, archive.Daily, date, names)
		// The two tables hold the same samples.
		total.Files += minutes.Files + hours.Files
		total.Samples += max(minutes.Samples, hours.Samples)
		total.StillCut += max(minutes.StillCut, hours.StillCut)
		if failures = cmp.Or(failures, minutesErr, hoursErr); ctx.Err() != nil {
			break
		}
	}
	return total, failures
}

// repairDate goes on past a file that fails, and returns the first failure.
func repairDate(ctx context.Context, bucket store.Bucket, table archive.Table, date time.Time, names *renamer) (done Repaired, failure error) {
	files, err := archive.Files(ctx, bucket, table, date)
	if err != nil {
		return done, err
	}
	for _, info := range files {
		err := archive.Recovering(ctx, bucket, func() error {
			var gained Repaired
			err := repairFile(ctx, bucket, info.Key, names, &gained)
			if err == nil {
				done = Repaired{done.Files + gained.Files, done.Samples + gained.Samples, done.StillCut + gained.StillCut}
			}
			return err
		})
		if failure = cmp.Or(failure, err); ctx.Err() != nil {
			break
		}
	}
	return done, failure
}

func repairFile(ctx context.Context, bucket store.Bucket, key string, names *renamer, done *Repaired) error {
	f, err := archive.OpenFile(ctx, bucket, key)
	if errors.Is(err, fs.ErrNotExist) { // Retention has just deleted it.
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	everything := &archive.Request{Table: archive.Samples}
	if err := f.Scan(ctx, everything, names.findImprovable); !errors.Is(err, errImprovable) {
		return err
	}
	metadata := map[string]string{}
	if sources, found := f.Lookup(archive.SourcesKey); found {
		metadata[archive.SourcesKey] = sources
	}
	done.Files++
	// Meanwhile retention may delete the file, or a roll-up gain late data.
	return store.Replace(ctx, bucket, key, f.Version(), func(w io.Writer) error {
		merger, err := newMerger(w, time.Minute, func(row *aggregate.Row) error {
			changed, err := names.rename(row)
			if changed {
				done.Samples += row.Samples
				if row.Unwind != aggregate.Complete {
					done.StillCut += row.Samples
				}
			}
			return err
		})
		if err != nil {
			return err
		}
		if err := f.Scan(ctx, everything, merger.add); err != nil {
			return err
		}
		return merger.close(metadata)
	})
}
