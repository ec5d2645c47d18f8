package symbolize

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/cache"
	"github.com/fleetprof/fleetprof/internal/store/incident"
	"github.com/fleetprof/fleetprof/internal/store/soundness"
)

const unwritableCache incident.Kind = "unwritable-cache"

// listStore returns the usable files of an ID, and keeps the store's record of damaged ones up to date.
func (h *search) listStore(id string) (Holdings, error) {
	bucket := h.options.Store
	if bucket == nil {
		return nil, nil
	}
	found, err := listID(h.ctx, bucket, id)
	h.watch.add(id, found.usable)
	found.dropOutdatedMarks(h.ctx, bucket)
	for _, stored := range found.damaged {
		h.addProblem(stored.soundness().Report(h.ctx, bucket))
	}
	return found.usable, err
}

// fetch returns "" for a damaged file.
func (h *search) fetch(stored Stored) (string, error) {
	path, err := fetch(h.ctx, h.options.Store, h.cache, stored)
	if errors.Is(err, soundness.ErrDamaged) {
		h.addProblem(err)
		return "", nil
	}
	return path, err
}

// fetch returns a path on this machine for a stored file, once its bytes have the hash in its key.
// A damaged local copy is fetched again. An error that matches [soundness.ErrDamaged] is about the stored file itself.
func fetch(ctx context.Context, bucket Bucket, into *cache.Folder, stored Stored) (string, error) {
	if bucket.Local() {
		if into.HashFile(stored.Path) == stored.Hash {
			return stored.Path, nil
		}
		into.ForgetHash(stored.Path)
		if err := stored.soundness().Copy(ctx, bucket, io.Discard); !errors.Is(err, fs.ErrPermission) {
			return stored.Path, err
		}
		return stored.Path, nil // Waiting would not make it readable. Whoever opens it says so.
	}
	name := "file-" + store.EscapeName(stored.Hash)
	if path, _ := into.Lookup(name); path != "" && into.HashFile(path) != stored.Hash {
		into.Remove(name)
	}
	return into.FileOrMemory(ctx, name, stored.Size, func(to *os.File) error {
		return cmp.Or(stored.soundness().Copy(ctx, bucket, to), to.Sync())
	})
}

// cacheReporter keeps an incident open in the store for as long as this host's cache takes no files.
func cacheReporter(bucket Bucket, folder string) func(error) {
	host, _ := os.Hostname()
	subject := host + ":" + cmp.Or(folder, os.TempDir())
	var mutex sync.Mutex
	cleared := false
	return func(failure error) {
		mutex.Lock()
		defer mutex.Unlock()
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		if failure == nil {
			if !cleared {
				_ = incident.Clear(ctx, bucket, unwritableCache, subject)
			}
		} else {
			if errno, ok := errors.AsType[syscall.Errno](failure); ok { // Without the file's name, so that it is one cause.
				failure = fmt.Errorf("%w: %w", cache.ErrUnwritable, errno)
			}
			_ = incident.Report(ctx, bucket, incident.Incident{
				Kind: unwritableCache, Subject: subject, Cause: failure.Error(),
				Remedy: "free space there, or give another --cache; meanwhile indexes and fetched files are kept in memory",
			})
		}
		cleared = failure == nil
	}
}
