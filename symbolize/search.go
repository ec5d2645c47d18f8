package symbolize

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/elfimage/buildid"
	"github.com/fleetprof/fleetprof/internal/store/debuginfod"
)

const (
	systemDebugFolder = "/usr/lib/debug"
	// maxFiles bounds the binaries and debug files of one module. All but two are spares for damaged ones.
	maxFiles = 6
)

// search is one attempt to gather the files of a build ID.
type search struct {
	*Symbolizer
	ctx           context.Context
	id            string
	mapped        string
	listing       *listing
	module        *Module
	stored        Holdings // Under the module's ID.
	watch         watch
	tried         map[string]bool
	rejected      []string // Why files that looked right were not used.
	places        []string // Where the module's files were seen, since their companions lie beside them.
	descriptorErr error    // The process lacked the descriptors to open a file.
	lacking       bool     // A file that the DWARF refers to is absent.
}

// search returns a new module, and what must change in the store for another search to find more.
func (s *Symbolizer) search(ctx context.Context, q moduleKey) (*Module, watch, error) {
	id, err := parseID(q.buildID)
	if q.buildID == "" {
		return nil, watch{}, fmt.Errorf("%w: the capture gives no build ID, and no single file matches by name", ErrNotFound)
	} else if err != nil {
		return nil, watch{}, fmt.Errorf("%w: %w", ErrNotFound, err)
	}
	for attempt := 1; ; attempt++ {
		h := &search{
			Symbolizer: s, ctx: ctx, id: id, mapped: cleanMappedPath(q.mappedPath),
			listing: s.catalog.listing(), module: &Module{owner: s}, tried: map[string]bool{},
		}
		err := elfimage.Guard(h.run)
		if h.descriptorErr != nil {
			err = h.descriptorErr
		}
		if err == nil {
			return h.module, h.watch, nil
		}
		h.module.close()
		// A better file may have replaced one in the store since it was listed.
		if !errors.Is(err, fs.ErrNotExist) || attempt == 3 {
			return nil, h.watch, err
		}
	}
}

func (h *search) run() error {
	m := h.module
	for _, path := range slices.Concat(h.listing.find(h.id), h.localPaths()) {
		h.try(path)
	}
	h.followDebugLink()
	if err := h.tryStore(); err != nil {
		return err
	}
	h.followDebugLink()
	if err := h.tryServers(); err != nil {
		return err
	}
	if err := h.keepOneLayout(); err != nil {
		return err
	}
	if len(m.files) == 0 {
		return h.notFound()
	}
	h.choose()
	if err := h.findCompanions(); err != nil {
		return err
	}
	main := cmp.Or(m.with(ContentCode), &m.files[0])
	m.layout, m.arch = main.image.Layout(), main.image.Arch()
	m.complete = !h.lacking && m.HasDWARF() && m.with(ContentCode) != nil
	m.identity = identityOf(m.sources())
	return nil
}

func identityOf(sources []Source) string {
	hash := xxh3.New()
	for _, source := range sources {
		_, _ = hash.WriteString(source.Hash)
	}
	return fmt.Sprintf("%x", hash.Sum128().Bytes())
}

// localPaths returns where this host may have the files.
func (h *search) localPaths() []string {
	if !h.options.Local {
		return nil
	}
	var paths []string
	if filepath.IsAbs(h.mapped) {
		paths = append(paths, h.mapped)
	}
	home, _ := os.UserHomeDir()
	perfCache := cmp.Or(os.Getenv("PERF_BUILDID_DIR"), filepath.Join(home, ".debug"))
	for _, id := range spellings(buildid.Shared(h.id)) {
		system, perf := buildIDPath(systemDebugFolder, id), buildIDPath(perfCache, id)
		paths = append(paths, system+".debug", system, perf+"/elf", perf+"/debug", perf+"/vdso", perf)
	}
	return paths
}

func buildIDPath(folder, id string) string { return filepath.Join(folder, ".build-id", id[:2], id[2:]) }

