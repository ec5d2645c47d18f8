package maintain

import (
	"context"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
)

// filesPerThinTask keeps a task to about a minute on a distant S3.
const filesPerThinTask = 1000

func (d *datePlanner) hourlyHasExpired() bool {
	return isBefore(d.Date.Add(day), d.Now, max(d.Retention.HourlyFor, d.CommitLag)) && d.Retention.HourlyFor > 0
}

// holders returns the roll-ups that must hold a commit file before it goes. Once a date
// has a daily roll-up, that must too, since it takes late rows from their commit files.
func (d *datePlanner) holders() []archive.Table {
	switch {
	case d.Table == archive.Code:
		return []archive.Table{archive.CodeHourly}
	case d.hourlyHasExpired():
		return []archive.Table{archive.Daily}
	case d.closedHours(archive.Daily) != 0:
		return []archive.Table{archive.Hourly, archive.Daily}
	default:
		return []archive.Table{archive.Hourly}
	}
}

// written returns what the index says that a roll-up holds.
func (d *datePlanner) written(rollUp archive.Table) (coverage archive.Coverage) {
	for _, object := range d.Parts {
		// An incomplete part may hold what is asked for. The task finds out.
		if part := d.Index.Parts[object.Key]; archive.TableOf(object.Key) == rollUp && part.Describes(object) {
			coverage = append(coverage, part.Planned...)
		}
	}
	return coverage
}

// thinFileTasks returns a task for the commit files of each hour that is old enough to be left to the roll-ups.
func (d *datePlanner) thinFileTasks(context.Context) (tasks []Task, _ error) {
	age := d.Retention.MinutesFor
	if d.Table == archive.Code {
		age = d.Retention.CodeFor
	}
	names := slices.DeleteFunc(slices.Clone(d.Files), func(name string) bool {
		entry := d.Index.Files[name]
		return entry == nil || !isBefore(d.Date.Add(time.Duration(entry.Last/60+1)*time.Hour), d.Now, age)
	})
	if len(names) == 0 {
		return nil, nil
	}
	for _, rollUp := range d.holders() {
		names = heldWhole(d.Index, names, d.written(rollUp))
	}
	byHour := map[int][]string{}
	for _, name := range names {
		hour := d.Index.Files[name].Last / 60
		byHour[hour] = append(byHour[hour], d.Table.Folder(d.Date)+name)
	}
	if d.holders()[0] == archive.Daily { // It is read back whole, whatever the hour.
		byHour = map[int][]string{0: slices.Concat(slices.Collect(maps.Values(byHour))...)}
	}
	for _, hour := range slices.Sorted(maps.Keys(byHour)) {
		for keys := range slices.Chunk(byHour[hour], filesPerThinTask) {
			task := d.task(Thin, keys...)
			task.HeldBy = d.holders()
			tasks = append(tasks, task)
		}
	}
	return tasks, nil
}

// thinPartTasks returns a task for the hourly parts of a date that is old enough to be left to its daily roll-up.
func (d *datePlanner) thinPartTasks(context.Context) (tasks []Task, _ error) {
	if d.Table != archive.Samples || !d.hourlyHasExpired() {
		return nil, nil
	}
	// Parts of the same services are held by the same daily parts, each of which a task reads back.
	byServices := map[archive.Services][]string{}
	for _, object := range d.Parts {
		if part := d.Index.Parts[object.Key]; archive.TableOf(object.Key) == archive.Hourly && part.Describes(object) && len(part.Planned) > 0 {
			byServices[part.Planned[0].Services] = append(byServices[part.Planned[0].Services], object.Key)
		}
	}
	for _, same := range byServices {
		for keys := range slices.Chunk(same, 2*dailyPartFactor+8) {
			task := d.task(Thin, keys...)
			task.HeldBy = []archive.Table{archive.Daily}
			tasks = append(tasks, task)
		}
	}
	slices.SortFunc(tasks, func(a, b Task) int { return slices.Compare(a.Keys, b.Keys) })
	return tasks, nil
}

