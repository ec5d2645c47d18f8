package stages

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/fleetprof/fleetprof/internal/archive/naming"
	"github.com/fleetprof/fleetprof/internal/elfimage/buildid"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/symbolize"
)

// moduleOf returns the module of one of a batch's binaries, and the ID that its rows go under.
// Where the batch has only the ID that BOLT's layouts share, its addresses must single one out.
func (c *buildCache) moduleOf(ctx context.Context, b *batch.Batch, index uint32) (*symbolize.Module, string, error) {
	binary := b.Binaries[index]
	module, err := c.symbolizer.Module(ctx, binary.BuildId, binary.Path)
	var layouts []string
	var several interface{ Layouts() []string }
	switch {
	case errors.As(err, &several):
		layouts = several.Layouts()
	case err == nil && buildid.IsLayout(module.BuildID()) && !buildid.IsLayout(binary.BuildId):
		layouts = []string{module.BuildID()}
		module.Release()
	default:
		return module, binary.BuildId, err
	}
	evidence, fewest := naming.EvidenceOf(b, index), math.MaxInt
	var best []string
	for _, id := range layouts {
		misfits, plausible, err := c.misfits(ctx, evidence, id, binary.Path)
		switch {
		case err != nil:
			return nil, binary.BuildId, err
		case plausible && misfits < fewest:
			best, fewest = []string{id}, misfits
		case plausible && misfits == fewest:
			best = append(best, id)
		}
	}
	if len(best) != 1 {
		return nil, buildid.UnknownLayout(binary.BuildId), fmt.Errorf(
			"%w is surely the one that ran: BOLT's layouts share build ID %s, and the samples fit %d of the %d at hand; give the very binary, and no other",
			symbolize.ErrNotFound, binary.BuildId, len(best), len(layouts))
	}
	module, err = c.symbolizer.Module(ctx, best[0], binary.Path)
	return module, best[0], err
}

func (c *buildCache) misfits(ctx context.Context, evidence naming.Evidence, id, path string) (misfits int, plausible bool, err error) {
	module, err := c.symbolizer.Module(ctx, id, path)
	if err != nil {
		return 0, false, err
	}
	defer module.Release()
	misfits, plausible = evidence.Misfits(module)
	return misfits, plausible, nil
}
