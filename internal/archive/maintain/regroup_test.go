package maintain

import (
	"fmt"
	"maps"
	"testing"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
)

func TestRegroupingKeepsEveryRowOnce(t *testing.T) {
	bucket := store.Folder(t.TempDir())
	rows.Commit(t, bucket, "a", rows.Random(1, 900))
	if _, err := RollUp(t.Context(), bucket, rows.Start); err != nil {
		t.Fatal(err)
	}
	read := func() (sums map[string]int64, groups int) {
		var decoder aggregate.Decoder
		sums = map[string]int64{}
		err := archive.ScanGroups(t.Context(), bucket, archive.Request{Table: archive.Samples, To: rows.Start.AddDate(0, 0, 1)}, func(group *archive.Group) error {
			record, err := group.Record()
			if err != nil {
				return err
			}
			for row := range decoder.Samples(record) {
				sums[fmt.Sprint(row.Time, row.Series.Service, row.Series.Host, row.Series.Labels, row.Stack.ID)] += row.Value
			}
			groups++
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
		return sums, groups
	}
	want, _ := read()
	for batchRows, wantGroups := range map[int]int{1: 3, 250: 2, 1000: 1} {
		if err := regroup(t.Context(), bucket, rows.Start, batchRows); err != nil {
			t.Fatal(err)
		}
		if got, groups := read(); !maps.Equal(got, want) || groups != wantGroups {
			t.Errorf("batches of %d rows gave %d sums in %d groups, want the same %d in %d", batchRows, len(got), groups, len(want), wantGroups)
		}
	}
}
