package symbolize

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/store/cache"
)

// Inventory returns the files below the Symbolizer's paths, in an order fit for [Add]. The supplementary
// files, split DWARF and unwind tables that they need come too, wherever they were found.
// skipped has an error for each file that looks like a symbol file, or was named itself, and cannot be stored.
func (s *Symbolizer) Inventory(ctx context.Context) (sources []Source, skipped []error, err error) {
	l := s.catalog.listing()
	given, taken := map[string]bool{}, map[string]bool{}
	var ids []string
	var orphans []Source
	for _, path := range l.paths {
		given[filepath.Clean(path)] = true
		source, err := s.inspect(path)
		switch {
		case err != nil:
			skipped = append(skipped, err)
		case source.BuildID == "":
			orphans = append(orphans, source)
		case !taken[source.BuildID+source.Hash]:
			taken[source.BuildID+source.Hash] = true
			if sources = append(sources, source); source.isMain() {
				ids = append(ids, source.BuildID)
			}
		}
	}
	slices.SortStableFunc(sources, func(a, b Source) int { return cmp.Or(strings.Compare(a.BuildID, b.BuildID), bestFirst(a, b)) })
	adopted := map[string]bool{}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		used, err := s.Sources(ctx, id, "")
		if err != nil && !errors.Is(err, ErrNotFound) {
			return nil, nil, err
		}
		for _, source := range used {
			if adopted[source.Hash] = true; !taken[source.BuildID+source.Hash] && (!source.isMain() || given[filepath.Clean(source.Path)]) {
				taken[source.BuildID+source.Hash] = true
				sources = append(sources, source)
			}
		}
	}
	for _, orphan := range orphans {
		// Build folders are full of object files, and of .dwo files that a package has made needless.
		if !adopted[orphan.Hash] && (orphan.Kind == KindDebug || slices.Contains(s.options.Paths, orphan.Path)) {
			why := "has no build ID; add it together with the program that it belongs to"
			_ = withImage(orphan.Path, func(image *elfimage.Image) error {
				if image.IsBOLTOutput() {
					why = unlinkedLayout
				}
				return nil
			})
			skipped = append(skipped, fmt.Errorf("%s %s", orphan.Path, why))
		}
	}
	return sources, slices.Concat(l.damaged, s.unreadRoots(sources), skipped), nil
}

func (s *Symbolizer) inspect(path string) (source Source, err error) {
	err = withImage(path, func(image *elfimage.Image) error {
		source = describe(path, image)
		source.BuildID, source.Hash = ownID(image), s.cache.Hash(path, image)
		if err := image.CheckWhole(); err != nil {
			return fmt.Errorf("%s: damaged ELF file: %w", path, err)
		}
		return nil
	})
	return source, err
}

// unreadRoots returns an error for each path that is a file of no use.
func (s *Symbolizer) unreadRoots(sources []Source) (problems []error) {
	for _, root := range s.options.Paths {
		if info, err := os.Stat(root); err != nil || info.IsDir() || slices.ContainsFunc(sources, func(s Source) bool { return strings.HasPrefix(s.Path, root) }) {
			continue
		}
		if _, err := s.inspect(root); errors.Is(err, elfimage.ErrNotELF) {
			problems = append(problems, fmt.Errorf("%w; unpack packages and compressed files first", err))
		}
	}
	return problems
}

// UnwindTable describes Chromium's compact unwind table for the binary with a build ID.
func UnwindTable(buildID, path string) (Source, error) {
	data, err := readUnwindTable(path)
	return describeUnwindTable(buildID, path, data), err
}

func describeUnwindTable(buildID, path string, data []byte) Source {
	return Source{BuildID: buildID, Kind: KindUnwindTable, Name: filepath.Base(path), Path: path, Size: int64(len(data)), Hash: cache.Sum(data)}
}
