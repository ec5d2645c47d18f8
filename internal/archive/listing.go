package archive

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/fleetprof/fleetprof/internal/store"
)

// Listing is what a store holds for one date of the samples table or of the code table.
type Listing struct {
	Table Table
	Date  time.Time
	// Files names the commit files, and Parts describes the parts of the table's roll-ups.
	Files []string
	Parts []store.Info
	Index *Index

	// described holds, by key, the commit files of which the listing gave more than a name.
	described map[string]store.Info
}

// List looks at a date. Rows only ever move from a finer table to a coarser one, and are written
// there before they are deleted here. So a listing in this order misses none, whatever jobs do meanwhile.
func List(ctx context.Context, bucket store.Bucket, table Table, date time.Time) (*Listing, error) {
	listing := &Listing{Table: table, Date: date, described: map[string]store.Info{}}
	err := listing.addCommitFiles(ctx, bucket)
	if err != nil {
		return nil, err
	}
	readIndex := sync.OnceValues(func() (*Index, error) { return ReadIndex(ctx, bucket, table, date) })
	for i, rollUp := range table.RollUps() {
		// The index must know the plans for all rows that were deleted before they could be listed. None leave the coarsest table.
		if i == len(table.RollUps())-1 && !bucket.Local() {
			go readIndex() //nolint:errcheck // The call below gets the error.
		}
		parts, err := Files(ctx, bucket, rollUp, date)
		if err != nil {
			return nil, err
		}
		listing.Parts = append(listing.Parts, parts...)
	}
	if listing.Index, err = readIndex(); err != nil {
		return nil, err
	}
	// A file that was committed since may already be in some of the parts. It must be seen whole, or not at all.
	if listing.lacksIndexedFile() {
		err = listing.addCommitFiles(ctx, bucket)
	}
	return listing, err
}

func (l *Listing) addCommitFiles(ctx context.Context, bucket store.Bucket) error {
	folder := l.Table.Folder(l.Date)
	objects, err := store.Direct(ctx, bucket, folder)
	for _, object := range objects {
		if IsTableFile(object.Key) {
			l.Files = append(l.Files, object.Key[len(folder):])
		}
		if object.Tag != "" {
			l.described[object.Key] = object
		}
	}
	slices.Sort(l.Files)
	l.Files = slices.Compact(l.Files)
	return err
}

// lacksIndexedFile reports whether the index knows a commit file that was not listed. It is either new, or deleted.
func (l *Listing) lacksIndexedFile() bool {
	listed := 0
	for _, name := range l.Files {
		if l.Index.Files[name] != nil {
			listed++
		}
	}
	return listed < len(l.Index.Files)
}
