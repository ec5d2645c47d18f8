package archive

import (
	"bytes"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/store"
)

// Uncommitted is rows of one date that a worker has counted, as the file that its next commit would add.
type Uncommitted struct {
	Shard int
	// Commit is that commit's number, and Attempt tells this worker's try at it from any other.
	Commit  uint64
	Attempt string
	Date    time.Time
	// Tag differs whenever Parquet does.
	Tag     string
	Parquet []byte
}

// Tallies gives one query the rows that workers hold in memory.
type Tallies interface {
	// Rows returns at least the rows that a request selects, of the shards whose workers answer.
	Rows(ctx context.Context, request Request) []Uncommitted
	// Open reports whether it is certain that no other attempt at the rows' commit has won, and no later commit.
	Open(ctx context.Context, rows Uncommitted) bool
	// Notes say which rows could not be had.
	Notes() []string
}

type talliesKey struct{}

// WithTallies returns a context under which [Sources] of the samples table include the uncommitted rows.
func WithTallies(ctx context.Context, tallies Tallies) context.Context {
	return context.WithValue(ctx, talliesKey{}, tallies)
}

// TallyNotes returns what the reads under a context have missed of the uncommitted rows.
func TallyNotes(ctx context.Context) []string {
	if snapshot := snapshotOf(ctx); snapshot != nil {
		return snapshot.tallyNotes()
	}
	if tallies, found := ctx.Value(talliesKey{}).(Tallies); found {
		return tallies.Notes()
	}
	return nil
}

// pending is the uncommitted rows that a request may have to add. They must be taken before the store
// is listed: a commit that comes in between is then in both, which its name shows, and never in neither.
type pending struct {
	tallies Tallies
	files   []Uncommitted
}

func (r *Request) takePending(ctx context.Context) pending {
	tallies, found := ctx.Value(talliesKey{}).(Tallies)
	if !found || r.Table != Samples {
		return pending{}
	}
	return pending{tallies, tallies.Rows(ctx, *r)}
}

// withDates adds to sorted dates those that only a tally has.
func (p pending) withDates(dates []time.Time) []time.Time {
	for _, file := range p.files {
		if i, found := slices.BinarySearchFunc(dates, file.Date, time.Time.Compare); !found {
			dates = slices.Insert(dates, i, file.Date)
		}
	}
	return dates
}

// listedDay is a date's files, and the pending ones whose commits they do not hold.
type listedDay struct {
	*Listing
	uncommitted []Source
}

// choose lists a date, and chooses among its committed sources.
func (p pending) choose(ctx context.Context, bucket store.Bucket, table Table, date time.Time, want Want) (listedDay, Choice, error) {
	files := slices.DeleteFunc(slices.Clone(p.files), func(file Uncommitted) bool { return !file.Date.Equal(date) })
	for {
		listing, err := List(ctx, bucket, table, date)
		if err != nil {
			return listedDay{}, Choice{}, err
		}
		choice, err := listing.Choose(ctx, bucket, want)
		if err != nil {
			return listedDay{}, Choice{}, err
		}
		files = slices.DeleteFunc(files, func(file Uncommitted) bool { return listing.Has(file.name()) })
		before := len(files)
		files = slices.DeleteFunc(files, func(file Uncommitted) bool { return p.superseded(ctx, file, choice.considered) })
		if len(files) < before {
			continue // The commit may have come during the listing, which would then have only some of its rows.
		}
		listed := listedDay{Listing: listing}
		for _, file := range files {
			key := Samples.Folder(date) + file.name()
			listed.uncommitted = append(listed.uncommitted, Source{Key: key, Table: Samples, Date: date, object: store.Info{Key: key, Tag: file.Tag}, inMemory: file.Parquet})
		}
		return listed, choice, nil
	}
}

// superseded reports whether some of the named commit files may hold the same batches as an uncommitted one.
// A high number alone does not show that, since numbers start over when a store loses its manifests.
func (p pending) superseded(ctx context.Context, file Uncommitted, names []string) bool {
	return slices.Contains(names, file.name()) || slices.ContainsFunc(names, file.isReachedBy) && !p.tallies.Open(ctx, file)
}

func (u Uncommitted) name() string {
	return strconv.Itoa(u.Shard) + "-" + strconv.FormatUint(u.Commit, 10) + "-" + u.Attempt + fileSuffix
}

// isReachedBy reports whether a name, SHARD-COMMIT or SHARD-COMMIT-ATTEMPT, is of the same shard and at least the same commit.
func (u Uncommitted) isReachedBy(name string) bool {
	shard, rest, _ := strings.Cut(strings.TrimSuffix(name, fileSuffix), "-")
	digits, _, _ := strings.Cut(rest, "-")
	number, err := strconv.ParseUint(digits, 10, 64)
	return err == nil && number >= u.Commit && shard == strconv.Itoa(u.Shard)
}

// memoryObject is the content of an [Uncommitted].
type memoryObject struct{ *bytes.Reader }

func (memoryObject) Close() error { return nil }

func (s Source) openInMemory(bucket store.Bucket) (*File, error) {
	return readFooter(memoryObject{bytes.NewReader(s.inMemory)}, bucket, s.Key)
}
