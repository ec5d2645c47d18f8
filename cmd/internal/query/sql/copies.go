package sql

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/fleetprof/fleetprof/internal/store"
)

// keepCopies is how long a copy of a remote file outlasts its last use.
const keepCopies = 3 * 24 * time.Hour

var copyName = regexp.MustCompile(`^[0-9a-f]{64}\.parquet$`)

func (f *viewFiles) copies() store.Folder {
	return store.Folder(filepath.Join(cmp.Or(f.Cache, f.scratch), "sql"))
}

// localPath returns the absolute path of a file, or of a copy of it.
func (f *viewFiles) localPath(ctx context.Context, key string) (string, error) {
	if f.Store.Local() {
		return filepath.Abs(f.Store.Location(key))
	}
	info, err := f.Store.Stat(ctx, key)
	if err != nil {
		return "", err
	}
	// Repairs and roll-ups replace a file under its key, so the name holds its version.
	name := fmt.Sprintf("%x.parquet", sha256.Sum256(fmt.Append(nil, f.Store.Location(key), " ", info.Size, info.Modified.UnixNano())))
	path := f.copies().Location(name)
	if os.Chtimes(path, time.Now(), time.Now()) != nil {
		if err := f.fetch(ctx, key, name); err != nil {
			return "", fmt.Errorf("copying %s: %w; --from and --to need fewer files, and --cache chooses where they go", f.Store.Location(key), err)
		}
	}
	return filepath.Abs(path)
}

func (f *viewFiles) fetch(ctx context.Context, key, name string) error {
	object, err := f.Store.Open(ctx, key)
	if err != nil {
		return err
	}
	defer object.Close()
	return f.copies().Write(ctx, name, func(w io.Writer) error {
		_, err := io.Copy(w, io.NewSectionReader(object, 0, object.Size()))
		return err
	})
}

// dropOldCopies does what it can. What is left costs only room.
func (f *viewFiles) dropOldCopies() {
	entries, _ := os.ReadDir(string(f.copies()))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && copyName.MatchString(entry.Name()) && time.Since(info.ModTime()) > keepCopies {
			_ = os.Remove(f.copies().Location(entry.Name()))
		}
	}
}
