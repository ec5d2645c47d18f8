package regression

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/store"
)

const (
	// Folder holds the findings of the periodic search.
	Folder      = "regressions/"
	keptKey     = Folder + "latest.json"
	keptVersion = 1

	// window shows each time of day twice.
	window = 48 * time.Hour
	// A step within margin of the window's start has too little before it to be judged again. It is then kept until keepFor after its time.
	margin  = 12 * time.Hour
	keepFor = 7 * 24 * time.Hour
	// maxKept bounds the file, and the series of the metric.
	maxKept = 500
)

var errDamaged = errors.New("it is damaged, and the next search writes it again")

// Kept is what the periodic search has found in CPU time.
type Kept struct {
	Version int `json:"version"`
	// Searched is when the last search began. It is zero if there has been none.
	Searched time.Time `json:"searched,omitzero"`
	Report
}

// Load reads the findings that a store keeps.
func Load(ctx context.Context, bucket store.Bucket) (*Kept, error) {
	data, err := store.Read(ctx, bucket, keptKey)
	if errors.Is(err, fs.ErrNotExist) {
		return &Kept{Version: keptVersion, Report: Report{Findings: []Finding{}}}, nil
	} else if err != nil {
		return nil, err
	}
	kept := new(Kept)
	err = json.Unmarshal(data, kept)
	switch {
	case kept.Version > keptVersion:
		return nil, fmt.Errorf("%s has version %d, and this release reads up to %d; upgrade fleetprof", bucket.Location(keptKey), kept.Version, keptVersion)
	case err != nil || kept.Findings == nil:
		return nil, fmt.Errorf("%s: %w", bucket.Location(keptKey), errDamaged)
	}
	return kept, nil
}

// Refresh searches the two days before now, and replaces the store's findings. One that the search no longer makes has been mended, and goes.
func Refresh(ctx context.Context, bucket store.Bucket, now time.Time, maxBytes int64) error {
	earlier, err := Load(ctx, bucket)
	if errors.Is(err, errDamaged) {
		earlier = &Kept{Searched: now}
	} else if err != nil {
		return err
	}
	from := now.Add(-window).Truncate(time.Hour)
	search := Search{Bucket: bucket, MaxBytes: maxBytes, Request: archive.Request{
		Table: archive.Samples, From: from, To: now.Truncate(time.Hour).Add(time.Hour),
		Select: selector.Selector{selector.Equal("event", "cpu"), selector.Equal("unit", "nanoseconds")},
	}}
	report, err := search.Run(ctx)
	if err != nil || report.Unit == "" && earlier.Searched.IsZero() {
		return err
	}
	for _, old := range earlier.Findings {
		again := slices.ContainsFunc(report.Findings, func(f Finding) bool {
			return f.Service == old.Service && f.Arch == old.Arch && f.Function == old.Function && f.At.Sub(old.At).Abs() < margin
		})
		if !again && old.At.Before(from.Add(margin)) && now.Sub(old.At) < keepFor {
			report.Findings = append(report.Findings, old)
		}
	}
	sortBySize(report.Findings)
	report.Findings = report.Findings[:min(len(report.Findings), maxKept)]
	data, err := json.Marshal(Kept{Version: keptVersion, Searched: now.UTC().Truncate(time.Second), Report: *report})
	if err != nil {
		return err
	}
	return store.Put(ctx, bucket, keptKey, data)
}
