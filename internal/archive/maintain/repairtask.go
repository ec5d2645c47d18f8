package maintain

import (
	"cmp"
	"context"
	"path"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
)

// repairTasks covers the files that lack names in a binary whose symbols have come since they were last looked at.
func (d *datePlanner) repairTasks(context.Context) (tasks []Task, _ error) {
	var rows int64
	consider := func(key string, entry *archive.Entry) {
		for _, buildID := range d.Index.UnnamedIn(entry) {
			stored, found := d.Symbols[buildID]
			if !found || stored.Unix() <= entry.NamedAt {
				continue
			}
			if last := len(tasks) - 1; last < 0 || tasks[last].Keys[len(tasks[last].Keys)-1] != key {
				if cost := entry.Rows + 10*fileCostRows; last < 0 || rows+cost > DefaultPartRows {
					tasks, rows = append(tasks, d.task(Rename, key)), cost
					tasks[last+1].Symbols = map[string]time.Time{}
				} else {
					tasks[last].Keys, rows = append(tasks[last].Keys, key), rows+cost
				}
			}
			tasks[len(tasks)-1].Symbols[buildID] = stored
		}
	}
	// Roll-ups go first, since queries read them.
	for _, object := range d.Parts {
		if part := d.Index.Parts[object.Key]; part.Describes(object) {
			consider(object.Key, part.Held)
		}
	}
	for _, name := range d.Files {
		consider(d.Table.Folder(d.Date)+name, d.Index.Files[name])
	}
	return tasks, nil
}

// repair renames what it can in a task's files, and notes in the index that they have had the symbols.
func (r Runner) repair(ctx context.Context, task Task) (failure error) {
	var asOf time.Time
	for buildID, stored := range task.Symbols {
		r.Symbolizer.Forget(buildID) // It may remember that there was no such file.
		if stored.After(asOf) {
			asOf = stored
		}
	}
	names, done := newRenamer(ctx, r.Symbolizer), map[string]string{}
	for _, key := range task.Keys {
		result, err := r.repairFile(ctx, key, names, asOf)
		if failure = cmp.Or(failure, err); err == nil {
			done[key] = result.stamp
		}
	}
	_, err := archive.UpdateIndex(ctx, r.Bucket, task.Table, task.Date, func(index *archive.Index) (changed bool) {
		for key, stamp := range done {
			entry := index.Files[path.Base(key)]
			if archive.TableOf(key) != task.Table {
				// A part that has gained rows meanwhile may have gained nameless ones.
				if entry = nil; index.Parts[key] != nil && index.Parts[key].Stamp == stamp {
					entry = index.Parts[key].Held
				}
			}
			if entry != nil && entry.NamedAt < asOf.Unix() {
				entry.NamedAt, changed = asOf.Unix(), true
			}
		}
		return changed
	})
	return cmp.Or(failure, err)
}
