package rows

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/internal/store"
)

// RollUp does what the jobs do for a date once it has closed.
func RollUp(t testing.TB, bucket store.Bucket, date time.Time) {
	t.Helper()
	runner, policy := maintain.Runner{Bucket: bucket, MemoryBytes: 256 << 20}, maintain.Policy{Now: date.AddDate(0, 0, 1)}
	for _, table := range []archive.Table{archive.Samples, archive.Code} {
		if _, err := policy.KeepUp(t.Context(), bucket, table, date, RunAll(runner)); err != nil {
			t.Fatal(err)
		}
	}
}

// RunAll returns a function that does tasks one after another, and goes on past those that fail.
func RunAll(runner maintain.Runner) func(context.Context, []maintain.Task) error {
	return func(ctx context.Context, tasks []maintain.Task) (failures error) {
		for _, task := range tasks {
			failures = errors.Join(failures, runner.Run(ctx, task))
		}
		return failures
	}
}

// CatchUp does all that a policy calls for on every date, in this process.
func CatchUp(ctx context.Context, runner maintain.Runner, policy maintain.Policy) (failures error) {
	for _, table := range []archive.Table{archive.Samples, archive.Code} {
		dates, err := archive.Dates(ctx, runner.Bucket, table.WithRollUps()...)
		failures = errors.Join(failures, err)
		for _, date := range dates {
			_, err := policy.KeepUp(ctx, runner.Bucket, table, date, RunAll(runner))
			failures = errors.Join(failures, err)
		}
	}
	return failures
}
