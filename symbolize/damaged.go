package symbolize

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/soundness"
)

func (s Stored) soundness() soundness.File {
	return soundness.File{Key: s.Key, Hash: s.Hash, Size: s.Size, Modified: s.Modified}
}

// dropOutdatedMarks ends the incidents of files that were restored or deleted by hand.
func (c contents) dropOutdatedMarks(ctx context.Context, bucket Bucket) {
	for _, mark := range c.outdatedMarks {
		if key, err := store.Read(ctx, bucket, mark); err == nil {
			_ = soundness.Unmark(ctx, bucket, mark, string(key))
		}
	}
}

// listVerified lists the files of a source's build ID, and reads through those that could keep the source out.
func listVerified(ctx context.Context, bucket Bucket, source Source) (contents, error) {
	found, err := listID(ctx, bucket, source.BuildID)
	if err != nil {
		return found, err
	}
	found.dropOutdatedMarks(ctx, bucket)
	var usable Holdings
	for _, stored := range found.usable {
		var err error
		if stored.covers(source) {
			err = stored.soundness().Copy(ctx, bucket, io.Discard)
		}
		switch {
		case err == nil:
			usable = append(usable, stored)
		case errors.Is(err, soundness.ErrDamaged):
			found.damaged = append(found.damaged, stored)
		case !errors.Is(err, fs.ErrNotExist):
			return found, err
		}
	}
	found.usable = usable
	return found, nil
}

// heldSound is [Held] without the files that a quick check finds damaged.
func heldSound(ctx context.Context, bucket Bucket, buildID string) (Holdings, error) {
	held, err := Held(ctx, bucket, buildID)
	return slices.DeleteFunc(held, func(stored Stored) bool { return stored.soundness().ProvesDamaged(ctx, bucket) }), err
}
