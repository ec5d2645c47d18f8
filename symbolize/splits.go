package symbolize

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/symbolize/internal/dwarf"
)

// splitSearch looks for the .dwo and .dwp files of a module. A unit's ID decides, never a file's name.
type splitSearch struct {
	*search
	wanted map[uint64]bool
	seen   map[string]bool
}

func (h *search) findSplits() error {
	m := h.module
	debug := m.with(ContentDWARF)
	if debug == nil {
		return nil
	}
	skeletons := dwarf.Skeletons(debug.image)
	s := splitSearch{h, map[uint64]bool{}, map[string]bool{}}
	for _, skeleton := range skeletons {
		s.wanted[skeleton.ID] = true
	}
	s.tryAll(h.besides(".dwp"))
	for _, skeleton := range skeletons {
		if s.wanted[skeleton.ID] {
			s.tryAll(slices.Concat(h.referredPaths(skeleton.BuildFolder, skeleton.Name), h.listing.byName[filepath.Base(skeleton.Name)]))
		}
	}
	for _, stored := range h.stored {
		if stored.Kind == KindSplit && len(s.wanted) > 0 {
			path, err := h.fetch(stored)
			if err != nil {
				return err
			}
			s.tryAll([]string{path})
		}
	}
	s.tryAll(h.listing.splits)
	slices.SortFunc(m.splits, bestFirst)
	if i := slices.IndexFunc(skeletons, func(skeleton dwarf.Skeleton) bool { return s.wanted[skeleton.ID] }); i >= 0 {
		h.lacking = true
		m.problems = append(m.problems, fmt.Errorf("%s: %d of %d split units were not found, first %q, so inlined functions are missing; supply the .dwp or .dwo files of this build",
			debug.Path, len(s.wanted), len(skeletons), skeletons[i].Name))
	}
	return nil
}

func (s *splitSearch) tryAll(paths []string) {
	for _, path := range paths {
		if len(s.wanted) == 0 || s.seen[path] {
			continue
		}
		s.seen[path] = true
		f, ok := s.open(path, func(image *elfimage.Image) bool {
			ids, err := dwarf.SplitIDs(image)
			if err != nil {
				s.module.problems = append(s.module.problems, fmt.Errorf("%s: damaged DWARF: %w", path, err))
			}
			before := len(s.wanted)
			for _, id := range ids {
				delete(s.wanted, id)
			}
			return len(s.wanted) < before
		})
		if ok {
			// There may be thousands, and only indexing needs them.
			_ = f.image.Close()
			f.BuildID, f.Kind = s.module.BuildID(), KindSplit
			s.module.splits = append(s.module.splits, f.Source)
		}
	}
}
