package maintain

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
)

const (
	// restPerRow spaces the rewrites of a part that keeps gaining late rows, so that they take a small share of a core.
	restPerRow = 30 * time.Microsecond
	// bytesPerMergedRow is about what a row takes in a merger, with its share of the stacks and their names.
	// It errs high, since another pass costs less than rows that are written early.
	bytesPerMergedRow = 100
)

// closedHours returns the hours for which a roll-up is to be kept.
func (d *datePlanner) closedHours(rollUp archive.Table) (hours archive.Hours) {
	closed := d.Now.Add(-d.CommitLag).Truncate(time.Hour)
	switch {
	case rollUp == archive.Daily && d.Date.Add(day).After(closed), rollUp == archive.Hourly && d.hourlyHasExpired():
		return 0
	default:
		return archive.HoursBetween(d.Date, time.Time{}, closed)
	}
}

// rollUpTasks plans the rows that are in no plan yet, and returns a task for each part that can gain some.
func (d *datePlanner) rollUpTasks(ctx context.Context, rollUp archive.Table) (tasks []Task, err error) {
	hours := d.closedHours(rollUp)
	if hours == 0 {
		return nil, nil
	}
	if err := d.planParts(ctx, rollUp, hours); err != nil {
		return nil, err
	}
	written := map[string]store.Info{}
	for _, object := range d.Parts {
		written[object.Key] = object
	}
	for _, key := range slices.Sorted(maps.Keys(d.Index.Parts)) {
		part := d.Index.Parts[key]
		if archive.TableOf(key) != rollUp || part.Complete && part.Describes(written[key]) {
			continue
		}
		if part.Describes(written[key]) {
			if rested := part.Modified.Add(time.Duration(part.Held.Rows) * restPerRow); rested.After(d.Now) && part.Modified.Before(d.Now) {
				d.putOff(rested)
				continue
			}
		}
		choice, err := sourcesOfPart(ctx, d.bucket, d.Listing, key)
		if err != nil {
			return nil, err
		}
		// A part that has been written, but by a task that did not get to the index, still needs its entry.
		unindexed := slices.ContainsFunc(choice.Sources, func(source archive.Source) bool { return source.Entry == nil })
		if gainsRows(choice, key) || unindexed {
			tasks = append(tasks, d.task(RollUp, key))
		}
	}
	return tasks, nil
}

// planParts gives a part in the index to the rows of some hours that have none.
func (d *datePlanner) planParts(ctx context.Context, rollUp archive.Table, hours archive.Hours) error {
	units, failure := newPartPlanner(d.Listing, rollUp, d.PartRows).unplanned(hours)
	if len(units) == 0 {
		return failure
	}
	index, err := archive.UpdateIndex(ctx, d.bucket, d.Table, d.Date, func(index *archive.Index) bool {
		latest := *d.Listing
		latest.Index = index
		planner, units := newPartPlanner(&latest, rollUp, d.PartRows), slices.Clone(units)
		if !index.SameAs(d.Index) {
			units, failure = planner.unplanned(hours)
		}
		return planner.plan(units, hours)
	})
	if err == nil {
		d.Index = index
	}
	return cmp.Or(err, failure)
}

// sourcesOfPart chooses what to make a part from.
func sourcesOfPart(ctx context.Context, bucket store.Bucket, listing *archive.Listing, key string) (archive.Choice, error) {
	part, rollUp := listing.Index.Parts[key], archive.TableOf(key)
	if part == nil {
		return archive.Choice{}, nil
	}
	want := archive.Want{Hours: part.Planned.Hours(), Tables: []archive.Table{rollUp, listing.Table}, Extend: key, Planned: part.Planned}
	if rollUp == archive.Daily {
		want.Hours, want.Tables = archive.AllHours, []archive.Table{archive.Daily, archive.Hourly, archive.Samples}
	}
	return listing.Choose(ctx, bucket, want)
}

func gainsRows(choice archive.Choice, key string) bool {
	return slices.ContainsFunc(choice.Sources, func(source archive.Source) bool { return source.Key != key })
}

