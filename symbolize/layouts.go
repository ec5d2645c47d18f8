package symbolize

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/internal/elfimage/buildid"
)

// layoutsError says that an ID stands for several layouts by BOLT. It matches [ErrNotFound].
type layoutsError struct {
	shared  string
	layouts []string
}

func (e *layoutsError) Error() string {
	return fmt.Sprintf("BOLT made several files with build ID %s; give the file, or one of %s", e.shared, strings.Join(e.layouts, ", "))
}

func (e *layoutsError) Unwrap() error { return ErrNotFound }

// Layouts returns the ID of each.
func (e *layoutsError) Layouts() []string { return e.layouts }

// keepOneLayout drops the files that are of another layout by BOLT than the one that is wanted, or may be.
func (h *search) keepOneLayout() error {
	m := h.module
	if !slices.ContainsFunc(m.files, func(f file) bool { return f.image.IsBOLTOutput() }) {
		return nil
	}
	var layouts []string
	for _, f := range m.files {
		if buildid.IsLayout(f.BuildID) && matchesID(h.id, f.BuildID) && !slices.Contains(layouts, f.BuildID) {
			layouts = append(layouts, f.BuildID)
		}
	}
	if len(layouts) > 1 {
		slices.Sort(layouts)
		return &layoutsError{h.id, layouts}
	}
	layout := strings.Join(layouts, "")
	var kept, dropped []file
	for _, f := range m.files {
		if f.BuildID == layout || !buildid.IsLayout(f.BuildID) && h.vouchesFor(f, layout) {
			f.BuildID = cmp.Or(layout, f.BuildID)
			kept = append(kept, f)
		} else {
			dropped = append(dropped, f)
			h.rejected = append(h.rejected, f.Name+" may be of another layout by BOLT")
		}
	}
	closeAll(dropped)
	m.files = kept
	return nil
}

// vouchesFor reports whether a debug file, which has no code to tell its layout by, is known to be of one.
// layout is empty if no binary was found.
func (h *search) vouchesFor(debug file, layout string) bool {
	storedUnderSharedID := func(f file) bool {
		return slices.ContainsFunc(h.stored, func(s Stored) bool { return s.Hash == f.Hash && !buildid.IsLayout(s.BuildID) })
	}
	if layout == "" {
		return !buildid.IsLayout(h.id) && (debug.Path == h.mapped || storedUnderSharedID(debug))
	}
	return slices.ContainsFunc(h.module.files, func(binary file) bool {
		if binary.BuildID != layout || binary.Kind != KindBinary {
			return false
		}
		if name, checksum := binary.image.DebugLink(); name != "" {
			return checksum == debug.image.Checksum()
		}
		return storedUnderSharedID(binary) && storedUnderSharedID(debug)
	})
}

// sourcesOfLayouts returns the files of every layout that err lists, or else err.
func (s *Symbolizer) sourcesOfLayouts(ctx context.Context, err error, mappedPath string) (all []Source, _ error) {
	var several *layoutsError
	if !errors.As(err, &several) {
		return nil, err
	}
	for _, id := range several.layouts {
		sources, err := s.Sources(ctx, id, mappedPath)
		if err != nil {
			return nil, err
		}
		all = append(all, sources...)
	}
	return all, nil
}

const unlinkedLayout = "is a debug file of BOLT's output, whose layouts share a build ID; add it together with a binary that links to it (objcopy --add-gnu-debuglink)"
