package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/incident"
)

// Kinds of incident.
const (
	// KindFile is a small file of the ledger that was lost or damaged.
	KindFile = "ledger-file"
	// KindRestore is a NATS that has gone back to an earlier state.
	KindRestore = "queue-restored"
	// KindStall is a shard that cannot commit.
	KindStall = "shard-stalled"
)

// report records an incident. A failure to do so is ignored, so that it stops no work.
func report(ctx context.Context, bucket store.Bucket, found incident.Incident) {
	_ = incident.Report(ctx, bucket, found)
}

// Report records an incident if the commit wins. It must wait for that, since
// a worker that has been overtaken takes the files that later commits deleted for lost.
func (c *Commit) Report(found incident.Incident) {
	c.Incidents = append(c.Incidents, found)
	c.Notify(found.Cause + ". " + found.Remedy)
}

func shardName(index int) string { return fmt.Sprint("shard ", index) }

// stallRecord is kept among the heads while the store cannot take an incident, as when it is full.
type stallRecord struct {
	Version int `json:"version"`
	incident.Incident
}

func (s shard) stallSubject() string { return s.subject(bus.Heads + "stall-") }

// ReportStall names a shard that has been unable to commit since some time. It writes nothing where a store is not mounted.
func (l *Ledger) ReportStall(ctx context.Context, index int, since time.Time, cause error) {
	found := incident.Incident{
		Kind: KindStall, Subject: shardName(index), Cause: fmt.Sprintf("%.1000s", cause), Since: since.UTC(),
		Remedy: "Its batches stay queued, and are counted once the cause is gone.",
	}
	if l.CheckStore(ctx) != nil || incident.Report(ctx, l.bucket, found) != nil {
		_, _ = l.js.Publish(ctx, shard{l, index}.stallSubject(), encodeRecord(stallRecord{formatVersion, found})) // The log has it too.
	}
}

// ClearStall undoes [Ledger.ReportStall].
func (l *Ledger) ClearStall(ctx context.Context, index int) error {
	heads, err := l.js.Stream(ctx, headsStream)
	if err != nil {
		return err
	}
	return errors.Join(heads.Purge(ctx, jetstream.WithPurgeSubject(shard{l, index}.stallSubject())), incident.Clear(ctx, l.bucket, KindStall, shardName(index)))
}

// summarizeIncidents adds to the store's incidents those that are not in it: what no worker has committed yet, and stalls that it could not take.
func (l *Ledger) summarizeIncidents(ctx context.Context, shards []ShardStatus) (incident.Summary, error) {
	summary, err := incident.Summarize(ctx, l.bucket)
	if err != nil {
		return summary, err
	}
	heads, err := l.js.Stream(ctx, headsStream)
	if err != nil {
		return summary, err
	}
	add := func(found incident.Incident) {
		same := func(known incident.Incident) bool { return known.Kind == found.Kind && known.Subject == found.Subject }
		if !slices.ContainsFunc(summary.Latest, same) {
			summary.Counts[found.Kind]++
			summary.Latest = slices.Insert(summary.Latest, 0, found)
		}
	}
	for _, one := range shards {
		for _, found := range one.incidents {
			found.Since = time.Now().UTC()
			add(found)
		}
		var stall stallRecord
		message, err := heads.GetLastMsgForSubject(ctx, shard{l, one.Shard}.stallSubject())
		if err == nil && decodeRecord(message.Subject, message.Data, &stall) == nil {
			add(stall.Incident)
		} else if err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
			return summary, err
		}
	}
	return summary, nil
}
