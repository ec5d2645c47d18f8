package embedded

import (
	"context"
	"fmt"
	"log/slog"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// reserveBytes is left free for the commit, which is the only way for the queue to shrink.
const reserveBytes = 16 << 20

// Room fails if the queue's disk is too full to take more batches.
func (q *Queue) Room() error {
	var disk syscall.Statfs_t
	if syscall.Statfs(q.options.Folder, &disk) == nil && disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < reserveBytes {
		return fmt.Errorf("the disk of %s has under %d MiB free", q.options.Folder, reserveBytes>>20)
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
