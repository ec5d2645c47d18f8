package sinks_test

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
)

func TestStacksComeBackFromAFileAsTheyWentIn(t *testing.T) {
	describe := func(stack aggregate.Stack) (text string) {
		for _, l := range stack.Locations {
			text += fmt.Sprintln(l.Binary, l.BuildID, l.Address, l.Kernel, l.Frames)
		}
		return text
	}
	for name, all := range map[string][]aggregate.Row{"deep": rows.Deep(1, 1000), "alike": rows.LookAlikes()} {
		bucket, want, got := store.Folder(t.TempDir()), map[string]int64{}, map[string]int64{}
		rows.Commit(t, bucket, "a", all)
		for _, row := range all {
			want[describe(row.Stack)] += row.Samples
		}
		var decoder aggregate.Decoder
		err := archive.Merge{MaxBytes: 1 << 30}.Run(t.Context(), bucket, func(some archive.Rows) error {
			record, err := some.RecordFor(&decoder)
			if err != nil {
				return err
			}
			for row := range decoder.Samples(record) {
				got[describe(row.Stack)] += row.Samples
			}
			return decoder.Err()
		})
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
}
