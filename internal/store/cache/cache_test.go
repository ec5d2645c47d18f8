package cache

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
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

func TestFullDiskEvicts(t *testing.T) {
	folder := New(t.TempDir(), 1<<30)
	old, err := folder.File(t.Context(), "old", fillWith(10_000))
	if then := time.Now().Add(-time.Hour); errors.Join(err, os.Chtimes(old, then, then)) != nil {
		t.Fatal(err)
	}
	_, err = folder.File(t.Context(), "new", func(to *os.File) error {
		if _, err := os.Stat(old); err == nil {
			return &fs.PathError{Op: "write", Path: to.Name(), Err: syscall.ENOSPC}
		}
		return nil
	})
	if err != nil {
		t.Error(err)
	}
}

func TestDamagedNoteIsNotBelieved(t *testing.T) {
	folder, sum := New(t.TempDir(), 1<<20), Sum([]byte("content"))
	folder.noteSum("note", sum)
	if got, _ := folder.readSum("note"); got != sum {
		t.Errorf("got %q", got)
	}
	path, _ := folder.Lookup("note")
	text, _ := os.ReadFile(path)
	text[0] ^= 1
	folder.Note("note", string(text))
	if got, _ := folder.readSum("note"); got != "" {
		t.Errorf("got %q", got)
	}
}
