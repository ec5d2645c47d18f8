package archive

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"path"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/internal/store"
)

const (
	// RollUpName is the name of a date's file in the daily table.
	RollUpName = "hours"
	// SourcesKey is where a roll-up's metadata lists the minute files that it holds.
	// With the list inside the file, one rename replaces both, and nothing is counted twice.
	SourcesKey = "fleetprof.sources"
)

// RollUp is an open file of the daily table.
type RollUp struct {
	*File
	// Sources is sorted.
	Sources []string
}

// OpenRollUp returns nil if the date has none.
func OpenRollUp(ctx context.Context, bucket store.Bucket, date time.Time) (*RollUp, error) {
	f, err := OpenFile(ctx, bucket, Daily.Key(date, RollUpName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	f.rollUpOf = date
	daily := &RollUp{File: f}
	list, _ := f.Lookup(SourcesKey)
	if err := f.guard(func() error { return json.Unmarshal([]byte(list), &daily.Sources) }); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return daily, nil
}

// Holds reports whether a minute file's rows are in the roll-up.
func (r *RollUp) Holds(minutes store.Info) bool {
	_, held := slices.BinarySearch(r.Sources, path.Base(minutes.Key))
	return held
}

// Lacks returns the minute files that came after the roll-up was made.
func (r *RollUp) Lacks(files []store.Info) []store.Info {
	return slices.DeleteFunc(slices.Clone(files), r.Holds)
}
