package archive

import (
	"bytes"
	"context"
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

// publishBytes bounds the profiles of one period.
const publishBytes = 2 << 30

// Profiles merges the selected samples into a profile for each event. Gauges
// are averaged over their snapshots. request.Columns may name service, host,
// process and arch, which then become labels.
func Profiles(ctx context.Context, bucket store.Bucket, request Request, maxBytes int64) (*sinks.Pprof, error) {
	profiles, wanted := new(sinks.Pprof), append(sinks.PprofColumns(), request.Columns...)
	return profiles, Merge{Request: request, MaxBytes: maxBytes, Held: profiles.Bytes}.Run(ctx, bucket, func(rows Rows) error {
		record, err := rows.RecordFor(profiles, wanted...)
		if err == nil {
			profiles.Add(record)
		}
		return err
	})
}

// PublishPprof writes the fleet-wide profile of each event, for the rows with
// from <= time < to, into each of the folders. A zero time is no bound. It returns the keys that it wrote.
func PublishPprof(ctx context.Context, bucket store.Bucket, from, to time.Time, folders ...string) (keys []string, _ error) {
	profiles, err := Profiles(ctx, bucket, Request{From: from, To: to, Columns: []string{"service"}}, publishBytes)
	if err != nil {
		return nil, err
	}
	events := profiles.Events()
	for i, event := range events {
		name := store.EscapeName(event.Name)
		if i > 0 && events[i-1].Name == event.Name {
			name += "@" + store.EscapeName(event.Unit)
		}
		var encoded bytes.Buffer
		if err := sinks.WritePprof(&encoded, profiles.Profile(event)); err != nil {
			return keys, err
		}
		for _, folder := range folders {
			key := folder + name + ".pb.gz"
			if err := store.Put(ctx, bucket, key, encoded.Bytes()); err != nil {
				return keys, err
			}
			keys = append(keys, key)
		}
	}
	return keys, nil
}
