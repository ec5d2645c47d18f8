package live

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/fleetprof/fleetprof/internal/archive"
)

// Watch returns a context for one query, under which reads of the archive also see the uncommitted rows.
func (c *Client) Watch(ctx context.Context) context.Context {
	return archive.WithTallies(ctx, &view{client: c, shards: make([]shardView, c.ledger.Shards())})
}

// view is the tallies as one query sees them. Its scans of one selection all get the same rows.
type view struct {
	client *Client
	mutex  sync.Mutex
	shards []shardView
}

type shardView struct {
	// state is nil until the worker has been asked. After a failure it is not asked again.
	state   *state
	failure error
	note    string
	taken   []*snapshot
}

// Rows implements [archive.Tallies].
func (v *view) Rows(ctx context.Context, request archive.Request) []archive.Uncommitted {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	files := make([][]archive.Uncommitted, len(v.shards))
	var shards sync.WaitGroup
	for shard := range v.shards {
		shards.Go(func() {
			if rows := v.rowsOf(ctx, shard, request); rows != nil {
				files[shard] = rows.files
			}
		})
	}
	shards.Wait()
	return slices.Concat(files...)
}

// rowsOf may return nil.
func (v *view) rowsOf(ctx context.Context, shard int, request archive.Request) *snapshot {
	s := &v.shards[shard]
	if s.state == nil {
		now, err := v.client.askState(ctx, shard)
		if s.state = &now; err != nil {
			v.fail(ctx, shard, err)
		}
	}
	wanted, found := selectionFor(request, *s.state)
	if !found { // A worker that has just taken over has yet to count what the last one had.
		if kept := v.client.lastKnown(shard, request); s.failure != nil || s.state.Commit == 0 || kept.standsFor(*s.state) {
			return kept
		}
		return nil
	}
	for _, taken := range slices.Backward(s.taken) {
		if taken.selection == (selection{wanted.From, wanted.To, wanted.Select, min(wanted.Detail, taken.Detail)}) {
			return taken
		}
	}
	if s.failure == nil {
		rows, err := v.client.rows(ctx, shard, *s.state, wanted)
		if err == nil {
			s.taken = append(s.taken, rows)
			return rows
		}
		v.fail(ctx, shard, err)
	}
	return v.client.lastKnown(shard, request)
}

// fail gives up on a shard's worker. That needs no note if nothing waits for it.
func (v *view) fail(ctx context.Context, shard int, cause error) {
	s := &v.shards[shard]
	s.failure = cause
	ctx, cancel := context.WithTimeout(ctx, stateWithin)
	defer cancel()
	queued, err := v.client.ledger.Queued(ctx, shard)
	reason := cause.Error()
	if errors.Is(cause, nats.ErrNoResponders) || errors.Is(cause, context.DeadlineExceeded) {
		reason = "no worker answers"
	}
	switch {
	case err != nil:
		s.note = "The latest samples may be missing, since NATS does not answer; see 'fleetprof status'."
	case queued > 0:
		s.note = fmt.Sprintf("The latest samples may be missing: the queued batches of shard %d (%d) cannot be read before they are committed (%s); see 'fleetprof status'.", shard, queued, reason)
	}
}

// Open implements [archive.Tallies].
func (v *view) Open(ctx context.Context, rows archive.Uncommitted) bool {
	ctx, cancel := context.WithTimeout(ctx, stateWithin)
	defer cancel()
	overtaken, err := v.client.ledger.Overtaken(ctx, rows.Shard, rows.Commit, rows.Attempt)
	return err == nil && !overtaken
}

// Notes implements [archive.Tallies]. One shard's stands for all.
func (v *view) Notes() []string {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	if i := slices.IndexFunc(v.shards, func(s shardView) bool { return s.note != "" }); i >= 0 {
		return []string{v.shards[i].note}
	}
	return nil
}
