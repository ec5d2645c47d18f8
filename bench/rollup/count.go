//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/fleetprof/fleetprof/bench/internal/rig"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
)

const pprofProgress = "_jobs/pprof.json"

// count has workers count the day's first rows, and do nothing else.
func count(ctx context.Context, fleet *rig.Fleet, fleetDay *day, rows int) (sent totals, used shift, _ error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if err := holdJobsLease(ctx, fleet.NATS, cancel); err != nil {
		return sent, used, err
	}
	c, err := startCrew(ctx, fleet, fleetDay.memoryMiB)
	if err != nil {
		return sent, used, err
	}
	go func() { cancel(rig.Poll(ctx, time.Second, func() (bool, error) { return false, c.alive() })) }()
	if sent, err = fleetDay.send(ctx, fleet.NATS, rows); err != nil {
		return sent, used, errors.Join(err, context.Cause(ctx))
	}
	status, err := fleet.Status(ctx, "--wait")
	if err != nil {
		return sent, used, errors.Join(err, context.Cause(ctx))
	}
	if err := markPprofsDone(ctx, fleet.Store, status); err != nil {
		return sent, used, err
	}
	if used, err = c.stop(); len(used.tasks) > 0 {
		err = errors.Join(err, errors.New("the workers ran jobs while they counted, which spoils their CPU"))
	}
	return sent, used, err
}

// holdJobsLease keeps any worker from leading the periodic jobs until ctx ends. All releases spell that lease alike.
func holdJobsLease(ctx context.Context, url string, fail func(error)) error {
	conn, err := nats.Connect(url)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, conn.Close)
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	leases, err := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "FLEETPROF_LEASES", TTL: 10 * time.Second})
	if err != nil {
		return err
	}
	renew := func() (bool, error) {
		_, err := leases.PutString(ctx, fmt.Sprint("duty.", workers), "benchmark")
		return false, err
	}
	go func() { fail(rig.Poll(ctx, time.Second, renew)) }()
	_, err = renew()
	return err
}

// markPprofsDone tells the job that publishes each hour's pprof that it has seen every commit, since it is no roll-up.
func markPprofsDone(ctx context.Context, folder string, status ledger.Status) error {
	commits := map[int]uint64{}
	for _, shard := range status.Shards {
		commits[shard.Shard] = shard.Commits
	}
	progress, err := json.Marshal(map[string]any{"version": 1, "commits": commits})
	if err != nil {
		return err
	}
	return store.Put(ctx, store.Folder(folder), pprofProgress, progress)
}
