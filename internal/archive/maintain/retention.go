package maintain

import (
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
)

// DatedFolders hold a folder for each date. They are in the order of deleting: a roll-up goes after its sources,
// so that a query sees all of a date or none, and the index first, which tells tasks under way that their plan is void.
var DatedFolders = []string{
	archive.IndexFolder,
	string(archive.Samples) + "/", string(archive.Hourly) + "/", string(archive.Daily) + "/", string(archive.Code) + "/", string(archive.CodeHourly) + "/",
	"pprof/", "afdo/", archive.DamagedFolder,
}

// copySettlesIn is how long an object stays on S3 at least, since a slow copy could bring it back.
const copySettlesIn = time.Hour

var dateInKey = regexp.MustCompile(`^[^/]+/(?:date=)?(\d{4}-\d\d-\d\d)/`)

// Retention says how much of the archive is kept. Zero values keep everything.
type Retention struct {
	// For deletes the dates that are wholly older.
	For time.Duration
	// Bytes deletes the oldest dates until the dated files fit.
	Bytes int64

	// These three are applied by [Policy.KeepUp]. MinutesFor and CodeFor leave older hours only in the
	// roll-ups of the samples and of the code table, and HourlyFor leaves older dates out of the hourly one.
	MinutesFor, HourlyFor, CodeFor time.Duration
}

// RetentionPass is what one pass of deleting needs to know.
type RetentionPass struct {
	Now time.Time
	// Settle, which may be nil, finishes the commits that are under way. Their recovery would miss a file that was deleted before.
	Settle func(context.Context) error
	// Unfinished is a date, as YYYY-MM-DD, that an earlier pass began to delete. It goes even if the rest of it fits.
	Unfinished string
	// Forget asks for the marks of files to be gone through, even if the pass deletes no date.
	Forget bool
	// Begin, which may be nil, is told of each date before its first file goes, and of "" after its last.
	Begin func(date string)
}

// Apply makes one pass of deleting whole dates, and returns the bytes that it freed. It needs no free space.
// What fails for one date does not keep it from the others.
func (r Retention) Apply(ctx context.Context, bucket store.Bucket, pass RetentionPass) (freed int64, err error) {
	if pass.Settle == nil {
		pass.Settle = func(context.Context) error { return nil }
	}
	if pass.Begin == nil {
		pass.Begin = func(string) {}
	}
	d := deleter{Retention: r, RetentionPass: pass, bucket: bucket}
	if r.For > 0 || r.Bytes > 0 {
		err = d.deleteDates(ctx)
	}
	return d.freed, err
}

type deleter struct {
	Retention
	RetentionPass
	bucket store.Bucket
	freed  int64
}

// deleteDates deletes whole dates, oldest first.
func (d *deleter) deleteDates(ctx context.Context) error {
	objects, total, err := d.inventory(ctx)
	if err != nil {
		return err
	}
	dates := slices.Sorted(maps.Keys(objects))
	current := d.currentDate(dates, objects)
	// Marks before this date have no data left.
	firstKept, foundKept := d.cutoff(d.For), false
	var failures error
	for _, date := range dates {
		tooMuch := d.Bytes > 0 && date < current && (total > d.Bytes || date <= d.Unfinished)
		doomed, whole := tooMuch || date < d.cutoff(d.For), false
		if doomed {
			d.Begin(date)
			whole, err = d.delete(ctx, objects[date])
			failures = errors.Join(failures, err)
			// What could not be deleted now will be later, so no younger date goes in its place.
			total -= totalSize(objects[date])
		}
		if !whole && !foundKept {
			firstKept, foundKept = date, true
		}
		if !doomed {
			break
		}
	}
	if failures == nil {
		d.Begin("")
	}
	if d.freed == 0 && !d.Forget {
		return failures
	}
	return errors.Join(failures, d.forget(ctx, firstKept))
}

// currentDate returns the newest date with samples that has begun. The size limit spares it and all later ones,
// which only fast clocks have reached.
func (d *deleter) currentDate(dates []string, objects map[string][]store.Info) string {
	today := d.Now.UTC().Format(time.DateOnly)
	for _, date := range slices.Backward(dates) {
		if date <= today && slices.ContainsFunc(objects[date], func(object store.Info) bool { return archive.IsTableFile(object.Key) }) {
			return date
		}
	}
	return today
}

func totalSize(objects []store.Info) (size int64) {
	for _, object := range objects {
		size += object.Size
	}
	return size
}

// cutoff returns the first date that has samples younger than an age. For no age it is before all dates.
func (d *deleter) cutoff(age time.Duration) string {
	if age <= 0 {
		return ""
	}
	return d.Now.Add(-age).UTC().Format(time.DateOnly)
}

// inventory lists the dated files. Without a size limit it needs, and lists, only those of expired dates.
func (d *deleter) inventory(ctx context.Context) (byDate map[string][]store.Info, total int64, err error) {
	byDate = map[string][]store.Info{}
	for _, top := range DatedFolders {
		names, err := d.bucket.Folders(ctx, top)
		if err != nil {
			return nil, 0, err
		}
		for _, name := range names {
			match := dateInKey.FindStringSubmatch(top + name + "/")
			if match == nil || d.Bytes <= 0 && match[1] >= d.cutoff(d.For) {
				continue
			}
			objects, err := store.All(ctx, d.bucket, top+name+"/")
			if err != nil {
				return nil, 0, err
			}
			if len(objects) > 0 {
				byDate[match[1]], total = append(byDate[match[1]], objects...), total+totalSize(objects)
			}
		}
	}
	return byDate, total, nil
}

// delete reports whether it deleted all. On S3 it spares new objects, since a slow copy could bring one back.
func (d *deleter) delete(ctx context.Context, objects []store.Info) (whole bool, err error) {
	if len(objects) == 0 {
		return true, nil
	}
	if err := d.Settle(ctx); err != nil {
		return false, err
	}
	whole = true
	for _, object := range objects {
		if !d.bucket.Local() && d.Now.Sub(object.Modified) < copySettlesIn {
			whole = false
			continue
		}
		if err := d.bucket.Delete(ctx, object.Key); err != nil {
			return false, err
		}
		d.freed += object.Size
	}
	return whole, nil
}

// forget deletes the marks of files whose samples are all gone, and old rejected batches.
func (d *deleter) forget(ctx context.Context, firstKept string) error {
	seen, err := store.All(ctx, d.bucket, ledger.SeenFolder)
	if err != nil {
		return err
	}
	rejected, err := store.All(ctx, d.bucket, ledger.RejectedFolder)
	if err != nil {
		return err
	}
	// A mark written since the inventory may stand for data that the inventory did not see.
	seen = slices.DeleteFunc(seen, func(o store.Info) bool { return ledger.SeenDate(o.Key) >= firstKept || !o.Modified.Before(d.Now) })
	rejected = slices.DeleteFunc(rejected, func(o store.Info) bool { return o.Modified.UTC().Format(time.DateOnly) >= d.cutoff(d.For) })
	_, err = d.delete(ctx, append(seen, rejected...))
	return err
}
