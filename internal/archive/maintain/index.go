package maintain

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
)

const (
	// filesPerIndexTask keeps a task to about a minute on a distant S3.
	filesPerIndexTask = 250
)

// indexTasks covers the commit files that the index lacks, and the parts that have changed since it saw them.
func (d *datePlanner) indexTasks(context.Context) (tasks []Task, _ error) {
	var keys []string
	folder := d.Table.Folder(d.Date)
	for _, name := range d.Files {
		if d.Index.Files[name] == nil {
			keys = append(keys, folder+name)
		}
	}
	for _, part := range d.Parts {
		if !d.Index.Parts[part.Key].Describes(part) {
			keys = append(keys, part.Key)
		}
	}
	for some := range slices.Chunk(keys, filesPerIndexTask) {
		task := d.task(Index, some...)
		task.NameLag, task.NamedBefore = d.CommitLag, d.NamedBefore
		tasks = append(tasks, task)
	}
	return tasks, nil
}

// markDeleted notes in the index which commit files are gone, which spares readers a second listing, and which
// have been restored. That is one small write, so it makes no task.
func (d *datePlanner) markDeleted(ctx context.Context) ([]Task, error) {
	var mismarked []string
	for name, entry := range d.listedIndex.Files {
		if entry.Deleted == d.Has(name) {
			mismarked = append(mismarked, name)
		}
	}
	if len(mismarked) == 0 {
		return nil, nil
	}
	_, err := archive.UpdateIndex(ctx, d.bucket, d.Table, d.Date, func(index *archive.Index) (changed bool) {
		for _, name := range mismarked {
			if entry := index.Files[name]; entry != nil && entry.Deleted == d.Has(name) {
				entry.Deleted, changed = !d.Has(name), true
			}
		}
		return changed
	})
	return nil, err
}

// described is a file, ready to be entered in an index.
type described struct {
	archive.Description
	object  store.Info
	namedAt time.Time
	// coverage and stamp are set for a part.
	coverage archive.Coverage
	stamp    string
}

// index enters the files that it can read, and returns the first failure among the others.
func (r Runner) index(ctx context.Context, task Task) (failure error) {
	var files []*described
	for _, key := range task.Keys {
		err := archive.Recovering(ctx, r.Bucket, func() error {
			file, err := describe(ctx, r.Bucket, task, key)
			if err == nil {
				files = append(files, file)
			} else if errors.Is(err, fs.ErrNotExist) {
				return nil
			}
			return err
		})
		failure = cmp.Or(failure, err)
	}
	_, err := archive.UpdateIndex(ctx, r.Bucket, task.Table, task.Date, func(index *archive.Index) bool {
		for _, file := range files {
			file.enter(index)
		}
		return len(files) > 0
	})
	return cmp.Or(err, failure)
}

func describe(ctx context.Context, bucket store.Bucket, task Task, key string) (*described, error) {
	// Should the file be replaced after this, the entry is out of date at once, and not wrong.
	object, err := bucket.Stat(ctx, key)
	if err != nil {
		return nil, err
	}
	file := &described{object: object, namedAt: object.Modified.Add(-task.NameLag)}
	return file, archive.WithFile(ctx, bucket, key, func(f *archive.File) (err error) {
		// A commit file of the first release does not say. One that does may have waited long to be moved into place.
		text, stated := f.Lookup(archive.NamedAtKey)
		seconds, _ := strconv.ParseInt(text, 10, 64)
		isPart := archive.TableOf(key) != task.Table
		if isPart || stated && seconds < file.namedAt.Unix() {
			file.namedAt = time.Unix(seconds, 0)
		}
		if isPart {
			file.stamp = f.Stamp()
			if file.coverage, err = f.Coverage(); err != nil {
				return err
			}
		}
		if file.namedAt.Before(task.NamedBefore) {
			file.namedAt = task.NamedBefore
		}
		file.Description, err = f.Describe(ctx, task.Date)
		return err
	})
}

func (f *described) enter(index *archive.Index) {
	if f.stamp == "" {
		if name := path.Base(f.object.Key); index.Files[name] == nil {
			index.Files[name] = index.Enter(f.Description, f.namedAt)
		}
		return
	}
	part := index.Parts[f.object.Key]
	if part == nil {
		part = new(archive.PartEntry)
		index.Parts[f.object.Key] = part
	}
	part.Held, part.Size, part.Modified, part.Stamp = index.Enter(f.Description, f.namedAt), f.object.Size, f.object.Modified, f.stamp
	part.PlannedRows = max(part.PlannedRows, part.Held.Rows)
	// A part holds more than its plan if the index was lost, or if the first release wrote it.
	for _, block := range difference(index, f.coverage, part.Planned) {
		part.Planned = part.Planned.Add(block)
	}
	part.Complete = len(difference(index, part.Planned, f.coverage)) == 0
}

// difference returns what one coverage holds and another does not.
func difference(index *archive.Index, of, without archive.Coverage) (rest archive.Coverage) {
	grid := archive.NewGrid(index, of.Hours())
	all, taken := grid.Lay(of), grid.Lay(without)
	for cell := range grid.Cells() {
		if sources := all.In(cell).Difference(taken.In(cell)); sources.Any() {
			rest = rest.Add(archive.Block{Region: cell, Sources: grid.Names(sources)})
		}
	}
	return rest
}
