package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/internal/store"
)

const (
	jobsFolder  = "_jobs/"
	jobsVersion = 1
)

// progress is what a job has done, kept in the store so that any worker can go on from it.
type progress struct {
	Version int `json:"version"`
	// Commits holds the last commit of each shard that has been dealt with.
	Commits map[int]uint64 `json:"commits,omitempty"`
	// Time is the latest hour, night or symbol file that has been dealt with.
	Time time.Time `json:"time,omitzero"`
	// Failed holds the hours whose work failed, and is still to be done.
	Failed []time.Time `json:"failed,omitempty"`
	// Nights holds those whose AutoFDO profiles are not all made yet.
	Nights []openNight `json:"nights,omitempty"`
	// Deleting is the date that retention has begun to delete.
	Deleting string `json:"deleting,omitempty"`
}

func progressKey(job string) string { return jobsFolder + job + ".json" }

func (r *Runner) loadProgress(ctx context.Context, job string) (*progress, error) {
	data, err := store.Read(ctx, r.Bucket, progressKey(job))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	done := new(progress)
	_ = json.Unmarshal(data, done) // Without its progress a job only repeats work.
	if done.Version > jobsVersion {
		return nil, fmt.Errorf("%s has version %d, and this release reads up to %d; upgrade fleetprof", r.Bucket.Location(progressKey(job)), done.Version, jobsVersion)
	}
	if done.Commits == nil {
		done.Commits = map[int]uint64{}
	}
	if done.Time.After(r.Now().Add(time.Hour)) { // A worker with a fast clock wrote it, and the job would rest until then.
		done.Time = time.Time{}
	}
	return done, nil
}

func (r *Runner) saveProgress(ctx context.Context, job string, done *progress) error {
	done.Version = jobsVersion
	data, err := json.Marshal(done)
	if err != nil {
		return err
	}
	return store.Put(ctx, r.Bucket, progressKey(job), data)
}

// resuming gives a job its progress, and saves that if the job reports a change.
func (r *Runner) resuming(job string, run func(context.Context, *progress) (changed bool, _ error)) func(context.Context) error {
	return func(ctx context.Context) error {
		done, err := r.loadProgress(ctx, job)
		if err != nil {
			return err
		}
		changed, err := run(ctx, done)
		if changed {
			err = errors.Join(err, r.saveProgress(ctx, job, done))
		}
		return err
	}
}

// newHours returns, in order, the hours that gained visible samples since the job's last pass or that failed in it, and moves its progress on.
func (r *Runner) newHours(ctx context.Context, done *progress) (hours []time.Time, err error) {
	status, err := r.Ledger.Status(ctx)
	if err != nil {
		return nil, err
	}
	for _, shard := range status.Shards {
		if done.Commits[shard.Shard] > shard.Commits { // The store's commits have been restored from an older copy.
			done.Commits[shard.Shard] = 0
		}
		if shard.Visible {
			hours = append(hours, shard.HoursSince(done.Commits[shard.Shard])...)
			done.Commits[shard.Shard] = shard.Commits
		}
	}
	hours, done.Failed = append(hours, done.Failed...), nil
	slices.SortFunc(hours, time.Time.Compare)
	return slices.CompactFunc(hours, time.Time.Equal), nil
}