// rollUp writes one part, in place of the one that it extends.
func (r Runner) rollUp(ctx context.Context, task Task) error {
	key := task.Keys[0]
	// The version is taken first, so that the part is replaced only if all that follows saw it as it is.
	unchanged, err := store.CurrentVersion(ctx, r.Bucket, key)
	if err != nil {
		return err
	}
	listing, err := archive.List(ctx, r.Bucket, task.Table, task.Date)
	if err != nil {
		return err
	}
	choice, err := sourcesOfPart(ctx, r.Bucket, listing, key)
	if err != nil {
		return err
	}
	if !gainsRows(choice, key) {
		return r.index(ctx, task)
	}
	// An unfinished commit that loses a file is made again under another name, so no roll-up may hold its rows yet.
	if r.Settle != nil {
		err = r.Settle(ctx)
	}
	if err == nil {
		err = store.Replace(ctx, r.Bucket, key, unchanged, func(w io.Writer) error {
			if err := r.writePart(ctx, w, listing, key, choice); err != nil {
				return err
			}
			return checkStillPlanned(ctx, r.Bucket, task, choice.Coverage)
		})
	}
	if err != nil {
		return err
	}
	return r.index(ctx, task)
}

// checkStillPlanned keeps a slow task from bringing back a date that retention has deleted, or a plan that was lost and made anew.
func checkStillPlanned(ctx context.Context, bucket store.Bucket, task Task, coverage archive.Coverage) error {
	index, err := archive.ReadIndex(ctx, bucket, task.Table, task.Date)
	if err != nil {
		return err
	}
	if part := index.Parts[task.Keys[0]]; part == nil || len(difference(index, coverage, part.Planned)) > 0 {
		return fmt.Errorf("the plan for %s: %w", bucket.Location(task.Keys[0]), store.ErrChanged)
	}
	return nil
}

func (r Runner) writePart(ctx context.Context, w io.Writer, listing *archive.Listing, key string, choice archive.Choice) error {
	part, err := newPartWriter(w, archive.TableOf(key), r.MemoryBytes)
	if err != nil {
		return err
	}
	for _, services := range r.passes(listing.Index, choice.Sources) {
		for _, source := range choice.Sources {
			if source, overlaps := source.Within(listing.Index, services); overlaps {
				if err := source.Scan(ctx, r.Bucket, &archive.Request{Table: listing.Table}, part.add); err != nil {
					return err
				}
			}
		}
		if err := part.endPass(); err != nil {
			return err
		}
	}
	whole := wholeFiles(choice.Coverage.Sources())
	metadata, err := choice.Coverage.Metadata(key == archive.Daily.Key(listing.Date, wholeDayPart) && len(difference(listing.Index, whole, choice.Coverage)) == 0)
	if err != nil {
		return err
	}
	metadata[archive.NamedAtKey] = strconv.FormatInt(namedAt(choice.Sources), 10)
	return part.file.Close(metadata)
}

// passes cuts a part's services into ranges that fit in memory. Rows that are written early
// spell out their stacks again later, and stacks are most of a file, so a service should be merged in one go.
func (r Runner) passes(index *archive.Index, sources []archive.Source) []archive.Services {
	weights, estimator := map[string]float64{}, partPlanner{Listing: &archive.Listing{Index: index}}
	for _, source := range sources {
		for _, region := range source.Regions {
			if source.Entry != nil {
				hours := float64((region.Hours & source.Entry.Hours).Count())
				estimator.eachService(unit{archive.Block{Region: region}, source.Entry}, func(service string, rows float64) { weights[service] += rows * hours })
			}
		}
	}
	return cutServices(weights, float64(max(heldBytes(r.MemoryBytes)/bytesPerMergedRow, 1)))
}

// namedAt returns the time up to which all sources have had the stored symbols applied.
func namedAt(sources []archive.Source) int64 {
	earliest := int64(math.MaxInt32) << 8
	for _, source := range sources {
		if source.Entry == nil {
			return 0
		} else if source.Entry.Unnamed != nil {
			earliest = min(earliest, source.Entry.NamedAt)
		}
	}
	return earliest
}
