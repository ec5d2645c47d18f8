package soundness

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/fleetprof/fleetprof/internal/store"
)

const (
	// maxPromptBytes keeps the answer to a host quick. A larger file is verified when it is used or added.
	maxPromptBytes = 256 << 20
	maxVerified    = 1 << 16
)

// verified remembers which stored files this process has read through, since every host asks about the same ones.
var verified struct {
	sync.Mutex
	sound map[string]bool
}

// ProvesDamaged is the quick check for deciding what a host must upload. It
// reads only a small file in a folder, and only if this process has not seen it.
func (f File) ProvesDamaged(ctx context.Context, bucket store.Bucket) bool {
	if !bucket.Local() || f.Size > maxPromptBytes {
		return false
	}
	identity := bucket.Location("") + f.Revision()
	verified.Lock()
	sound := verified.sound[identity]
	verified.Unlock()
	if sound {
		return false
	}
	if err := f.Copy(ctx, bucket, io.Discard); err != nil {
		return errors.Is(err, ErrDamaged)
	}
	verified.Lock()
	defer verified.Unlock()
	if verified.sound == nil || len(verified.sound) >= maxVerified {
		verified.sound = map[string]bool{}
	}
	verified.sound[identity] = true
	return false
}
