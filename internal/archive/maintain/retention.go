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

// DatedFolders hold a folder for each date. They are in the order of deleting:
// a roll-up goes after its minute files, so that a query sees all of a date or none.
var DatedFolders = []string{string(archive.Samples) + "/", string(archive.Daily) + "/", string(archive.Code) + "/", "pprof/", "afdo/", archive.DamagedFolder}

var dateInKey = regexp.MustCompile(`^[^/]+/(?:date=)?(\d{4}-\d\d-\d\d)/`)

// Retention says how much of the archive is kept. Zero values keep everything.
type Retention struct {
	// For deletes the dates that are wholly older.
	For time.Duration
	// Bytes deletes the oldest dates until the dated files fit.
	Bytes int64
	// MinutesFor leaves older dates only in the roll-ups.
	MinutesFor time.Duration
}

// RetentionPass is what one pass of deleting needs to know.
type RetentionPass struct {
	Now time.Time
	// Settle, which may be nil, finishes the commits that are under way. Their recovery would miss a file that was deleted before.
	Settle func(context.Context) error
	// Unfinished is a date, as YYYY-MM-DD, that an earlier pass began to delete. It goes even if the rest of it fits.
	Unfinished string
	// Begin, which may be nil, is told of each date before its first file goes, and of "" after its last.
	Begin func(date string)
}

// Apply makes one pass, and returns the bytes that it freed. Deleting whole dates comes first, and needs no free space.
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
	if r.MinutesFor > 0 {
		err = errors.Join(err, d.deleteMinutes(ctx))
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

func (d *deleter) inventory(ctx context.Context) (byDate map[string][]store.Info, total int64, err error) {
	byDate = map[string][]store.Info{}
	for _, folder := range DatedFolders {
		for object, err := range d.bucket.List(ctx, folder) {
			if err != nil {
				return nil, 0, err
			}
			if match := dateInKey.FindStringSubmatch(object.Key); match != nil {
				byDate[match[1]] = append(byDate[match[1]], object)
				total += object.Size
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
		if !d.bucket.Local() && d.Now.Sub(object.Modified) < time.Hour {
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

// deleteMinutes deletes old minute files once their roll-up holds them.
func (d *deleter) deleteMinutes(ctx context.Context) (failures error) {
	dates, err := archive.Dates(ctx, d.bucket, archive.Samples)
	if err != nil {
		return err
	}
	for _, date := range dates {
		if date.Format(time.DateOnly) >= d.cutoff(d.MinutesFor) || ctx.Err() != nil {
			break
		}
		failures = errors.Join(failures, archive.Recovering(ctx, d.bucket, func() error { return d.deleteMinutesOf(ctx, date) }))
	}
	return failures
}

// deleteMinutesOf reads all of the roll-up first, since it is about to be the only copy.
func (d *deleter) deleteMinutesOf(ctx context.Context, date time.Time) error {
	files, err := archive.Files(ctx, d.bucket, archive.Samples, date)
	if err != nil || len(files) == 0 {
		return err
	}
	if _, err := RollUp(ctx, d.bucket, date); err != nil {
		return err
	}
	daily, err := archive.OpenRollUp(ctx, d.bucket, date)
	if daily == nil {
		return err
	}
	defer daily.Close()
	if err := daily.Verify(ctx); err != nil {
		return err
	}
	_, err = d.delete(ctx, slices.DeleteFunc(files, func(info store.Info) bool { return !daily.Holds(info) }))
	return err
}
