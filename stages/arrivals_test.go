package stages

import (
	"context"
	"iter"
	"slices"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/store"
)

const slowBuildID = "5105105105105105"

// slowStore holds up each listing of slowBuildID until the listing's context ends or released is closed.
type slowStore struct {
	store.Folder
	entered, released chan struct{}
}

func (s slowStore) List(ctx context.Context, folder string) iter.Seq2[store.Info, error] {
	if strings.Contains(folder, slowBuildID) {
		select {
		case s.entered <- struct{}{}:
		default:
		}
		select {
		case <-s.released:
		case <-ctx.Done():
			return func(yield func(store.Info, error) bool) { yield(store.Info{}, ctx.Err()) }
		}
	}
	return s.Folder.List(ctx, folder)
}

func TestASlowLookUpHoldsUpNoOtherShard(t *testing.T) {
	bucket := slowStore{store.Folder(t.TempDir()), make(chan struct{}, 1), make(chan struct{})}
	symbols := &arrivals{bucket: bucket, known: map[string]arrival{}}
	ask := func(ctx context.Context, ids ...string) <-chan error {
		done := make(chan error, 1)
		go func() {
			absent, err := symbols.absent(ctx, ids)
			if err == nil && !slices.Equal(absent, ids) {
				t.Errorf("of %v, only %v are absent", ids, absent)
			}
			done <- err
		}()
		return done
	}
	leaving, leave := context.WithCancel(t.Context())
	first := ask(leaving, slowBuildID)
	<-bucket.entered
	second := ask(t.Context(), "abcdabcdabcdabcd", slowBuildID)
	if err := <-ask(t.Context(), "1234123412341234", "abcdabcdabcdabcd"); err != nil {
		t.Error(err)
	}
	leave()
	if err := <-first; err == nil {
		t.Error("the shard that gave up got an answer")
	}
	close(bucket.released)
	if err := <-second; err != nil {
		t.Errorf("one shard's giving up failed another: %v", err)
	}
}
