package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/fleetprof/fleetprof/internal/store/incident"
)

// rememberedFor is how far before a commit its marks are sure to reach.
const rememberedFor = forgetAfter - 24*time.Hour

// firstHeld is the sequence of the oldest message that a stream holds, or of its next if it holds none.
func firstHeld(info *jetstream.StreamInfo) uint64 {
	if info.State.Msgs == 0 {
		return max(info.State.LastSeq+1, info.Config.FirstSeq)
	}
	return info.State.FirstSeq
}

// Continues reports whether a stream goes on from m. One that was restored from a backup does not: it gives
// out sequences a second time, so only the time of arrival tells the message at Last from the one that was read.
func (m *Manifest) Continues(ctx context.Context, stream jetstream.Stream, info *jetstream.StreamInfo) (bool, error) {
	switch {
	case info.Config.FirstSeq != m.Origin:
		return false, nil
	case firstHeld(info) > m.Last:
		return true, nil
	case info.State.LastSeq < m.Last:
		return false, nil
	}
	message, err := stream.GetMsg(ctx, m.Last)
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound): // Another worker may have just purged it.
		info, err = stream.Info(ctx)
		return err == nil && firstHeld(info) > m.Last, err
	case err != nil:
		return false, err
	case m.LastArrived == 0:
		return !message.Time.After(m.Time), nil
	}
	return message.Time.UnixNano() == m.LastArrived, nil
}

// align makes a position describe the stream as it is now. It changes nothing in NATS or the store.
func (s shard) align(ctx context.Context, at *position, stream jetstream.Stream) error {
	info, m := stream.CachedInfo(), at.manifest
	if origin := info.Config.FirstSeq; origin != m.Origin {
		earlier := origin < m.Origin && info.State.LastSeq >= origin
		m.moveTo(origin)
		if !earlier {
			return nil
		}
		return s.rewind(ctx, at, stream, info.State.LastSeq)
	}
	if continues, err := m.Continues(ctx, stream, info); continues || err != nil {
		return err
	}
	return s.rewind(ctx, at, stream, min(m.Last, info.State.LastSeq))
}

// rewind has a restored stream read from its start, so that the marks decide what is new. It passes over only
// what arrived too long before the last commit for the marks to know, up to the sequence limit.
func (s shard) rewind(ctx context.Context, at *position, stream jetstream.Stream, limit uint64) error {
	info, m := stream.CachedInfo(), at.manifest
	remembered := time.UnixMicro(min(m.Time.UnixMicro(), time.Now().UnixMicro())).Add(-rememberedFor)
	first := firstHeld(info)
	next := first
	for end := limit + 1; next < end; {
		middle := next + (end-next)/2
		message, err := stream.GetMsg(ctx, middle)
		if err != nil {
			return err
		}
		if message.Time.Before(remembered) {
			next = middle + 1
		} else {
			end = middle
		}
	}
	m.resumeAfter(next - 1)
	cause := fmt.Sprintf("stream %s has gone back to an earlier state, as when NATS is restored from a backup", info.Config.Name)
	if next > first {
		cause += fmt.Sprintf("; %d old batches in it are passed over as counted", next-first)
	}
	at.incidents = append(at.incidents, incident.Incident{
		Kind: KindRestore, Subject: shardName(s.index), Cause: cause,
		Remedy: "It is read again, and nothing counts twice. What came after the backup and was not committed before the restore is gone; send those files again.",
	})
	return nil
}

// holdsAllAfter reports whether a stream still has every batch that followed m, up to a later commit's progress if that is known.
func holdsAllAfter(info *jetstream.StreamInfo, m *Manifest, later *Progress) bool {
	origin := info.Config.FirstSeq
	if later != nil && later.Origin != origin {
		return false
	}
	if m.Origin != origin {
		return firstHeld(info) == origin && info.State.Msgs > 0
	}
	return firstHeld(info) <= m.Last+1
}
