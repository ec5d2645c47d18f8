package cache

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func fillWith(size int) func(*os.File) error {
	return func(to *os.File) error { return to.Truncate(int64(size)) }
}

func TestMadeOnce(t *testing.T) {
	dir := t.TempDir()
	failure := errors.New("interrupted")
	if _, err := New(dir, 1<<20).File(t.Context(), "a", func(*os.File) error { return failure }); !errors.Is(err, failure) {
		t.Fatalf("got %v", err)
	}
	var fills atomic.Int32
	var group sync.WaitGroup
	for range 16 {
		group.Go(func() {
			path, err := New(dir, 1<<20).File(t.Context(), "a", func(to *os.File) error { fills.Add(1); return fillWith(5)(to) })
			if data, _ := os.ReadFile(path); err != nil || len(data) != 5 {
				t.Errorf("got %d bytes, %v", len(data), err)
			}
		})
	}
	if group.Wait(); fills.Load() != 1 {
		t.Errorf("filled %d times", fills.Load())
	}
}

func TestLeastRecentlyUsedGoFirst(t *testing.T) {
	dir := t.TempDir()
	users, folder := filepath.Join(dir, "the user's own"), New(dir, 35_000)
	if err := os.WriteFile(users, make([]byte, 100_000), 0o666); err != nil {
		t.Fatal(err)
	}
	for i, name := range []string{"a", "b", "c", "a", "d"} {
		path, err := folder.File(t.Context(), name, fillWith(10_000))
		if then := time.Now().Add(time.Duration(i-10) * time.Hour); err == nil && i < 3 {
			err = os.Chtimes(path, then, then)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	for name, want := range map[string]bool{"a": true, "b": false, "c": true, "d": true, "../the user's own": true} {
		if path, _ := folder.Lookup(name); (path != "") != want {
			t.Errorf("%s: kept is %v", name, !want)
		}
	}
}
