package source

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// maxIndexedFiles is twice the files of a Chromium checkout. Past it, only paths that end the recorded one are found.
	maxIndexedFiles = 1_000_000
	indexLifetime   = time.Minute
	// maxDepth bounds how much of a recorded path is compared.
	maxDepth = 64
)

// folder is opened anew for each use, so that a checkout may be replaced under a server.
type folder struct {
	path string

	mutex sync.Mutex
	// byName lists the paths of the files that have each name.
	byName  map[string][]string
	indexed time.Time
}

// match is a file that may be the wanted one.
type match struct {
	folder *folder
	path   string
	// fit is twice the number of names in which both paths end, and 1 more if that is all of this one.
	fit int
}

// isHidden keeps .git, .env and their like from those who can send a profile that names them.
func isHidden(name string) bool { return strings.HasPrefix(name, ".") }

// matches returns the files whose paths end as the wanted one does.
func (f *folder) matches(ctx context.Context, wanted []string) (matches []match, _ error) {
	root, err := os.OpenRoot(f.path)
	if err != nil {
		return nil, fmt.Errorf("a --source folder cannot be opened: %w", err)
	}
	defer root.Close()
	isFile := func(name string) bool {
		info, err := root.Stat(name)
		return err == nil && info.Mode().IsRegular()
	}
	for depth := min(len(wanted), maxDepth); depth > 0; depth-- {
		tail := wanted[len(wanted)-depth:]
		if name := path.Join(tail...); !slices.ContainsFunc(tail, isHidden) && isFile(name) {
			if matches = []match{{f, name, 2*depth + 1}}; depth > 1 || len(wanted) == 1 {
				return matches, nil // Good enough to spare the walk.
			}
		}
	}
	for _, name := range f.named(ctx, root, wanted[len(wanted)-1]) {
		parts, common := strings.Split(name, "/"), 0
		for common < min(len(parts), len(wanted)) && parts[len(parts)-1-common] == wanted[len(wanted)-1-common] {
			common++
		}
		// The same name in a folder of another name is another file.
		if (common > 1 || len(wanted) == 1) && isFile(name) {
			matches = append(matches, match{f, name, 2 * common})
		}
	}
	return matches, ctx.Err()
}

// named returns the paths of all files of one name.
func (f *folder) named(ctx context.Context, root *os.Root, name string) []string {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if time.Since(f.indexed) < indexLifetime {
		return f.byName[name]
	}
	byName, seen := map[string][]string{}, 0
	err := fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
		switch seen++; {
		case seen > maxIndexedFiles:
			return fs.SkipAll
		case err != nil, path == ".": // A folder that cannot be read hides only its own files.
		case isHidden(entry.Name()) && entry.IsDir():
			return fs.SkipDir
		case !isHidden(entry.Name()) && !entry.IsDir():
			byName[entry.Name()] = append(byName[entry.Name()], path)
		}
		return ctx.Err()
	})
	if err == nil {
		f.byName, f.indexed = byName, time.Now()
	}
	return byName[name]
}

func (m match) origin() string { return filepath.Join(m.folder.path, m.path) }

func (m match) read() (*Text, error) {
	root, err := os.OpenRoot(m.folder.path)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	// Without O_NONBLOCK, a pipe that has taken the file's place would wait for a writer.
	file, err := root.OpenFile(m.path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readText(file, m.origin())
}