// open returns the ELF file at a path, if it passes a check.
func (h *search) open(path string, check func(*elfimage.Image) bool) (file, bool) {
	image, err := elfimage.Open(path)
	if err != nil {
		if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
			h.descriptorErr = err
		} else if !elfimage.IsAbsent(err) {
			h.rejected = append(h.rejected, err.Error())
		}
		return file{}, false
	}
	var f file
	err = elfimage.Guard(func() error {
		if check(image) {
			source := describe(path, image)
			source.Hash = h.cache.Hash(path, image)
			f = file{source, image}
		}
		return nil
	})
	if err != nil {
		h.rejected = append(h.rejected, fmt.Sprintf("%s: %v", path, err))
	}
	if f.image == nil {
		_ = image.Close()
	}
	return f, f.image != nil
}

// try adds the file at a path to the module, if it has the build ID.
func (h *search) try(path string) {
	if h.tried[path] {
		return
	}
	h.tried[path] = true
	var own string
	f, ok := h.open(path, func(image *elfimage.Image) bool {
		if own = ownID(image); own == "" && path == h.mapped { // A lone debug file with no ID, asked for by its hash.
			own = image.ID()
		} else if own == "" && image.IsBOLTOutput() { // keepOneLayout checks it against the binary.
			own = image.BuildID()
			return own != "" && asRecorded(own) == asRecorded(h.id)
		}
		return matchesID(h.id, own)
	})
	if ok {
		h.accept(f, own)
		h.places = append(h.places, path)
	} else if own != "" {
		h.rejected = append(h.rejected, fmt.Sprintf("a file of that name has another build ID (%s has %s)", path, own))
	}
}

func (h *search) accept(f file, id string) {
	f.BuildID = id
	if !f.isMain() || slices.ContainsFunc(h.module.files, func(other file) bool { return other.Hash == f.Hash }) {
		_ = f.image.Close()
		return
	}
	if f.Kind == KindBinary && filepath.IsAbs(h.mapped) {
		f.Name = filepath.Base(h.mapped) // Caches call every binary "elf" or "executable".
	}
	h.module.files = append(h.module.files, f)
}

// followDebugLink looks for the debug file that .gnu_debuglink names.
func (h *search) followDebugLink() {
	binary := h.module.with(ContentCode)
	if binary == nil || h.module.HasDWARF() {
		return
	}
	name, checksum := binary.image.DebugLink()
	if name == "" {
		return
	}
	paths := slices.Clone(h.listing.byName[name])
	for _, folder := range h.folders() {
		paths = append(paths, filepath.Join(folder, name), filepath.Join(folder, ".debug", name))
		if h.options.Local {
			paths = append(paths, filepath.Join(systemDebugFolder, folder, name))
		}
	}
	id := binary.BuildID
	for _, path := range paths {
		f, ok := h.open(path, func(image *elfimage.Image) bool {
			if own := image.BuildID(); own != "" && !image.IsBOLTOutput() {
				return own == id
			}
			return image.Checksum() == checksum
		})
		if ok {
			h.accept(f, id)
			h.places = append(h.places, path)
		}
	}
}

// folders returns the folders in which the module's files were seen.
func (h *search) folders() []string {
	var folders []string
	for _, path := range h.places {
		resolved, err := filepath.EvalSymlinks(path)
		for _, folder := range []string{filepath.Dir(path), filepath.Dir(resolved)} {
			if err == nil && !slices.Contains(folders, folder) {
				folders = append(folders, folder)
			}
		}
	}
	return folders
}

func (h *search) tryStore() (err error) {
	if h.stored, err = h.listStore(h.id); err != nil {
		return err
	}
	if shared := buildid.Shared(h.id); shared != h.id { // The first release stored every layout under that.
		earlier, err := h.listStore(shared)
		if err != nil {
			return err
		}
		h.stored = append(h.stored, slices.DeleteFunc(earlier, func(s Stored) bool { return buildid.IsLayout(s.BuildID) })...)
	}
	for _, stored := range h.stored {
		if !stored.isMain() || slices.ContainsFunc(h.module.files, func(f file) bool { return f.Hash == stored.Hash }) {
			continue
		}
		path, err := h.fetch(stored)
		if err != nil {
			return err
		} else if path == "" {
			continue
		}
		// A debug file with no ID was checked against its binary when it was added.
		var own string
		f, ok := h.open(path, func(image *elfimage.Image) bool {
			own = cmp.Or(ownID(image), stored.BuildID)
			return own == stored.BuildID || isLayoutOf(stored.BuildID, own)
		})
		if !ok {
			h.addProblem(fmt.Errorf("%s cannot be read as a file of this build; check its permissions, or delete it and add the file again", stored.Path))
			continue
		}
		f.Name = stored.Name
		if h.accept(f, own); f.Hash != stored.Hash {
			return fmt.Errorf("%s changed while it was opened: %w", path, fs.ErrNotExist)
		}
	}
	return nil
}

