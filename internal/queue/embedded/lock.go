package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/store"
)

// RemoteLockKey is the object that says which machine holds the queue of a store that is not local.
const RemoteLockKey = "_nats/holder"

// acquire waits for the lock, which the kernel frees when a process dies. It returns
// without the lock once joined reports that it has connected to the holder instead.
func (q *Queue) acquire(ctx context.Context, joined func(holder string) bool) (err error) {
	const retryAfter = 50 * time.Millisecond
	path := filepath.Join(q.options.Folder, "lock")
	if err = os.MkdirAll(q.options.Folder, 0o777); err == nil {
		q.lock, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	}
	if err != nil {
		return fmt.Errorf("the store %s cannot be written: %w", q.options.Store.Location(""), err)
	}
	for {
		err := syscall.Flock(int(q.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			_ = q.lock.Truncate(0) // The text is only for messages, so a full disk is no error.
			_, _ = fmt.Fprintf(q.lock, "fleetprof %s (process %d)", q.options.Command, os.Getpid())
			q.hosted.Store(true)
			return nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return errors.Join(fmt.Errorf("locking %s: %w", path, err), q.lock.Close())
		}
		if holder, _ := os.ReadFile(path); joined(string(holder)) {
			return q.lock.Close()
		}
		select {
		case <-time.After(retryAfter):
		case <-ctx.Done():
			return errors.Join(context.Cause(ctx), q.lock.Close())
		}
	}
}

// join connects to the holder of the lock, if that shares its server.
func (q *Queue) join(holder string) bool {
	conn, err := bus.Connect("", "", nil, nats.InProcessServer(q))
	if err == nil {
		q.Conn, q.Holder = conn, cmp.Or(holder, "another process")
	} else if holder != "" && !q.waitReported && q.options.Waiting != nil {
		q.options.Waiting(holder)
		q.waitReported = true
	}
	return err == nil
}

// lockRemote keeps other machines from a remote store until this one has drained its queue.
func (q *Queue) lockRemote(ctx context.Context) error {
	bucket := q.options.Store
	if bucket.Local() {
		return nil
	}
	host, _ := os.Hostname()
	folder, _ := filepath.Abs(q.options.Folder)
	self := host + ":" + folder
	if err := bucket.Create(ctx, RemoteLockKey, []byte(self+"\n")); !errors.Is(err, fs.ErrExist) {
		return err
	}
	text, err := store.Read(ctx, bucket, RemoteLockKey)
	if holder := strings.TrimSpace(string(text)); err == nil && holder != self {
		return fmt.Errorf("the queue of %s is at %s; use 'fleetprof send' to reach it, or if it is gone for good, 'fleetprof store move --force'", bucket.Location(""), holder)
	}
	return err
}

func (q *Queue) unlockRemote(ctx context.Context) error {
	if q.options.Store.Local() {
		return nil
	}
	return q.options.Store.Delete(ctx, RemoteLockKey)
}
