package symbolize

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/store/debuginfod"
)

// findCompanions finds the files that the module's own refer to, and its unwind table.
func (h *search) findCompanions() error {
	for _, f := range h.module.files {
		if err := h.findSupplement(f); err != nil {
			return err
		}
	}
	if err := h.findSplits(); err != nil {
		return err
	}
	return h.findUnwindTable()
}

// supplement returns the supplementary file with an ID, or nil.
func (m *Module) supplement(id string) *elfimage.Image {
	if i := slices.IndexFunc(m.supplements, func(f file) bool { return f.BuildID == id }); i >= 0 {
		return m.supplements[i].image
	}
	return nil
}

func (h *search) findSupplement(debug file) error {
	m := h.module
	name, id := debug.image.SupplementLink()
	if id == "" || !debug.Content.Has(ContentDWARF) || m.supplement(id) != nil {
		return nil
	}
	try := func(path string) bool {
		f, ok := h.open(path, func(image *elfimage.Image) bool { return image.BuildID() == id || image.SupplementID() == id })
		if ok {
			f.BuildID, f.Kind, f.Name = id, KindSupplement, filepath.Base(name)
			m.supplements = append(m.supplements, f)
		}
		return ok
	}
	paths := slices.Concat(h.listing.byID[asRecorded(id)], h.referredPaths("", name))
	if h.options.Local {
		paths = append(paths, buildIDPath(systemDebugFolder, id)+".debug")
	}
	if slices.ContainsFunc(paths, try) {
		return nil
	}
	stored, err := h.listStore(id)
	if err != nil {
		return err
	}
	for _, entry := range stored {
		if path, err := h.fetch(entry); err != nil || try(path) {
			return err
		}
	}
	if path := h.download(id, debuginfod.DebugInfo); path == "" || !try(path) {
		h.lacking = true
		m.problems = append(m.problems, fmt.Errorf("%s needs the supplementary file %q (ID %s), so inlined functions may be missing; supply it too", debug.Path, name, id))
	}
	return nil
}

// referredPaths returns where a file may be that DWARF names. A path out of a file is followed
// only on a host that reads its own files: a worker must not open what an upload tells it to.
func (h *search) referredPaths(buildFolder, name string) []string {
	var paths []string
	for _, folder := range h.folders() {
		paths = append(paths, filepath.Join(folder, filepath.Base(name)))
		if !filepath.IsAbs(name) && (h.options.Local || filepath.IsLocal(name)) {
			paths = append(paths, filepath.Join(folder, name))
		}
	}
	if h.options.Local && filepath.IsAbs(name) {
		paths = append(paths, name)
	} else if h.options.Local && buildFolder != "" {
		paths = append(paths, filepath.Join(buildFolder, name))
	}
	return paths
}

// besides returns the paths made of the name of one of the module's files and a suffix.
func (h *search) besides(suffix string) []string {
	var paths []string
	for _, path := range h.places {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			paths = append(paths, path+suffix, resolved+suffix)
		}
	}
	return paths
}

// findUnwindTable takes only a table that lies beside a file of this build, since a table holds no ID.
func (h *search) findUnwindTable() error {
	paths := h.besides(unwindTableSuffix)
	if table, ok := h.stored.latestTable(); ok {
		path, err := h.fetch(table)
		if err != nil {
			return err
		}
		paths = append(paths, path) // An empty path is an absent file.
	}
	m := h.module
	for _, path := range paths {
		data, err := readUnwindTable(path)
		if err == nil {
			m.unwindTable = data
			m.table = new(describeUnwindTable(m.BuildID(), path, data))
			break
		}
		if !elfimage.IsAbsent(err) && !slices.ContainsFunc(m.problems, func(seen error) bool { return seen.Error() == err.Error() }) {
			m.problems = append(m.problems, err)
		}
	}
	return nil
}

// readUnwindTable reads a compact unwind table, and checks that its four parts lie inside it.
func readUnwindTable(path string) ([]byte, error) {
	const headerBytes, maxBytes = 32, 256 << 20 // Chrome's own takes a few MiB.
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	wrong := fmt.Errorf("%s is not a whole unwind_cfi_32_v2 table", path)
	if !info.Mode().IsRegular() || info.Size() > maxBytes {
		return nil, wrong
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if len(data) < headerBytes {
		return nil, wrong
	}
	for i, entryBytes := range []uint64{4, 4, 1, 1} {
		offset, count := uint64(binary.LittleEndian.Uint32(data[8*i:])), uint64(binary.LittleEndian.Uint32(data[8*i+4:]))
		if offset < headerBytes || offset+count*entryBytes > uint64(len(data)) {
			return nil, wrong
		}
	}
	return data, nil
}