func wholeFiles(names []string) archive.Coverage {
	return archive.Coverage{{Region: archive.Region{Hours: archive.AllHours}, Sources: names}}
}

// heldWhole returns the commit files of which a coverage lacks no row.
func heldWhole(index *archive.Index, names []string, coverage archive.Coverage) []string {
	lacking := difference(index, wholeFiles(names), coverage).Sources()
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, lacks := slices.BinarySearch(lacking, name)
		return lacks
	})
}

// thin deletes those of a task's files whose rows the roll-ups really hold.
func (r Runner) thin(ctx context.Context, task Task) error {
	listing, err := archive.List(ctx, r.Bucket, task.Table, task.Date)
	if err != nil || len(task.HeldBy) == 0 {
		return err
	}
	if archive.TableOf(task.Keys[0]) != task.Table {
		return r.thinParts(ctx, listing, task)
	}
	var names []string
	for _, key := range task.Keys {
		names = append(names, path.Base(key))
	}
	for i, rollUp := range task.HeldBy {
		held, err := r.readBack(ctx, listing, rollUp, wholeFiles(names), i == 0)
		if err != nil {
			return err
		}
		names = heldWhole(listing.Index, names, held)
	}
	if len(names) > 0 && r.Settle != nil {
		err = r.Settle(ctx)
	}
	for i := 0; i < len(names) && err == nil; i++ {
		err = r.deleteSettled(ctx, task.Table.Folder(task.Date)+names[i])
	}
	return err
}

// deleteSettled spares an object that is new on S3, since a slow copy could bring it back.
func (r Runner) deleteSettled(ctx context.Context, key string) error {
	if !r.Bucket.Local() {
		if object, err := r.Bucket.Stat(ctx, key); err != nil || time.Since(object.Modified) < copySettlesIn {
			return ignoreAbsence(err)
		}
	}
	return r.Bucket.Delete(ctx, key)
}

func (r Runner) thinParts(ctx context.Context, listing *archive.Listing, task Task) error {
	coverages, versions := map[string]archive.Coverage{}, map[string]store.Version{}
	for _, key := range task.Keys {
		err := archive.WithFile(ctx, r.Bucket, key, func(f *archive.File) (err error) {
			versions[key] = f.Version()
			coverages[key], err = f.Coverage()
			return err
		})
		if ignoreAbsence(err) != nil {
			return err
		}
	}
	held, err := r.readBack(ctx, listing, task.HeldBy[0], slices.Concat(slices.Collect(maps.Values(coverages))...), true)
	for _, key := range slices.Sorted(maps.Keys(coverages)) {
		if err == nil && len(difference(listing.Index, coverages[key], held)) == 0 {
			err = store.DeleteIfUnchanged(ctx, r.Bucket, key, versions[key])
		}
	}
	return err
}

// readBack returns what those parts of a roll-up hold that may have some of the given rows.
// With whole it reads all of each, since they are about to be the only copy.
func (r Runner) readBack(ctx context.Context, listing *archive.Listing, rollUp archive.Table, rows archive.Coverage, whole bool) (held archive.Coverage, _ error) {
	for _, object := range listing.Parts {
		if part := listing.Index.Parts[object.Key]; archive.TableOf(object.Key) != rollUp || part == nil || !overlap(listing.Index, part.Planned, rows) {
			continue
		}
		err := archive.WithFile(ctx, r.Bucket, object.Key, func(f *archive.File) error {
			coverage, err := f.Coverage()
			if held = append(held, coverage...); err == nil && whole {
				err = f.Verify(ctx)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return held, nil
}

func overlap(index *archive.Index, a, b archive.Coverage) bool {
	grid := archive.NewGrid(index, a.Hours()&b.Hours())
	first, second := grid.Lay(a), grid.Lay(b)
	for cell := range grid.Cells() {
		if first.Touches(cell) && first.In(cell).IntersectionCardinality(second.In(cell)) > 0 {
			return true
		}
	}
	return false
}
