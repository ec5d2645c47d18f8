package rows

import (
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
		if _, err := policy.KeepUp(t.Context(), bucket, table, date, runner.RunAll); err != nil {
			t.Fatal(err)
		}
	}
}
