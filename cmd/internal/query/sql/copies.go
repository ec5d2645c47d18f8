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

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
)

// keepCopies is how long a copy of a remote file outlasts its last use.
const keepCopies = 3 * 24 * time.Hour

var copyName = regexp.MustCompile(`^[0-9a-f]{64}\.parquet$`)

func (f *viewFiles) copies() store.Folder {
	return store.Folder(filepath.Join(cmp.Or(f.Cache, f.scratch), "sql"))
}

// localPath returns the absolute path of a source's file, or of a copy of it, once that is found to hold the rows it was chosen for.
func (f *viewFiles) localPath(ctx context.Context, source archive.Source) (string, error) {
	if f.Store.Local() {
		if err := check(ctx, f.Store, source); err != nil {
			return "", err
		}
		return filepath.Abs(f.Store.Location(source.Key))
	}
	// Repairs and roll-ups replace a file under its key, so the name holds its version.
	listed, location := source.Object(), f.Store.Location(source.Key)
	name := fmt.Sprintf("%x.parquet", sha256.Sum256(fmt.Append(nil, location, " ", listed.Size, listed.Modified.UnixNano(), listed.Tag)))
	path := f.copies().Location(name)
	if os.Chtimes(path, time.Now(), time.Now()) != nil {
		if err := f.fetch(ctx, listed, name); err != nil {
			return "", fmt.Errorf("copying %s: %w; --from and --to need fewer files, and --cache chooses where they go", location, err)
		}
	}
	if err := check(ctx, copyOf{f.copies(), name, location}, source); err != nil {
		_ = os.Remove(path) // It may be only the copy that is damaged.
		return "", err
	}
	return filepath.Abs(path)
}

// copyOf opens a copy in place of the remote file, whose location it gives.
type copyOf struct {
	store.Folder
	name, location string
}

func (c copyOf) Location(string) string { return c.location }

func (c copyOf) Open(ctx context.Context, _ string) (store.Object, error) {
	return c.Folder.Open(ctx, c.name)
}

func (f *viewFiles) fetch(ctx context.Context, listed store.Info, name string) error {
	object, err := store.OpenListed(ctx, f.Store, listed)
	if err != nil {
		return err
	}
	defer object.Close()
	return f.copies().Write(ctx, name, func(w io.Writer) error {
		const requestBytes = 8 << 20
		// Without its ReadFrom, w leaves the size of each read to the buffer.
		_, err := io.CopyBuffer(struct{ io.Writer }{w}, io.NewSectionReader(object, 0, object.Size()), make([]byte, min(object.Size()+1, requestBytes)))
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
