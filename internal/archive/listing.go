package archive

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/fleetprof/fleetprof/internal/store"
)

// bytesPerName is what a remembered name takes beyond its text.
const bytesPerName = 32

// Listing is what a store holds for one date of the samples table or of the code table.
type Listing struct {
	Table Table
	Date  time.Time
	// Files names the commit files in order, and must not be changed. Parts describes the parts of the table's roll-ups.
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
	names, err := l.commitFiles(ctx, bucket)
	if len(l.Files) > 0 {
		names = slices.Concat(l.Files, names)
		slices.Sort(names)
		names = slices.Compact(names)
	}
	l.Files = names
	return err
}

// commitFiles returns the names in order. It reads a local folder only if that has changed since the last time.
func (l *Listing) commitFiles(ctx context.Context, bucket store.Bucket) ([]string, error) {
	folder := l.Table.Folder(l.Date)
	var listed parsed[[]string]
	if local, ok := bucket.(store.Folder); ok {
		listed.tag = local.ListingTag(folder)
	}
	if known, found := listedFolders().GetIfPresent(bucket.Location(folder)); found && known.tag == listed.tag {
		return known.value, nil
	}
	objects, err := store.Direct(ctx, bucket, folder)
	if err != nil {
		return nil, err
	}
	for _, object := range objects {
		if IsTableFile(object.Key) {
			listed.value = append(listed.value, object.Key[len(folder):])
			listed.bytes += int64(len(object.Key)) + bytesPerName
		}
		if object.Tag != "" {
			l.described[object.Key] = object
		}
	}
	if listed.tag != "" {
		listed.bytes += bytesPerEntry
		listedFolders().Set(bucket.Location(folder), listed)
	}
	return listed.value, nil
}

// lacksIndexedFile reports whether the index knows a commit file that was not listed, and that may be new.
func (l *Listing) lacksIndexedFile() bool {
	listed := 0
	for _, name := range l.Files {
		if entry := l.Index.Files[name]; entry != nil && !entry.Deleted {
			listed++
		}
	}
	return listed < l.Index.undeleted
}

// Has reports whether a commit file was listed.
func (l *Listing) Has(name string) bool {
	_, found := slices.BinarySearch(l.Files, name)
	return found
}
