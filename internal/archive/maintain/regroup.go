package maintain

import (
	"context"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
)

// regroupRows is how many rows of small services are merged together. It is well within a merger's memory.
const regroupRows = 1 << 18

// regroup rewrites a roll-up that was merged in parts, a few services at a time.
//
// Each part covers some hours of all services, and so spells out most stacks
// again. Stacks are most of a file, and one service's whole day usually fits in memory.
func regroup(ctx context.Context, bucket store.Bucket, date time.Time, batchRows int) error {
	draft, err := archive.OpenRollUp(ctx, bucket, date)
	if draft == nil {
		return err
	}
	defer draft.Close()
	counts, err := draft.RowsByService(ctx)
	if err != nil || len(counts) < 2 {
		return err
	}
	return store.Replace(ctx, bucket, archive.Daily.Key(date, archive.RollUpName), draft.Version(), func(w io.Writer) error {
		merger, err := newMerger(w, time.Hour, func(*aggregate.Row) error { return nil })
		if err != nil {
			return err
		}
		services, first, pending := slices.Sorted(maps.Keys(counts)), 0, 0
		for i, service := range services {
			if pending += counts[service]; i+1 < len(services) && pending+counts[services[i+1]] <= batchRows {
				continue
			}
			if err := draft.ScanServices(ctx, services[first], service, merger.add); err != nil {
				return err
			}
			if err := merger.flush(); err != nil {
				return err
			}
			first, pending = i+1, 0
		}
		sources, _ := draft.Lookup(archive.SourcesKey)
		return merger.close(map[string]string{archive.SourcesKey: sources})
	})
}
