package archive

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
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
	dates, err := Dates(ctx, bucket, Samples, Daily)
	if err != nil {
		return total, err
	}
	names := newRenamer(ctx, symbolizer)
	for _, date := range dates {
		// Minute files go first, so that a roll-up made meanwhile is either whole or repaired next.
		minutes, err := repairDate(ctx, bucket, Samples, date, names)
		if err != nil {
			return total, err
		}
		hours, err := repairDate(ctx, bucket, Daily, date, names)
		if err != nil {
			return total, err
		}
		// The two tables hold the same samples.
		total.Files += minutes.Files + hours.Files
		total.Samples += max(minutes.Samples, hours.Samples)
		total.StillCut += max(minutes.StillCut, hours.StillCut)
	}
	return total, nil
}

func repairDate(ctx context.Context, bucket store.Bucket, table Table, date time.Time, names *renamer) (done Repaired, _ error) {
	files, err := Files(ctx, bucket, table, date)
	if err != nil {
		return done, err
	}
	for _, info := range files {
		// A file that retention has just deleted needs no repair.
		if err := repairFile(ctx, bucket, info.Key, names, &done); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return done, err
		}
	}
	return done, nil
}

func repairFile(ctx context.Context, bucket store.Bucket, key string, names *renamer, done *Repaired) error {
	f, err := openFile(ctx, bucket, key)
	if err != nil {
		return err
	}
	defer f.Close()
	everything := &Request{Table: Samples}
	if err := f.scan(ctx, everything, names.findImprovable); !errors.Is(err, errImprovable) {
		return err
	}
	metadata := map[string]string{}
	if sources, found := f.Lookup(sourcesKey); found {
		metadata[sourcesKey] = sources
	}
	done.Files++
	return bucket.Write(ctx, key, func(w io.Writer) error {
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
		if err := f.scan(ctx, everything, merger.add); err != nil {
			return err
		}
		if err := merger.close(metadata); err != nil {
			return err
		}
		// Do not bring back a file that retention deleted while we worked.
		_, err = bucket.Stat(ctx, key)
		return err
	})
}
