package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// lockTimeout bounds the wait for a lock that another process holds.
const lockTimeout = time.Minute

// Replace implements [Conditional].
func (f Folder) Replace(ctx context.Context, key string, unchanged Version, fill func(io.Writer) error) error {
	return f.write(key, fill, func(from, to string) error {
		var err error
		if unchanged == "" {
			err = whileLocked(ctx, to, syscall.LOCK_SH, func() error { return renameIfFree(from, to) })
		} else {
			err = f.ifUnchanged(ctx, key, unchanged, func() error { return os.Rename(from, to) })
		}
		if errors.Is(err, fs.ErrExist) || errors.Is(err, fs.ErrNotExist) {
			return Changed(f, key)
		}
		return err
	})
}

// DeleteIfUnchanged implements [Conditional].
func (f Folder) DeleteIfUnchanged(ctx context.Context, key string, unchanged Version) error {
	if err := f.ifUnchanged(ctx, key, unchanged, func() error { return os.Remove(f.Location(key)) }); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// ifUnchanged acts while the key names a file of the given version. The content is compared before the
// lock is taken, to keep the lock short. The file stays open meanwhile, so no other can get its inode number.
func (f Folder) ifUnchanged(ctx context.Context, key string, unchanged Version, act func() error) error {
	path, err := f.path(key)
	if err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	compared, err := file.Stat()
	if err != nil {
		return err
	}
	if !VersionOf(localObject{file, compared}).Matches(unchanged) {
		return Changed(f, key)
	}
	return whileLocked(ctx, path, syscall.LOCK_EX, func() error {
		current, err := os.Stat(path)
		if err != nil {
			return err
		}
		if !os.SameFile(compared, current) {
			return Changed(f, key)
		}
		return act()
	})
}

// whileLocked acts with the directory of path locked, which takes no disk space and ends with the process.
// Only conditional changes take the lock exclusively, so a paused writer does not hold up other writers.
func whileLocked(ctx context.Context, path string, mode int, act func() error) error {
	directory, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer directory.Close()
	descriptor := int(directory.Fd())
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	// A blocking flock could not be cancelled.
	for pause := 50 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		err := syscall.Flock(descriptor, mode|syscall.LOCK_NB)
		if err == nil {
			// Closing alone would leave the lock with a child process that has forked and not yet called exec.
			defer func() { _ = syscall.Flock(descriptor, syscall.LOCK_UN) }()
			return act()
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return &fs.PathError{Op: "lock", Path: directory.Name(), Err: err}
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%s is locked by another process; resume or end it if it is paused: %w", directory.Name(), ctx.Err())
		case <-time.After(pause):
		}
	}
}
