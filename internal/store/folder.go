package store

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// A file that is still being written is named .RANDOM.partial. Spark, Hive and pyarrow
// pass over a leading dot, and a glob for data does not match the suffix.
const partialSuffix = ".partial"

// Folder is a store in a local folder. It is created by the first write.
type Folder string

// Location implements [Bucket].
func (f Folder) Location(key string) string { return filepath.Join(string(f), filepath.FromSlash(key)) }

// Local implements [Bucket].
func (Folder) Local() bool { return true }

func (f Folder) path(key string) (string, error) {
	if key != "" && !fs.ValidPath(strings.TrimSuffix(key, "/")) {
		return "", fmt.Errorf("%q is not a key inside the store", key)
	}
	return f.Location(key), nil
}

type localObject struct {
	*os.File
	info fs.FileInfo
}

func (o localObject) Size() int64 { return o.info.Size() }

func (o localObject) Tag() string { return describe("", o.info).Tag }

// Open implements [Bucket].
func (f Folder) Open(_ context.Context, key string) (Object, error) {
	path, err := f.path(key)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return localObject{file, info}, nil
}

// Stat implements [Bucket].
func (f Folder) Stat(_ context.Context, key string) (Info, error) {
	path, err := f.path(key)
	if err != nil {
		return Info{}, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return Info{}, err
	}
	return describe(key, info), nil
}

func describe(key string, file fs.FileInfo) Info {
	var inode uint64
	if stat, ok := file.Sys().(*syscall.Stat_t); ok {
		inode = stat.Ino
	}
	return Info{key, file.Size(), file.ModTime(), fmt.Sprintf("%x-%x-%x", inode, file.Size(), file.ModTime().UnixNano())}
}

// Write implements [Bucket].
func (f Folder) Write(ctx context.Context, key string, fill func(io.Writer) error) error {
	return f.write(key, fill, func(from, to string) error {
		return whileLocked(ctx, to, syscall.LOCK_SH, func() error { return os.Rename(from, to) })
	})
}

// Create implements [Bucket].
func (f Folder) Create(ctx context.Context, key string, data []byte) error {
	return f.write(key, Writing(data), func(from, to string) error {
		return whileLocked(ctx, to, syscall.LOCK_SH, func() error { return renameIfFree(from, to) })
	})
}

// renameIfFree is exact between processes wherever the file system has hard links.
func renameIfFree(from, to string) error {
	err := os.Link(from, to)
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, fs.ErrPermission) {
		if _, err := os.Lstat(to); err == nil {
			return fs.ErrExist
		}
		return os.Rename(from, to)
	}
	if err != nil {
		return err
	}
	return os.Remove(from)
}

func (f Folder) write(key string, fill func(io.Writer) error, rename func(from, to string) error) error {
	path, err := f.path(key)
	if err != nil {
		return err
	}
	if err := makeFolder(filepath.Dir(path)); err != nil {
		return err
	}
	partial := filepath.Join(filepath.Dir(path), "."+rand.Text()[:16]+partialSuffix)
	if err = writeSynced(partial, fill); err == nil {
		err = rename(partial, path)
	}
	if err != nil {
		_ = os.Remove(partial)
		return err
	}
	return syncFolder(filepath.Dir(path))
}

func writeSynced(path string, fill func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	defer file.Close()
	buffered := bufio.NewWriterSize(file, 64<<10)
	if err := fill(buffered); err != nil {
		return err
	}
	if err := buffered.Flush(); err != nil {
		return err
	}
	return file.Sync()
}

// Move implements [Bucket].
func (f Folder) Move(ctx context.Context, from, to string) error {
	source, err := f.path(from)
	if err != nil {
		return err
	}
	target, err := f.path(to)
	if err != nil {
		return err
	}
	if err := makeFolder(filepath.Dir(target)); err != nil {
		return err
	}
	err = whileLocked(ctx, source, syscall.LOCK_SH, func() error {
		return whileLocked(ctx, target, syscall.LOCK_SH, func() error { return os.Rename(source, target) })
	})
	if err != nil {
		return err
	}
	return syncFolder(filepath.Dir(target))
}

// Delete implements [Bucket].
func (f Folder) Delete(ctx context.Context, key string) error {
	path, err := f.path(key)
	if err != nil {
		return err
	}
	if err := whileLocked(ctx, path, syscall.LOCK_SH, func() error { return os.Remove(path) }); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// List implements [Bucket].
func (f Folder) List(_ context.Context, folder string) iter.Seq2[Info, error] {
	return func(yield func(Info, error) bool) {
		if _, err := f.path(folder); err != nil {
			yield(Info{}, err)
			return
		}
		top := strings.TrimSuffix(folder, "/")
		if top == "" {
			top = "."
		}
		err := fs.WalkDir(os.DirFS(string(f)), top, func(key string, entry fs.DirEntry, err error) error {
			var info fs.FileInfo
			if err == nil && !entry.IsDir() && !strings.HasSuffix(key, partialSuffix) {
				info, err = entry.Info()
			}
			switch {
			case errors.Is(err, fs.ErrNotExist): // Moved or deleted since its folder was read.
				return nil
			case info != nil && !yield(describe(key, info), nil):
				return fs.SkipAll
			}
			return err
		})
		if err != nil {
			yield(Info{}, fmt.Errorf("%s: %w", f, err))
		}
	}
}

// Folders implements [Bucket].
func (f Folder) Folders(_ context.Context, folder string) ([]string, error) {
	return f.entries(folder, fs.DirEntry.IsDir)
}

func (f Folder) names(folder string) ([]string, error) {
	return f.entries(folder, func(entry fs.DirEntry) bool { return !entry.IsDir() && !strings.HasSuffix(entry.Name(), partialSuffix) })
}

func (f Folder) entries(folder string, wanted func(fs.DirEntry) bool) (names []string, _ error) {
	path, err := f.path(folder)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		if wanted(entry) {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}

// Sweep removes, below a folder, the files that killed writers left unfinished before
// a given time, and the folders that have been empty for a minute.
func (f Folder) Sweep(folder string, before time.Time) {
	top := f.Location(folder)
	entries, _ := os.ReadDir(top)
	for _, entry := range entries {
		if entry.IsDir() {
			f.Sweep(folder+"/"+entry.Name(), before)
			if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > time.Minute { // A writer may have just made it.
				_ = os.Remove(filepath.Join(top, entry.Name()))
			}
		} else if strings.HasSuffix(entry.Name(), partialSuffix) {
			if info, err := entry.Info(); err == nil && info.ModTime().Before(before) {
				_ = os.Remove(filepath.Join(top, entry.Name()))
			}
		}
	}
}

// makeFolder creates a folder and its parents so that they survive a power failure.
func makeFolder(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(path)
	if err := makeFolder(parent); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncFolder(parent)
}

func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Sync()
}
