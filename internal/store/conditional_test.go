package store_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/internal/store"
)

func text(content string) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, content)
		return err
	}
}

func version(t *testing.T, bucket store.Bucket, key string) store.Version {
	t.Helper()
	object, err := bucket.Open(t.Context(), key)
	must(t, err)
	defer object.Close()
	return store.VersionOf(object)
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func testConditions(t *testing.T, bucket store.Bucket) {
	ctx := t.Context()
	must(t, store.Replace(ctx, bucket, "a/b", "", text("one")))
	wantError(t, store.Replace(ctx, bucket, "a/b", "", text("two")), store.ErrChanged)
	first := version(t, bucket, "a/b")
	must(t, store.Replace(ctx, bucket, "a/b", first, text("two")))
	wantError(t, store.Replace(ctx, bucket, "a/b", first, text("six")), store.ErrChanged)
	wantError(t, store.DeleteIfUnchanged(ctx, bucket, "a/b", first), store.ErrChanged)
	wantContent(t, bucket, "a/b", "two")

	second := version(t, bucket, "a/b")
	wantError(t, store.Replace(ctx, bucket, "a/b", second, func(io.Writer) error {
		return store.DeleteIfUnchanged(ctx, bucket, "a/b", second)
	}), store.ErrChanged)
	must(t, store.DeleteIfUnchanged(ctx, bucket, "a/b", second))
	if got := keys(t, bucket, ""); got != nil {
		t.Errorf("a deleted object came back: %q", got)
	}
}

func TestConditionsOfAnOutsideBucket(t *testing.T) {
	testConditions(t, struct{ store.Bucket }{store.Folder(t.TempDir())})
}

// countUp adds one to a stored number, as often as asked.
func countUp(ctx context.Context, bucket store.Bucket, times int) error {
	for times > 0 {
		object, err := bucket.Open(ctx, "counter")
		if err != nil {
			return err
		}
		digits, readErr := io.ReadAll(io.NewSectionReader(object, 0, object.Size()))
		unchanged := store.VersionOf(object)
		_ = object.Close()
		if readErr != nil { // On S3, it was replaced since it was opened.
			continue
		}
		count, _ := strconv.Atoi(string(digits))
		if err := store.Replace(ctx, bucket, "counter", unchanged, text(strconv.Itoa(count+1))); err == nil {
			times--
		} else if !errors.Is(err, store.ErrChanged) {
			return err
		}
	}
	return nil
}

func testRacingWriters(t *testing.T, bucket store.Bucket) {
	must(t, store.Put(t.Context(), bucket, "counter", []byte("100")))
	var racers sync.WaitGroup
	for range 4 {
		racers.Go(func() { wantError(t, countUp(t.Context(), bucket, 15), nil) })
	}
	racers.Wait()
	wantContent(t, bucket, "counter", "160")
}

func testReplaceRacingDelete(t *testing.T, bucket store.Bucket) {
	for round := range 40 {
		must(t, store.Put(t.Context(), bucket, "a", []byte("old")))
		var deleting sync.WaitGroup
		err := store.Replace(t.Context(), bucket, "a", version(t, bucket, "a"), func(w io.Writer) error {
			deleting.Go(func() { wantError(t, bucket.Delete(t.Context(), "a"), nil) })
			return text("new")(w)
		})
		deleting.Wait()
		if _, statErr := bucket.Stat(t.Context(), "a"); !errors.Is(statErr, fs.ErrNotExist) || err != nil && !errors.Is(err, store.ErrChanged) {
			t.Fatalf("round %d: replacing gave %v, and then Stat %v", round, err, statErr)
		}
	}
}

func TestRacingProcesses(t *testing.T) {
	const variable = "FLEETPROF_TEST_COUNTER_STORE"
	if folder := os.Getenv(variable); folder != "" {
		must(t, countUp(t.Context(), store.Folder(folder), 50))
		return
	}
	folder := store.Folder(t.TempDir())
	must(t, store.Put(t.Context(), folder, "counter", []byte("100")))
	var racers sync.WaitGroup
	for range 4 {
		racer := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestRacingProcesses$")
		racer.Env = append(os.Environ(), variable+"="+string(folder))
		racers.Go(func() {
			if output, err := racer.CombinedOutput(); err != nil {
				t.Errorf("%v: %s", err, output)
			}
		})
	}
	racers.Wait()
	wantContent(t, folder, "counter", "300")
}

func TestVersionOutlivesInodeSizeAndTime(t *testing.T) {
	folder, then := store.Folder(t.TempDir()), time.Unix(1e9, 0)
	rewrite := func(content string) {
		must(t, os.WriteFile(folder.Location("a"), []byte(content), 0o600))
		must(t, os.Chtimes(folder.Location("a"), then, then))
	}
	rewrite("one")
	first := version(t, folder, "a")
	rewrite("two")
	wantError(t, store.Replace(t.Context(), folder, "a", first, text("six")), store.ErrChanged)
}

func TestEveryChangeWaitsForAReplace(t *testing.T) {
	folder := store.Folder(t.TempDir())
	must(t, store.Put(t.Context(), folder, "a", []byte("old")))
	directory, err := os.Open(string(folder))
	must(t, err)
	defer directory.Close()
	must(t, syscall.Flock(int(directory.Fd()), syscall.LOCK_EX))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for _, err := range []error{
		folder.Write(ctx, "a", text("new")), folder.Delete(ctx, "a"), folder.Move(ctx, "a", "b/c"),
		folder.Replace(ctx, "a", version(t, folder, "a"), text("new")),
	} {
		wantError(t, err, context.Canceled)
	}
	wantContent(t, folder, "a", "old")
}

func TestUnfinishedFilesAreHidden(t *testing.T) {
	folder := store.Folder(t.TempDir())
	must(t, folder.Write(t.Context(), "samples/a.parquet", func(io.Writer) error {
		entries, err := os.ReadDir(folder.Location("samples"))
		if len(entries) != 1 || !strings.HasPrefix(entries[0].Name(), ".") || filepath.Ext(entries[0].Name()) != ".partial" || keys(t, folder, "") != nil {
			t.Errorf("the folder holds %v", entries)
		}
		return err
	}))
}
