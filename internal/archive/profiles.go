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

// gaugeBytes bounds the rows of gauges, which must all be held until they can be averaged.
const gaugeBytes = 2 << 30

// PublishPprof writes the fleet-wide profile of each event, for the rows with from <= time < to,
// into a folder, and returns the keys. A zero time is no bound. Profiles are trimmed to fit in maxBytes.
func PublishPprof(ctx context.Context, bucket store.Bucket, from, to time.Time, folder string, maxBytes int64) (keys []string, _ error) {
	profiles, wanted := new(sinks.Pprof), append(sinks.PprofColumns(), "service")
	merge := Merge{Request: Request{From: from, To: to, Columns: []string{"service"}}, MaxBytes: maxBytes + gaugeBytes, Held: profiles.Bytes}
	err := merge.Run(ctx, bucket, func(rows Rows) error {
		record, err := rows.RecordFor(profiles, wanted...)
		if err == nil {
			profiles.Add(record)
			profiles.Trim(maxBytes)
		}
		return err
	})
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
