package nightly

import (
	"context"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/internal/store"
)

// Skipped is a program that was sampled, and for which a night published nothing.
type Skipped struct {
	Binary  string `json:"binary"`
	Arch    string `json:"arch"`
	Samples int64  `json:"samples"`
	Skip
}

// listSkipped returns the programs that the last night skipped, by architecture and name.
func listSkipped(ctx context.Context, bucket store.Bucket) (skipped []Skipped, _ error) {
	nights, err := bucket.Folders(ctx, Folder)
	nights = slices.DeleteFunc(nights, func(name string) bool { _, err := time.Parse(time.DateOnly, name); return err != nil })
	if err != nil || len(nights) == 0 {
		return nil, err
	}
	manifests, err := list(ctx, bucket, Folder+slices.Max(nights)+"/", func(string) bool { return true })
	for _, m := range manifests {
		if m.Skipped != nil {
			skipped = append(skipped, Skipped{m.Binary, m.Arch, m.Samples, *m.Skipped})
		}
	}
	return skipped, err
}
