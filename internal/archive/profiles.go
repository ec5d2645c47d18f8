package archive

import (
	"context"
	"io"
	"time"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/sinks"
)

// LatestPprof is the folder that holds the newest profile of each event.
const LatestPprof = "pprof/latest/"

// PeriodPprof returns the folder for the profiles of the period that begins at a time.
func PeriodPprof(start time.Time) string {
	return "pprof/" + start.UTC().Format(datePrefix+time.DateOnly+"/150405") + "/"
}

// Profiles merges the selected samples into a profile for each event. Gauges
// are averaged over their snapshots. request.Columns may name service, host,
// process and arch, which then become labels.
func Profiles(ctx context.Context, bucket store.Bucket, request Request, maxBytes int64) (*sinks.Pprof, error) {
	return mergeProfiles(ctx, bucket, request, maxBytes, func(*sinks.Pprof) {})
}

// mergeProfiles calls makeRoom after each record.
func mergeProfiles(ctx context.Context, bucket store.Bucket, request Request, maxBytes int64, makeRoom func(*sinks.Pprof)) (*sinks.Pprof, error) {
	profiles, wanted := new(sinks.Pprof), append(sinks.PprofColumns(), request.Columns...)
	return profiles, Merge{Request: request, MaxBytes: maxBytes, Held: profiles.Bytes}.Run(ctx, bucket, func(rows Rows) error {
		record, err := rows.RecordFor(profiles, wanted...)
		if err == nil {
			profiles.Add(record)
			makeRoom(profiles)
		}
		return err
	})
}

// gaugeBytes bounds the rows of gauges, which must all be held until they can be averaged.
const gaugeBytes = 2 << 30

// PublishPprof writes the fleet-wide profile of each event, for the rows with from <= time < to,
// into a folder, and returns the keys. A zero time is no bound. Profiles are trimmed to fit in maxBytes.
func PublishPprof(ctx context.Context, bucket store.Bucket, from, to time.Time, folder string, maxBytes int64) (keys []string, _ error) {
	request := Request{From: from, To: to, Columns: []string{"service"}}
	profiles, err := mergeProfiles(ctx, bucket, request, maxBytes+gaugeBytes, func(p *sinks.Pprof) { p.Trim(maxBytes) })
	if err != nil {
		return nil, err
	}
	events := profiles.Events()
	for i, event := range events {
		name := store.EscapeName(event.Name)
		if i > 0 && events[i-1].Name == event.Name {
			name += "@" + store.EscapeName(event.Unit)
		}
		key := folder + name + ".pb.gz"
		if err := bucket.Write(ctx, key, func(w io.Writer) error { return sinks.WritePprof(w, profiles.Profile(event)) }); err != nil {
			return keys, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}
