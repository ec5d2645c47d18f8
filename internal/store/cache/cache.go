// Package cache owns the folder of indexes and fetched files: each is made once, however
// many processes ask at the same time, and the least recently used go when the folder is full.
package cache

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// subfolder keeps eviction away from whatever else is in the folder that the user named.
	subfolder     = "symbol-cache"
	partialSuffix = ".partial"
	// A file's modification time tells when it was last used, to within touchInterval.
	touchInterval = time.Hour
	// A file this new is about to be opened by whoever asked for it, so it stays.
	grace      = 10 * time.Second
	blockBytes = 4096
)

// Folder is a cache. It is safe for concurrent use, by several processes too.
type Folder struct {
	// OnWrite, if set before the first use, hears of each new file: nil, or why the folder could not take it.
	OnWrite func(error)

	named    string
	maxBytes int64

	mu        sync.Mutex
	path      string
	temporary bool

	memory memoryFiles
}

// ErrUnwritable marks a failure of the cache's own disk, as opposed to one of whatever fills a file.
var ErrUnwritable = errors.New("the cache cannot be written")

// New returns the cache below a folder. If that is "" or cannot be written, a temporary one serves until Close.
func New(folder string, maxBytes int64) *Folder { return &Folder{named: folder, maxBytes: maxBytes} }

// Close removes the folder if it was temporary.
func (f *Folder) Close() error {
	f.memory.close()
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.temporary {
		return nil
	}
	path := f.path
	f.path, f.temporary = "", false
	return os.RemoveAll(path)
}

func (f *Folder) locate(name string) (path string, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.path == "" {
		f.path = filepath.Join(f.named, subfolder)
		if f.named == "" || os.MkdirAll(f.path, 0o777) != nil || unix.Access(f.path, unix.W_OK) != nil {
			f.path, err = os.MkdirTemp("", "fleetprof-cache-")
			f.temporary = err == nil
		}
	}
	return filepath.Join(f.path, name), err
}

// Lookup returns the path of a cached file and when it was made or last used, or "".
func (f *Folder) Lookup(name string) (string, time.Time) {
	if path, err := f.locate(name); err == nil {
		if info, err := os.Stat(path); err == nil {
			return path, info.ModTime()
		}
	}
	return "", time.Time{}
}

// File returns the path of a cached file. If there is none, one caller fills it while the others wait.
func (f *Folder) File(ctx context.Context, name string, fill func(*os.File) error) (string, error) {
	var sourceErr error
	fillFromSource := func(to *os.File) error {
		err := fill(to)
		if writing, ok := errors.AsType[*fs.PathError](err); !ok || writing.Path != to.Name() {
			sourceErr = err
		}
		return err
	}
	path, made, err := f.findOrCreate(ctx, name, fillFromSource)
	if sourceErr == nil && (errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT)) { // The disk is smaller than the bound.
		f.trim(func(total int64) int64 { return total / 2 })
		path, made, err = f.findOrCreate(ctx, name, fillFromSource)
	}
	unwritable := err != nil && sourceErr == nil && ctx.Err() == nil
	if unwritable {
		err = fmt.Errorf("%w: %w", ErrUnwritable, err)
	}
	if f.OnWrite != nil && (made || unwritable) {
		f.OnWrite(err)
	}
	return path, err
}

func (f *Folder) findOrCreate(ctx context.Context, name string, fill func(*os.File) error) (path string, made bool, err error) {
	path, err = f.locate(name)
	for err == nil {
		if info, err := os.Stat(path); err == nil {
			touch(path, info.ModTime())
			return path, false, nil
		}
		if made, err = create(ctx, path, fill); made {
			f.trim(func(int64) int64 { return f.maxBytes })
			return path, true, nil
		}
	}
	return "", false, err
}

// create fills the file, unless another caller finished or gave up while this one waited.
// The partial file is its own lock, so a process that dies leaves nothing locked.
func create(ctx context.Context, path string, fill func(*os.File) error) (bool, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil { // Users may clear the cache at any time.
		return false, err
	}
	partial := path + partialSuffix
	file, err := os.OpenFile(partial, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return false, err
	}
	defer file.Close()
	if err := lock(ctx, file); err != nil {
		return false, err
	}
	locked, err := file.Stat()
	if err != nil {
		return false, err
	}
	if current, err := os.Stat(partial); err != nil || !os.SameFile(locked, current) {
		return false, nil
	}
	if _, err := os.Stat(path); err == nil {
		return false, os.Remove(partial)
	}
	if err = file.Truncate(0); err == nil {
		err = fill(file)
	}
	if err == nil {
		err = os.Rename(partial, path)
	}
	if err != nil {
		_ = os.Remove(partial)
	}
	return err == nil, err
}

// lock polls, since a blocked flock cannot be cancelled.
func lock(ctx context.Context, file *os.File) error {
	for {
		if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// Note stores a few bytes, in place of any earlier ones. A failure only loses the note.
func (f *Folder) Note(name, text string) {
	if path, err := f.locate(name); err == nil {
		_ = os.WriteFile(path, []byte(text), 0o666)
	}
}

// trim removes the least recently used files until the rest fit in a bound. Processes that have one mapped keep it.
func (f *Folder) trim(bound func(total int64) int64) {
	folder, _ := f.locate("")
	entries, _ := os.ReadDir(folder)
	var files []fs.FileInfo
	var total int64
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
			total += max(info.Size(), blockBytes)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	maxBytes := bound(total)
	for _, info := range files {
		age := time.Since(info.ModTime())
		if total <= maxBytes || age < grace {
			return
		}
		if (!strings.HasSuffix(info.Name(), partialSuffix) || age > touchInterval) && os.Remove(filepath.Join(folder, info.Name())) == nil {
			total -= max(info.Size(), blockBytes)
		}
	}
}

// Remove drops a cached file or note. Processes that have it mapped keep it.
func (f *Folder) Remove(name string) {
	if path, _ := f.Lookup(name); path != "" {
		_ = os.Remove(path)
	}
}
