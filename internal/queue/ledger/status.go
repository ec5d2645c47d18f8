package ledger

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/store/incident"
)

// Audit accounts for batches: acknowledged = counted + parked + rejected + queued + lost.
// The left side comes from the sequences of NATS, less the resends; the right from the workers' commits.
type Audit struct {
	Acknowledged int64 `json:"acknowledged"`
	Totals
	Parked      int64 `json:"parked"`
	Queued      int64 `json:"queued"`
	QueuedBytes int64 `json:"queued_bytes"`
	// CapacityBytes is how much may be queued before producers must wait.
	CapacityBytes int64 `json:"capacity_bytes"`
}

// Status is the state of the queue and the store.
type Status struct {
	Audit
	// Balanced says that the audit adds up with nothing lost.
	Balanced bool          `json:"balanced"`
	Shards   []ShardStatus `json:"shards"`
	// Notices tell of the latest bad input and losses, oldest first.
	Notices []Notice `json:"notices"`
	// Incidents are the faults that are being worked around.
	Incidents incident.Summary `json:"incidents"`
}

// ShardStatus is the state of one shard.
type ShardStatus struct {
	Shard int `json:"shard"`
	Audit
	Commits    uint64    `json:"commits"`
	LastCommit time.Time `json:"last_commit,omitzero"`
	// WaitingSince is when the oldest batch in the stream arrived.
	WaitingSince time.Time `json:"waiting_since,omitzero"`
	// Visible says that all files of the last commit are in place.
	Visible   bool `json:"visible"`
	Producers int  `json:"producers"`
	// Awaited are the build IDs for which batches are parked.
	Awaited []string `json:"awaited,omitempty"`

	manifest *Manifest
	end      uint64 // The stream's last sequence.
	purged   bool
	// incidents wait for the commit that deals with them.
	incidents []incident.Incident
}

// Status reads the state of every shard.
func (l *Ledger) Status(ctx context.Context) (*Status, error) {
	status := &Status{Notices: []Notice{}}
	for index := range l.claim.Shards {
		one, err := shard{l, index}.status(ctx)
		if err != nil {
			return nil, err
		}
		status.Shards = append(status.Shards, one)
		status.Notices = append(status.Notices, one.manifest.Notices...)
		status.Add(one.Totals)
		status.Acknowledged += one.Acknowledged
		status.Parked += one.Parked
		status.Queued += one.Queued
		status.QueuedBytes += one.QueuedBytes
		status.CapacityBytes += one.CapacityBytes
	}
	slices.SortStableFunc(status.Notices, func(a, b Notice) int { return a.Time.Compare(b.Time) })
	status.Balanced = status.Lost == 0 && status.Acknowledged == status.Counted+status.Parked+status.Rejected+status.Queued
	var err error
	if status.Incidents, err = l.summarizeIncidents(ctx, status.Shards); err != nil {
		return nil, err
	}
	return status, nil
}

// Visible reports whether no shard is between a commit and the last of its files.
func (s *Status) Visible() bool {
	return !slices.ContainsFunc(s.Shards, func(one ShardStatus) bool { return !one.Visible })
}

// Drained reports whether the store holds everything that NATS does.
func (s *Status) Drained() bool { return s.Queued == 0 && s.Visible() }

func (s shard) status(ctx context.Context) (ShardStatus, error) {
	at, stream, err := s.locateWithStream(ctx)
	if err == nil {
		err = s.align(ctx, at, stream)
	}
	if err != nil {
		return ShardStatus{}, err
	}
	info, m := stream.CachedInfo(), at.manifest
	end := max(info.State.LastSeq, m.Origin-1)
	status := ShardStatus{
		Shard: s.index, Commits: m.Number, LastCommit: m.Time, Visible: at.done, Producers: m.producerCount(),
		Audit: Audit{
			Acknowledged: int64(end-m.Base) - m.Totals.Resent, Totals: m.Totals, Parked: int64(len(m.Parked)),
			Queued: max(0, int64(end-m.Last)), QueuedBytes: int64(info.State.Bytes), CapacityBytes: info.Config.MaxBytes,
		},
		manifest: m, incidents: at.incidents, end: end, purged: info.State.Msgs == 0 || info.State.FirstSeq > m.Last,
	}
	if info.State.Msgs > 0 {
		status.WaitingSince = info.State.FirstTime
	}
	for _, parked := range m.Parked {
		status.Awaited = append(status.Awaited, parked.BuildIDs...)
	}
	slices.Sort(status.Awaited)
	status.Awaited = slices.Compact(status.Awaited)
	return status, nil
}

// HoursSince returns the starts of the hours that gained samples after a commit of this shard.
func (s ShardStatus) HoursSince(commit uint64) (hours []time.Time) {
	if commit > s.Commits { // The manifests were lost, and the numbers have started over.
		commit = 0
	}
	for hour, number := range s.manifest.Hours {
		if number > commit {
			hours = append(hours, time.Unix(hour*3600, 0).UTC())
		}
	}
	return hours
}

// visibleUpTo reports whether queries see every batch up to a sequence.
func (s ShardStatus) visibleUpTo(sequence uint64, parkedToo bool) bool {
	waits := func(p Parked) bool { return parkedToo && (p.Sequence <= sequence || p.Sequence < s.manifest.Origin) }
	settled := s.Visible && s.purged && len(s.incidents) == 0
	return settled && s.manifest.Last >= sequence && !slices.ContainsFunc(s.manifest.Parked, waits)
}

// Wait asks the workers to commit what has been acknowledged so far, and returns once that is visible.
// With parkedToo it also waits for those batches that are parked.
func (l *Ledger) Wait(ctx context.Context, parkedToo bool) (*Status, error) {
	const askAgainAfter = 500 * time.Millisecond
	conn := l.js.Conn()
	settled := make(chan *nats.Msg, 1)
	subscription, err := conn.ChanSubscribe(bus.Settled+"*", settled)
	if err != nil {
		return nil, err
	}
	defer subscription.Unsubscribe() //nolint:errcheck // A closed connection has no subscriptions.

	var first *Status
	for {
		status, err := l.Status(ctx)
		if first == nil {
			first = status
		}
		if err != nil && (first == nil || errors.Is(err, ErrRefused)) {
			return nil, err
		}
		waiting := err != nil
		for i := 0; err == nil && i < len(first.Shards); i++ {
			// A stream that is restored meanwhile may never reach its former end.
			if target := min(first.Shards[i].end, status.Shards[i].end); !status.Shards[i].visibleUpTo(target, parkedToo) {
				waiting = true
				_ = conn.Publish(shard{l, i}.subject(bus.Flush), strconv.AppendUint(nil, target, 10))
			}
		}
		if !waiting {
			return status, nil
		}
		select {
		case <-settled:
		case <-time.After(askAgainAfter):
		case <-ctx.Done():
			return nil, errors.Join(context.Cause(ctx), err)
		}
	}
}
