package embedded

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// These are left free for the commit, which is the only way for the queue to shrink.
const reserveBytes, reserveInodes = 16 << 20, 64

// Room fails if the queue's disk is too full to take more batches.
func (q *Queue) Room() error { return Room(q.options.Folder) }

// Room fails if the disk of a folder, which need not exist yet, is too full for a queue to take more batches.
func Room(folder string) error {
	var disk syscall.Statfs_t
	err := syscall.Statfs(folder, &disk)
	switch free := disk.Bavail * uint64(disk.Bsize); {
	case errors.Is(err, fs.ErrNotExist) && filepath.Dir(folder) != folder:
		return Room(filepath.Dir(folder))
	case err != nil:
	case disk.Blocks > 0 && free < reserveBytes:
		return fmt.Errorf("the disk of %s is full: it has %d KiB free, and the queue needs %d MiB", folder, free>>10, reserveBytes>>20)
	case disk.Files > 0 && disk.Ffree < reserveInodes:
		return fmt.Errorf("the disk of %s is full: it has %d inodes free, and the queue needs %d", folder, disk.Ffree, reserveInodes)
	}
	return nil
}

// Supervise restarts the server whenever a failed write has stopped JetStream and there is room again, until ctx ends.
func (q *Queue) Supervise(ctx context.Context, log *slog.Logger) {
	for {
		select {
		case <-time.After(2 * time.Second):
		case <-ctx.Done():
			return
		}
		if problem := q.problem(); problem != "" && q.Room() == nil {
			log.Warn("restarting the embedded NATS", "reason", problem)
			if err := q.restart(); err != nil {
				log.Error("the embedded NATS did not start", "error", err)
			}
		}
	}
}

func (q *Queue) problem() string {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if q.server == nil || !q.server.JetStreamEnabled() {
		return "JetStream has stopped"
	}
	return q.server.Healthz(&server.HealthzOptions{}).Error
}
