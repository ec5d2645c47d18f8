package stages

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/queue/live"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

// inLiveQuery ends the names under which these events are counted.
const inLiveQuery = " in a live query"

// liveQuery reads as a server does while a worker holds a tally. In the middle of the read that worker
// commits, is killed, or is overtaken by others. The answer must have all that was sent before it, once.
func (s *simulation) liveQuery() {
	s.sendSome(time.Time{})
	holder, stop := s.holdTallies()
	defer func() {
		stop()
		holder.conn.Close()
		holder.options.Symbolizer.Close()
		s.checkStore()
	}()
	server, sent := live.NewClient(s.ledger), s.progress(true)
	request := archive.Request{ByMinute: s.random.IntN(2) == 0, Detail: archive.Detail(s.random.IntN(3))}
	testfleet.Eventually(s.t, "the tallies have all that was sent", func() bool {
		return s.violation != nil || s.checkAnswer(s.soundTotalsUnder(server.Watch(s.t.Context()), request), sent) == nil
	})

	event := slices.MinFunc([]string{"commit", "kill", "stall"}, func(a, b string) int { return s.fired[a+inLiveQuery] - s.fired[b+inLiveQuery] })
	s.act("live query", func(p *simulatedProcess) error {
		defer func() { p.callsBeforeEvent = 0 }()
		p.fault, p.callsBeforeEvent, p.event = "", 1+s.random.IntN(30), func(call storeCall) {
			s.fired[event+inLiveQuery]++
			s.note("  %s of the tallies' worker at %+v", event, call)
			switch event {
			case "commit":
				stop()
			case "kill":
				holder.mutex.Lock()
				holder.dead = true
				holder.mutex.Unlock()
				holder.conn.Close()
			}
			if event != "commit" || s.random.IntN(2) == 0 {
				s.overtake(call.key)
			}
		}
		query := server.Watch(s.t.Context())
		return archive.Recovering(query, p.bucket, func() error {
			got, err := readTotals(query, p.bucket, request)
			if err == nil {
				s.require(s.checkAnswer(got, sent))
			}
			return err
		})
	})
}

// holdTallies starts a process that counts what is queued, and tries to commit it only when stop is called.
func (s *simulation) holdTallies() (holder *simulatedProcess, stop func()) {
	holder = s.startProcess()
	ctx, cancel := context.WithCancel(s.t.Context())
	var shards sync.WaitGroup
	for _, shard := range s.status().Shards {
		if shard.Queued > 0 {
			shards.Go(func() { _ = holder.workOn(ctx, shard.Shard) }) // It may be killed, or lose its commit.
		} else if err := holder.workOn(ended(), shard.Shard); err != nil {
			s.require(fmt.Errorf("finishing the commit of shard %d: %w", shard.Shard, err))
		}
	}
	return holder, func() { cancel(); shards.Wait() }
}
