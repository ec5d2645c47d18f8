package nightly

import (
	"context"
	"errors"

	"github.com/fleetprof/fleetprof/internal/store"
)

// Listing is what the nights have left in a store, by architecture and name.
type Listing struct {
	// Profiles has the manifests of the latest profiles.
	Profiles []*Manifest `json:"profiles"`
	// Skipped has the programs that the last night skipped.
	Skipped []Skipped `json:"skipped,omitempty"`
	// Unreadable says what is wrong with each manifest that is left out.
	Unreadable []string `json:"unreadable,omitempty"`
}

// List goes on past a manifest that is damaged, or of a later release.
func List(ctx context.Context, bucket store.Bucket) (*Listing, error) {
	profiles, err := list(ctx, bucket, Latest, func(string) bool { return true })
	listing := &Listing{Profiles: append([]*Manifest{}, profiles...)}
	if err := listing.noteUnreadable(err); err != nil {
		return nil, err
	}
	listing.Skipped, err = listSkipped(ctx, bucket)
	return listing, listing.noteUnreadable(err)
}

// noteUnreadable returns any other error.
func (l *Listing) noteUnreadable(err error) error {
	if causes, ok := errors.AsType[unreadableError](err); ok {
		l.Unreadable, err = append(l.Unreadable, causes...), nil
	}
	return err
}
