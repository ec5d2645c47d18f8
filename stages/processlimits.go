package stages

import (
	"context"
	"fmt"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// Limits on the work for one batch, beside those of package expansion. The batches of real recordings stay well below them.
const (
	// Each binary is looked for in the store, and its path is compared for each frame that has no name.
	maxBinaries  = 1 << 15
	maxPathBytes = 2 * batch.MaxLabelBytes
	// maxFrames counts those of distinct stacks, without the inlined ones.
	maxFrames   = 1 << 22
	maxBranches = 1 << 20
	// maxNamedBytes bounds the names of distinct addresses. One long name may cover many, and demangling lengthens it.
	maxNamedBytes = 256 << 20
)

// asPoison marks an error as the batch's fault, unless the work was called off.
func asPoison(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("%w: %w", ErrPoison, err)
}

func checkBinaries(binaries []*batch.Binary) error {
	if len(binaries) > maxBinaries {
		return fmt.Errorf("%w: it has %d binaries, limit %d", ErrPoison, len(binaries), maxBinaries)
	}
	for _, binary := range binaries {
		if n := len(binary.GetPath()); n > maxPathBytes {
			return fmt.Errorf("%w: a binary's path has %d bytes, limit %d", ErrPoison, n, maxPathBytes)
		}
	}
	return nil
}

// checkCounted enforces the limits on frames and branches. It is called before each sample.
func (ws *workspace) checkCounted(ctx context.Context) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case len(ws.frames) > maxFrames:
		return fmt.Errorf("%w: its distinct stacks have over %d frames; send fewer samples in each batch", ErrPoison, maxFrames)
	case len(ws.branches.Keys) > maxBranches:
		return fmt.Errorf("%w: it has over %d distinct branches; send fewer samples in each batch", ErrPoison, maxBranches)
	}
	return nil
}

func (ws *workspace) noteNamed(location *aggregate.Location) *aggregate.Location {
	ws.namedBytes += nameBytes(location)
	return location
}

func nameBytes(location *aggregate.Location) int64 {
	bytes := len(location.Binary)
	for _, frame := range location.Frames {
		bytes += len(frame.Function) + len(frame.SystemName) + len(frame.File)
	}
	return int64(bytes)
}

// checkNamed enforces the limit on the size of names. It is called after each new location.
func (ws *workspace) checkNamed(ctx context.Context) error {
	if ws.namedBytes > maxNamedBytes {
		return fmt.Errorf("the names of its addresses take over %d MiB; send fewer samples in each batch", maxNamedBytes>>20)
	}
	return ctx.Err()
}
