package symbolize

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"sync"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/incident"
	"github.com/fleetprof/fleetprof/symbolize/internal/cache"
)

// A stored file that lacks the hash in its key gets a mark beside it, and counts as absent from then on.
// The file stays, since it may be the only copy. A mark holds the file's key and is named
// for one write of it, so a mark that comes late cannot hide the sound file that took its place.
const damageMarkPrefix = "damaged1_"

const damagedSymbols incident.Kind = "damaged-symbol-file"

const (
	damageCause  = "its bytes are not those that were stored"
	damageRemedy = "add the file again with fleetprof symbols add, or wait for a host that has it to upload it"
)

var errDamaged = errors.New("is damaged")

func damageOf(stored Stored) error {
	return fmt.Errorf("%s %w: %s; %s", stored.Path, errDamaged, damageCause, damageRemedy)
}

func damageMarkOf(stored Stored) string {
	return path.Join(path.Dir(stored.Key), damageMarkPrefix+cache.Sum([]byte(stored.revision())))
}

// markDamaged may fail, as in a store that is read-only. The next reader then finds the damage again.
func markDamaged(ctx context.Context, bucket Bucket, stored Stored) {
	_ = store.Put(ctx, bucket, damageMarkOf(stored), []byte(stored.Key))
	reportDamage(ctx, bucket, stored)
}

func reportDamage(ctx context.Context, bucket Bucket, stored Stored) {
	_ = incident.Report(ctx, bucket, incident.Incident{Kind: damagedSymbols, Subject: stored.Key, Cause: damageCause, Remedy: damageRemedy})
}

func unmark(ctx context.Context, bucket Bucket, mark, key string) error {
	return cmp.Or(incident.Clear(ctx, bucket, damagedSymbols, key), bucket.Delete(ctx, mark))
}

// dropOutdatedMarks ends the incidents of files that were restored or deleted by hand.
func (c contents) dropOutdatedMarks(ctx context.Context, bucket Bucket) {
	for _, mark := range c.outdatedMarks {
		if key, err := store.Read(ctx, bucket, mark); err == nil {
			_ = unmark(ctx, bucket, mark, string(key))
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
			err = copyVerified(ctx, bucket, stored, io.Discard)
		}
		switch {
		case err == nil:
			usable = append(usable, stored)
		case errors.Is(err, errDamaged):
			found.damaged = append(found.damaged, stored)
		case !errors.Is(err, fs.ErrNotExist):
			return found, err
		}
	}
	found.usable = usable
	return found, nil
}

const (
	// maxPromptlyVerifiedBytes keeps the answer to a host quick. A larger file is verified when it is used or added.
	maxPromptlyVerifiedBytes = 256 << 20
	maxVerified              = 1 << 16
)

// verified remembers which stored files this process has read through, since every host asks about the same ones.
var verified struct {
	sync.Mutex
	sound map[string]bool
}

// HeldSound is [Held] for deciding what a host must upload. In a folder it first
// reads through the files that this process has not seen, and leaves out the damaged ones.
func HeldSound(ctx context.Context, bucket Bucket, buildID string) (Holdings, error) {
	held, err := Held(ctx, bucket, buildID)
	if err != nil || !bucket.Local() {
		return held, err
	}
	return slices.DeleteFunc(held, func(stored Stored) bool {
		return stored.Size <= maxPromptlyVerifiedBytes && errors.Is(verifyOnce(ctx, bucket, stored), errDamaged)
	}), nil
}

func verifyOnce(ctx context.Context, bucket Bucket, stored Stored) error {
	identity := bucket.Location("") + stored.revision()
	verified.Lock()
	sound := verified.sound[identity]
	verified.Unlock()
	if sound {
		return nil
	}
	if err := copyVerified(ctx, bucket, stored, io.Discard); err != nil {
		return err
	}
	verified.Lock()
	defer verified.Unlock()
	if verified.sound == nil || len(verified.sound) >= maxVerified {
		verified.sound = map[string]bool{}
	}
	verified.sound[identity] = true
	return nil
}
