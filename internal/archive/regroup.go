package archive

import (
	"context"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/store"
)

// regroupRows is how many rows of small services are merged together. It is well within a merger's memory.
const regroupRows = 1 << 18

// regroup rewrites a roll-up that was merged in parts, a few services at a time.
//
// Each part covers some hours of all services, and so spells out most stacks
// again. Stacks are most of a file, and one service's whole day usually fits in memory.
func regroup(ctx context.Context, bucket store.Bucket, date time.Time, batchRows int) error {
	draft, err := openRollUp(ctx, bucket, date)
	if draft == nil {
		return err
	}
	defer draft.Close()
	counts, err := draft.rowsByService(ctx)
	if err != nil || len(counts) < 2 {
		return err
	}
	return store.Replace(ctx, bucket, draft.key, draft.version(), func(w io.Writer) error {
		merger, err := newMerger(w, time.Hour, func(*aggregate.Row) error { return nil })
		if err != nil {
			return err
		}
		services, first, pending := slices.Sorted(maps.Keys(counts)), 0, 0
		for i, service := range services {
			if pending += counts[service]; i+1 < len(services) && pending+counts[services[i+1]] <= batchRows {
				continue
			}
			if err := draft.scanServices(ctx, services[first], service, merger.add); err != nil {
				return err
			}
			if err := merger.flush(); err != nil {
				return err
			}
			first, pending = i+1, 0
		}
		sources, _ := draft.Lookup(sourcesKey)
		return merger.close(map[string]string{sourcesKey: sources})
	})
}

func (f *file) rowsByService(ctx context.Context) (map[string]int, error) {
	counts := map[string]int{}
	return counts, f.scan(ctx, &Request{Table: Samples}, func(group *Group) error {
		services, err := group.whole("service")
		if err != nil {
			return err
		}
		texts := services.Leaves[0].Dictionary
		byCode := make([]int, texts.Len())
		for _, code := range services.Leaves[0].Int32s {
			byCode[code]++
		}
		for code, count := range byCode {
			counts[strings.Clone(texts.Text(int32(code)))] += count
		}
		return nil
	})
}

// scanServices visits the rows of the services from first to last, inclusive.
func (f *file) scanServices(ctx context.Context, first, last string, visit func(*Group) error) error {
	return f.scan(ctx, &Request{Table: Samples}, func(group *Group) error {
		if least, greatest, known := group.textBounds("service"); known && (greatest < first || least > last) {
			return nil
		}
		services, err := group.whole("service")
		if err != nil {
			return err
		}
		if group.keep(func(row int) bool { return services.Text(row) >= first && services.Text(row) <= last }); group.Len() == 0 {
			return nil
		}
		return visit(group)
	})
}