// addProblem notes a fault, whether or not the search ends with a module.
func (h *search) addProblem(fault error) {
	if !slices.Contains(h.rejected, fault.Error()) {
		h.rejected = append(h.rejected, fault.Error())
		h.module.problems = append(h.module.problems, fault)
	}
}

// tryServers asks debuginfod for what is still lacking. If a server fails, the search goes on without its files.
func (h *search) tryServers() error {
	for _, want := range []struct {
		content  Content
		artifact debuginfod.Artifact
	}{{ContentDWARF, debuginfod.DebugInfo}, {ContentCode, debuginfod.Executable}} {
		for _, id := range spellings(buildid.Shared(h.id)) {
			if h.module.with(want.content) == nil {
				if path := h.download(id, want.artifact); path != "" {
					h.try(path)
				}
			}
		}
	}
	return context.Cause(h.ctx)
}

func (h *search) download(id string, artifact debuginfod.Artifact) string {
	check := func(path string) error {
		return withImage(path, func(image *elfimage.Image) error {
			if own := cmp.Or(image.BuildID(), ownID(image)); !matchesID(id, own) {
				return fmt.Errorf("it sent a file with another build ID, %s", own)
			}
			return nil
		})
	}
	path, err := h.debuginfod.Fetch(h.ctx, id, artifact, check)
	if err != nil {
		h.addProblem(err)
	}
	return path
}

// choose puts the files in order and drops those that add nothing. Spare DWARF stays, in case the best is damaged.
func (h *search) choose() {
	m := h.module
	slices.SortFunc(m.files, func(a, b file) int { return bestFirst(a.Source, b.Source) })
	var kept []file
	for _, f := range m.files {
		covered := slices.ContainsFunc(kept, func(better file) bool { return better.covers(f.Source) })
		if covered && (!f.Content.Has(ContentDWARF) || len(kept) >= maxFiles) {
			_ = f.image.Close()
		} else {
			kept = append(kept, f)
		}
	}
	m.files = kept
	if !m.HasDWARF() {
		h.explainDebugFile()
	}
}

// explainDebugFile reports files that were meant to be the module's debug file, but are damaged or of another build.
func (h *search) explainDebugFile() {
	m := h.module
	link, _ := m.files[0].image.DebugLink()
	names := []string{link, m.BuildID()[2:] + ".debug", m.files[0].Name + ".debug", m.files[0].Name}
	for i, name := range names {
		for _, path := range h.listing.byName[name] {
			if slices.Index(names, name) < i || slices.Contains(h.places, path) {
				continue
			}
			if other, err := h.inspect(path); err != nil {
				m.problems = append(m.problems, err)
			} else if other.Kind == KindDebug {
				m.problems = append(m.problems, fmt.Errorf("%s is the debug file of another build", path))
			}
		}
	}
}

func (h *search) notFound() error {
	for _, name := range []string{filepath.Base(h.mapped), h.id[2:] + ".debug"} {
		for _, path := range h.listing.byName[name] {
			h.try(path)
		}
	}
	if len(h.rejected) == 0 && len(h.listing.damaged) > 0 {
		h.rejected = append(h.rejected, "it may be one that could not be read: "+h.listing.damaged[0].Error())
	}
	if len(h.rejected) == 0 {
		return fmt.Errorf("%w has build ID %s", ErrNotFound, h.id)
	}
	return fmt.Errorf("%w has build ID %s: %s", ErrNotFound, h.id, strings.Join(h.rejected[:min(len(h.rejected), 2)], "; "))
}
