// Package source owns finding the text of a source file, by the path that a compiler or a runtime recorded.
//
// Such a path comes from whoever sent the samples, so it is never opened as it stands:
// it only chooses among the files inside the given folders.
package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path"
	"strings"

	"github.com/fleetprof/fleetprof/internal/store/cache"
	"github.com/fleetprof/fleetprof/internal/store/debuginfod"
	"github.com/fleetprof/fleetprof/symbolize"
)

// Finder looks in folders, and then asks debuginfod. It is safe for concurrent use.
type Finder struct {
	folders []*folder
	// cache and servers are nil without debuginfod.
	cache   *cache.Folder
	servers *debuginfod.Client
}

// NewFinder fails if a folder cannot be opened. Of symbols it takes the debuginfod servers and the cache.
func NewFinder(folders []string, symbols symbolize.Options) (_ *Finder, err error) {
	f := &Finder{}
	for _, name := range folders {
		root, err := os.OpenRoot(name)
		if err != nil {
			return nil, fmt.Errorf("--source takes a folder of source files: %w", err)
		}
		root.Close()
		f.folders = append(f.folders, &folder{path: name})
	}
	if len(symbols.DebuginfodURLs) > 0 {
		f.cache = cache.New(symbols.Cache, cmp.Or(symbols.CacheBytes, math.MaxInt64)) // Without a size, trimming is left to the symbolizer.
		if f.servers, err = debuginfod.New(symbols.DebuginfodURLs, f.cache); err != nil {
			return nil, errors.Join(err, f.Close())
		}
	}
	return f, nil
}

// Close releases the cache.
func (f *Finder) Close() error {
	if f.cache == nil {
		return nil
	}
	return f.cache.Close()
}

// IsEmpty reports whether there is nowhere to look.
func (f *Finder) IsEmpty() bool { return len(f.folders) == 0 && f.servers == nil }

// Find returns the text of a file of a build. buildID may be empty. An error says what to do.
func (f *Finder) Find(ctx context.Context, buildID, recorded string) (*Text, error) {
	text, err := f.findInFolders(ctx, recorded)
	if err == nil || f.servers == nil || buildID == "" || !path.IsAbs(recorded) {
		return text, err
	}
	fetched, failure := f.servers.FetchSource(ctx, buildID, recorded, maxFileBytes)
	if failure != nil {
		return nil, fmt.Errorf("%w (%w)", err, failure)
	} else if fetched == "" {
		return nil, fmt.Errorf("debuginfod lacks it, and %w", err)
	}
	file, err := os.Open(fetched)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readText(file, "debuginfod")
}

func (f *Finder) findInFolders(ctx context.Context, recorded string) (*Text, error) {
	if len(f.folders) == 0 {
		return nil, errors.New("no folder was given; name its checkout with --source, which 'fleetprof serve' takes too")
	}
	// Below a root, no ".." is left.
	wanted := strings.Split(path.Clean("/" + strings.ReplaceAll(recorded, `\`, "/"))[1:], "/")
	var best []match
	for _, folder := range f.folders {
		matches, err := folder.matches(ctx, wanted)
		if err != nil {
			return nil, err
		}
		for _, m := range matches {
			if len(best) == 0 || m.fit > best[0].fit {
				best = []match{m}
			} else if m.fit == best[0].fit && m.folder == best[0].folder { // Between folders, the first wins.
				best = append(best, m)
			}
		}
	}
	switch len(best) {
	case 0:
		return nil, errors.New("no --source folder has it; add the one that does")
	case 1:
		return best[0].read()
	default:
		return nil, fmt.Errorf("%s and %s fit equally; give --source the folder of the right one", best[0].origin(), best[1].origin())
	}
}
