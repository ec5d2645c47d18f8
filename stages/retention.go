package stages

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
)

const day = 24 * time.Hour

// datedFolders are in the order of deleting. A roll-up goes after its minute files, so that a query sees all of a date or none.
var datedFolders = []string{string(archive.Samples) + "/", string(archive.Daily) + "/", string(archive.Code) + "/", "pprof/", "afdo/"}

var dateInKey = regexp.MustCompile(`^[^/]+/(?:date=)?(\d{4}-\d\d-\d\d)/`)

// retention is one pass of deleting.
type retention struct {
	bucket store.Bucket
	jobs   *Jobs
	now    time.Time
	// settle finishes the commits that are under way. Their recovery would miss a file that was deleted before.
	settle func(context.Context) error
	// deleted counts bytes.
	deleted int64
}

// run deletes whole dates, oldest first.
func (r *retention) run(ctx context.Context) error {
	if r.jobs.RetainMinutesFor > 0 {
		if err := r.thin(ctx); err != nil {
			return err
		}
	}
	if r.jobs.RetainFor <= 0 && r.jobs.RetainBytes <= 0 {
		return nil
	}
	objects, total, err := r.inventory(ctx)
	if err != nil {
		return err
	}
	// Marks before this date have no data left.
	firstKept := r.cutoff(r.jobs.RetainFor)
	dates := slices.Sorted(maps.Keys(objects))
	for i, date := range dates {
		tooMuch := r.jobs.RetainBytes > 0 && total > r.jobs.RetainBytes && i < len(dates)-1
		if date >= r.cutoff(r.jobs.RetainFor) && !tooMuch {
			firstKept = date
			break
		}
		before := r.deleted
		whole, err := r.delete(ctx, objects[date])
		if err != nil {
			return err
		}
		if total -= r.deleted - before; !whole {
			firstKept = date
			break
		}
	}
	return r.forget(ctx, firstKept)
}

// cutoff returns the first date that has samples younger than an age. For no age it is before all dates.
func (r *retention) cutoff(age time.Duration) string {
	if age <= 0 {
		return ""
	}
	return r.now.Add(-age).UTC().Format(time.DateOnly)
}

func (r *retention) inventory(ctx context.Context) (byDate map[string][]store.Info, total int64, err error) {
	byDate = map[string][]store.Info{}
	for _, folder := range datedFolders {
		for object, err := range r.bucket.List(ctx, folder) {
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
func (r *retention) delete(ctx context.Context, objects []store.Info) (whole bool, err error) {
	if len(objects) == 0 {
		return true, nil
	}
	if err := r.settle(ctx); err != nil {
		return false, err
	}
	whole = true
	for _, object := range objects {
		if !r.bucket.Local() && r.now.Sub(object.Modified) < time.Hour {
			whole = false
			continue
		}
		if err := r.bucket.Delete(ctx, object.Key); err != nil {
			return false, err
		}
		r.deleted += object.Size
	}
	return whole, nil
}

// forget deletes the marks of files whose samples are all gone, and old rejected batches.
func (r *retention) forget(ctx context.Context, firstKept string) error {
	seen, err := store.All(ctx, r.bucket, ledger.SeenFolder)
	if err != nil {
		return err
	}
	rejected, err := store.All(ctx, r.bucket, ledger.RejectedFolder)
	if err != nil {
		return err
	}
	// A mark written since the inventory may stand for data that the inventory did not see.
	seen = slices.DeleteFunc(seen, func(o store.Info) bool { return ledger.SeenDate(o.Key) >= firstKept || !o.Modified.Before(r.now) })
	rejected = slices.DeleteFunc(rejected, func(o store.Info) bool { return o.Modified.UTC().Format(time.DateOnly) >= r.cutoff(r.jobs.RetainFor) })
	_, err = r.delete(ctx, append(seen, rejected...))
	return err
}

// thin deletes old minute files once their roll-up holds them.
func (r *retention) thin(ctx context.Context) error {
	dates, err := archive.Dates(ctx, r.bucket, archive.Samples)
	if err != nil {
		return err
	}
	for _, date := range dates {
		if date.Format(time.DateOnly) >= r.cutoff(r.jobs.RetainMinutesFor) {
			break
		}
		files, err := archive.Files(ctx, r.bucket, archive.Samples, date)
		if err == nil {
			_, err = archive.RollUp(ctx, r.bucket, date)
		}
		if err == nil {
			_, err = r.delete(ctx, files)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
