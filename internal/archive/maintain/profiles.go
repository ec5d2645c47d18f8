package maintain

import (
	"context"
	"io"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/sinks"
)

// LatestPprof is the folder that holds the newest profile of each event.
const LatestPprof = "pprof/latest/"

// PeriodPprof returns the folder for the profiles of the period that begins at a time.
func PeriodPprof(start time.Time) string {
	return "pprof/" + start.UTC().Format("date="+time.DateOnly+"/150405") + "/"
}

// gaugeBytes bounds the rows of gauges, which must all be held until they can be averaged.
const gaugeBytes = 2 << 30

// PublishPprof writes the fleet-wide profile of each event, for the rows with from <= time < to,
// into a folder, and returns the keys. A zero time is no bound. Profiles are trimmed to fit in maxBytes.
func PublishPprof(ctx context.Context, bucket store.Bucket, from, to time.Time, folder string, maxBytes int64) (keys []string, _ error) {
	profiles, wanted := new(sinks.Pprof), append(sinks.PprofColumns(), "service")
	merge := archive.Merge{Request: archive.Request{From: from, To: to, Columns: []string{"service"}}, MaxBytes: maxBytes + gaugeBytes, Held: profiles.Bytes}
	err := merge.Run(ctx, bucket, func(rows archive.Rows) error {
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
	plainUnits, err := contestedUnits(ctx, bucket, merge.Request, events)
	if err != nil {
		return nil, err
	}
	for _, event := range events {
		key := folder + store.EscapeName(event.Name) + "@" + store.EscapeName(event.Unit) + ".pb.gz"
		if unit, several := plainUnits[event.Name]; !several || unit == event.Unit {
			if several { // From a time when another unit had the plain name.
				if err := bucket.Delete(ctx, key); err != nil {
					return keys, err
				}
			}
			key = folder + store.EscapeName(event.Name) + ".pb.gz"
		}
		if err := bucket.Write(ctx, key, func(w io.Writer) error { return sinks.WritePprof(w, profiles.Profile(event)) }); err != nil {
			return keys, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// contestedUnits returns the unit whose file gets the plain name, for each event where that is in doubt.
func contestedUnits(ctx context.Context, bucket store.Bucket, request archive.Request, events []sinks.Event) (map[string]string, error) {
	plain := map[string]string{}
	for i, event := range events {
		if event.Name == "cpu" && event.Unit != "nanoseconds" {
			// Even alone in its period, this is not what readers of cpu.pb.gz expect.
			plain[event.Name] = "nanoseconds"
		} else if _, done := plain[event.Name]; !done && i > 0 && events[i-1].Name == event.Name {
			request.Select = selector.Selector{selector.Equal("event", event.Name)}
			units, err := archive.Units(ctx, bucket, request, event.Name)
			if err != nil {
				return nil, err
			}
			plain[event.Name] = append(units, event.Unit)[0] // Retention may have taken the rows meanwhile.
		}
	}
	return plain, nil
}
