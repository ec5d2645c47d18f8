package maintain

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"strconv"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/symbolize"
)

// repairMemoryBytes bounds the rows that [Repair] holds.
const repairMemoryBytes = 256 << 20

// Repaired says what [Repair] changed.
type Repaired struct {
	// Files counts the files that were written again, roll-ups included.
	Files int `json:"files"`
	// Samples counts those that gained names.
	Samples int64 `json:"samples"`
	// StillCut counts those among them whose stacks were cut short. Their stack words are gone, so they stay cut.
	StillCut int64 `json:"still_cut"`
}

// Repair gives archived rows the names, lines and inlined frames that a symbolizer's files can supply, wherever those lie.
// It replaces one file at a time by one with the same totals, so every query is right throughout, and it is safe to interrupt or repeat.
// It goes on past a file that fails, and returns the first failure.
func Repair(ctx context.Context, bucket store.Bucket, symbolizer *symbolize.Symbolizer) (total Repaired, failure error) {
	dates, err := archive.Dates(ctx, bucket, archive.Samples.WithRollUps()...)
	if err != nil {
		return total, err
	}
	runner, names := Runner{Bucket: bucket, MemoryBytes: repairMemoryBytes}, newRenamer(ctx, symbolizer)
	for _, date := range dates {
		var most Repaired
		// Finer tables go first, so that a roll-up made meanwhile is either whole or repaired next.
		for _, table := range archive.Samples.WithRollUps() {
			done, err := runner.repairDate(ctx, table, date, names)
			failure = cmp.Or(failure, err)
			// The tables hold the same samples.
			most = Repaired{most.Files + done.Files, max(most.Samples, done.Samples), max(most.StillCut, done.StillCut)}
		}
		if total = total.plus(most); ctx.Err() != nil {
			break
		}
	}
	return total, failure
}

func (r Repaired) plus(other Repaired) Repaired {
	return Repaired{r.Files + other.Files, r.Samples + other.Samples, r.StillCut + other.StillCut}
}

func (r Runner) repairDate(ctx context.Context, table archive.Table, date time.Time, names *renamer) (done Repaired, failure error) {
	files, err := archive.Files(ctx, r.Bucket, table, date)
	if err != nil || len(files) == 0 {
		return done, err
	}
	index, err := archive.ReadIndex(ctx, r.Bucket, table, date)
	if err != nil {
		return done, err
	}
	for _, object := range files {
		entry := index.Files[path.Base(object.Key)]
		if part := index.Parts[object.Key]; part.Describes(object) {
			entry = part.Held
		}
		if worthwhile, err := names.hasAnyFile(index.UnnamedIn(entry)); entry != nil && !worthwhile {
			failure = cmp.Or(failure, err)
			continue
		}
		result, err := r.repairFile(ctx, object.Key, names, time.Time{})
		if done, failure = done.plus(result.Repaired), cmp.Or(failure, err); ctx.Err() != nil {
			break
		}
	}
	return done, failure
}

type repairedFile struct {
	Repaired
	// stamp is that of the file that was looked at.
	stamp string
}

// repairFile renames what it can in one file. asOf, unless zero, is the time up to which names has all stored symbols.
func (r Runner) repairFile(ctx context.Context, key string, names *renamer, asOf time.Time) (result repairedFile, err error) {
	err = archive.Recovering(ctx, r.Bucket, func() error {
		result = repairedFile{}
		// A file that retention has just deleted needs no repair.
		return ignoreAbsence(archive.WithFile(ctx, r.Bucket, key, func(f *archive.File) (err error) {
			result.stamp = f.Stamp()
			if err := f.Scan(ctx, &archive.Request{Table: archive.Samples}, names.findImprovable); !errors.Is(err, errImprovable) {
				return err
			}
			// Meanwhile retention may delete the file, or a part gain late rows.
			return store.Replace(ctx, r.Bucket, key, f.Version(), func(w io.Writer) (err error) {
				result.Repaired, err = r.writeRenamed(ctx, w, key, f, names, asOf)
				return err
			})
		}))
	})
	if err != nil {
		return repairedFile{}, err
	}
	return result, nil
}

func (r Runner) writeRenamed(ctx context.Context, w io.Writer, key string, f *archive.File, names *renamer, asOf time.Time) (Repaired, error) {
	done := Repaired{Files: 1}
	rewritten, err := newRewriter(w, archive.TableOf(key), r.MemoryBytes, func(row *aggregate.Row) error {
		changed, err := names.rename(row)
		if changed {
			done.Samples += row.Samples
			if row.Unwind != aggregate.Complete {
				done.StillCut += row.Samples
			}
		}
		return err
	})
	if err == nil {
		err = f.Scan(ctx, &archive.Request{Table: archive.Samples}, rewritten.add)
	}
	if err != nil {
		return done, err
	}
	metadata := f.CoverageMetadata()
	if text, found := f.Lookup(archive.NamedAtKey); found {
		before, _ := strconv.ParseInt(text, 10, 64)
		metadata[archive.NamedAtKey] = strconv.FormatInt(max(before, asOf.Unix()), 10)
	}
	return done, rewritten.close(metadata)
}

func ignoreAbsence(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
