package query

import (
	"context"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/advice"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/symbolize"
)

// stopKey is a service, the binary in which a walk ended, and the reason.
type stopKey = [3]string

// cutStacks gathers what the advice for each stop depends on.
type cutStacks map[stopKey]*cutStack

// cutStack describes one stack of a stop, and the largest copy among them all.
type cutStack struct {
	advice.Stop
	// These are of the frame at which the walk stopped.
	buildID, source string
	// builds has the build IDs of all such frames, where the advice depends on their files. One path may have had several.
	builds map[string]bool
}

func (c cutStacks) add(group *archive.Group) error {
	read, err := group.Columns("unwind")
	if err != nil {
		return err
	}
	if reasons := usedTexts(read[0].Leaves[0]); len(reasons) == 1 && reasons[0] == aggregate.Complete {
		return nil
	}
	if read, err = group.Columns("service", "unwind_binary", "unwind", "arch", "stack_id", "numeric_labels"); err != nil {
		return err
	}
	examples, wanted, labels := map[uint64][]*cutStack{}, onlyStacks{}, read[5]
	for row, id := range read[4].Leaves[0].Int64s {
		key := stopKey{read[0].Text(row), read[1].Text(row), read[2].Text(row)}
		if key[2] == aggregate.Complete || key[2] == advice.NoStack {
			continue
		}
		cut := c[key]
		isNew := cut == nil
		if isNew {
			cut = &cutStack{Stop: advice.Stop{Arch: strings.Clone(read[3].Text(row))}, builds: map[string]bool{}}
			c[stopKey{strings.Clone(key[0]), strings.Clone(key[1]), strings.Clone(key[2])}] = cut
		}
		if (isNew || advice.DependsOnFiles(key[2])) && !slices.Contains(examples[uint64(id)], cut) {
			examples[uint64(id)], wanted[uint64(id)] = append(examples[uint64(id)], cut), true
		}
		for i, end := labels.Span(row); i < end; i++ {
			if labels.Leaves[0].Text(i) == advice.CopyLabel {
				cut.CopyBytes = max(cut.CopyBytes, labels.Leaves[1].Int64s[i])
			}
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	record, err := group.RecordFor(wanted, "binaries", "build_ids", "files")
	if err != nil {
		return err
	}
	paths, builds, files := columns.Named(record, "binaries"), columns.Named(record, "build_ids"), columns.Named(record, "files")
	for row, id := range read[4].Leaves[0].Int64s {
		if leaf, end := builds.Span(row); leaf < end {
			for _, cut := range examples[uint64(id)] {
				stop := leaf + advice.StopFrame(read[2].Text(row), end-leaf, func(depth int) string { return paths.Text(leaf + depth) })
				cut.buildID, cut.source = strings.Clone(builds.Text(stop)), strings.Clone(files.Text(stop))
				cut.builds[cut.buildID] = true
			}
		}
	}
	return nil
}

func (c cutStacks) advise(ctx context.Context, binaries *storedBinaries, key stopKey) string {
	var stop advice.Stop
	if cut := c[key]; cut != nil {
		stop = cut.Stop
		stop.Code = advice.CodeOf(key[1], cut.source, func() string {
			binary, _ := binaries.open(ctx, cut.buildID) // Without the file, the advice is only less exact.
			return binary.language()
		})
		if advice.DependsOnFiles(key[2]) {
			stop.Files = leastSupplied(ctx, binaries.store, cut.builds)
		}
	}
	stop.Reason = key[2]
	return stop.Advice()
}

// leastSupplied says what the store has for the build that has the least.
func leastSupplied(ctx context.Context, bucket store.Bucket, builds map[string]bool) advice.Files {
	if len(builds) == 1 && builds[""] {
		return advice.NoBuildID
	}
	least := advice.UnknownFiles
	for buildID := range builds {
		if buildID == "" {
			continue
		}
		switch held, err := symbolize.Held(ctx, bucket, buildID); {
		case err != nil || !held.Content().Has(symbolize.ContentCode):
			return advice.UnknownFiles
		case !held.Content().Has(symbolize.ContentDWARF):
			least = advice.BinaryStored
		case least == advice.UnknownFiles:
			least = advice.DebugFileStored
		}
	}
	return least
}
