package archive_test

import (
	"context"
	"iter"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

func commitOneRow(t *testing.T, bucket store.Bucket, name string) {
	t.Helper()
	rows.Commit(t, bucket, name, []aggregate.Row{{Time: rows.Start.UnixMicro(), Series: rows.CPU("api", name), Stack: rows.Stack("main"), Counts: aggregate.Counts{Samples: 1}}})
}

func wantListed(t *testing.T, bucket store.Bucket, want ...string) *archive.Listing {
	t.Helper()
	listing, err := archive.List(t.Context(), bucket, archive.Samples, rows.Start)
	if err != nil || !slices.Equal(listing.Files, want) {
		t.Fatalf("listed %+v, want %q: %v", listing, want, err)
	}
	return listing
}

func TestARememberedListingIsNeverStale(t *testing.T) {
	bucket, folder := store.Folder(t.TempDir()), archive.Samples.Folder(rows.Start)
	commitOneRow(t, bucket, "a")
	remember := func(want ...string) {
		t.Helper()
		wantListed(t, bucket, want...)
		for giveUp := time.Now().Add(5 * time.Second); bucket.ListingTag(folder) == ""; {
			if time.Now().After(giveUp) {
				t.Skip("listings are not remembered on this file system")
			}
			wantListed(t, bucket, want...)
		}
		if first, second := wantListed(t, bucket, want...), wantListed(t, bucket, want...); &first.Files[0] != &second.Files[0] {
			t.Error("an unchanged folder was read again")
		}
	}
	remember("a.parquet")
	commitOneRow(t, bucket, "b")
	remember("a.parquet", "b.parquet")

	// A restore puts the folder's modification time back.
	before, err := os.Stat(bucket.Location(folder))
	testfleet.Must(t, err)
	testfleet.Must(t, bucket.Move(t.Context(), folder+"a.parquet", folder+"c.parquet"))
	testfleet.Must(t, os.Chtimes(bucket.Location(folder), before.ModTime(), before.ModTime()))
	remember("b.parquet", "c.parquet")

	// Many of these changes fall in one tick of the file system's clock.
	for range 200 {
		testfleet.Must(t, os.WriteFile(bucket.Location(folder+"d.parquet"), nil, 0o600))
		wantListed(t, bucket, "b.parquet", "c.parquet", "d.parquet")
		testfleet.Must(t, os.Remove(bucket.Location(folder+"d.parquet")))
		wantListed(t, bucket, "b.parquet", "c.parquet")
	}
	testfleet.Must(t, os.RemoveAll(bucket.Location(folder)))
	wantListed(t, bucket)
}

// watchedCommits calls a function after each listing of commit files.
type watchedCommits struct {
	store.Bucket
	listed func()
}

func (w watchedCommits) List(ctx context.Context, folder string) iter.Seq2[store.Info, error] {
	return func(yield func(store.Info, error) bool) {
		w.Bucket.List(ctx, folder)(yield)
		if archive.TableOf(folder) == archive.Samples {
			w.listed()
		}
	}
}

func TestAThinnedDateIsListedTwiceOnlyForANewFile(t *testing.T) {
	bucket := store.Folder(t.TempDir())
	commitOneRow(t, bucket, "thinned")
	keepUp(t, bucket, maintain.Policy{Retention: maintain.Retention{MinutesFor: time.Hour}})
	listings := 0
	wantListed(t, watchedCommits{bucket, func() { listings++ }})
	if listings != 1 {
		t.Errorf("%d listings", listings)
	}
	for _, want := range [][]string{{"new.parquet"}, {"new.parquet", "thinned.parquet"}} {
		overtaken := watchedCommits{bucket, sync.OnceFunc(func() {
			commitOneRow(t, bucket, strings.TrimSuffix(want[len(want)-1], ".parquet"))
			keepUp(t, bucket, maintain.Policy{})
		})}
		wantListed(t, overtaken, want...)
	}
}
