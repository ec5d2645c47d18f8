package symbolize

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/symbolize/internal/index"
)

// Module is the files of one build ID. It is safe for concurrent use until it is released.
type Module struct {
	owner    *Symbolizer
	users    int    // Guarded by owner.mu.
	identity string // Of all its files.
	complete bool   // Searching again could not improve it.

	files       []file // The binary and debug files, best first.
	supplements []file
	splits      []Source
	table       *Source
	unwindTable []byte
	layout      elfimage.Layout
	arch        batch.Arch
	problems    []error

	once      sync.Once
	loaded    atomic.Pointer[index.Index]
	indexFile atomic.Pointer[cachedIndex]
	// rebuilt makes the index anew in memory, for when the mapped one fails under a reader.
	rebuilt sync.Once
	// invalidated is set once a mapped file no longer holds what it did.
	invalidated atomic.Bool
}

// file is an open ELF file.
type file struct {
	Source
	image *elfimage.Image
}

// Release ends the use that [Symbolizer.Module] began. The slices from [Module.Files] end with it.
func (m *Module) Release() {
	m.owner.mu.Lock()
	defer m.owner.mu.Unlock()
	m.releaseLocked()
}

func (m *Module) releaseLocked() {
	if m.users--; m.users == 0 {
		if m.owner.modules[m.identity] == m { // An invalidated one may have been replaced.
			delete(m.owner.modules, m.identity)
		}
		m.close()
	}
}

func (m *Module) close() {
	closeAll(m.files)
	closeAll(m.supplements)
	if mapped := m.indexFile.Load(); mapped != nil {
		_ = mapped.Close()
	}
}

func closeAll(files []file) {
	for _, f := range files {
		_ = f.image.Close()
	}
}

// with returns the best file that has some content, or nil.
func (m *Module) with(content Content) *file {
	if i := slices.IndexFunc(m.files, func(f file) bool { return f.Content.Has(content) }); i >= 0 {
		return &m.files[i]
	}
	return nil
}

// BuildID returns the ID as the files have it, which a recorder may have padded or cut.
func (m *Module) BuildID() string { return m.files[0].BuildID }

// Arch returns the instruction set.
func (m *Module) Arch() batch.Arch { return m.arch }

// HasDWARF reports whether one of the files has DWARF.
func (m *Module) HasDWARF() bool { return m.with(ContentDWARF) != nil }

// Address returns the link-time address of the code at an offset in the mapped file.
func (m *Module) Address(offset FileOffset) (Address, bool) { return m.layout.Address(offset) }

// Files returns the whole file that has the code, the one that has debug data if that is
// another, and Chromium's compact unwind table. Any of them may be nil.
func (m *Module) Files() (binary, debug, unwindTable []byte) {
	code := m.with(ContentCode)
	if code != nil {
		binary = code.image.Bytes()
	}
	for _, content := range []Content{ContentDebugFrame, ContentDWARF, ContentSymbols, 0} {
		if f := m.with(content); f != nil && f != code {
			return binary, f.image.Bytes(), m.unwindTable
		} else if f != nil && content != ContentDebugFrame {
			break
		}
	}
	return binary, nil, m.unwindTable
}

// Problems returns what was damaged or lacking. Faults inside a file show once a name has been asked for.
func (m *Module) Problems() []error {
	problems := slices.Clone(m.problems)
	if m.loaded.Load() != nil {
		m.readIndex(func(x *index.Index) { problems = append(problems, m.indexProblems(x)...) })
	}
	return problems
}

func (m *Module) index() *index.Index {
	if loaded := m.loaded.Load(); loaded != nil {
		return loaded
	}
	m.once.Do(m.loadIndex)
	return m.loaded.Load()
}

// readIndex runs read, and once more on a new index if the mapped one is cut short or overwritten under it.
func (m *Module) readIndex(read func(*index.Index)) {
	loaded := m.index()
	if elfimage.Guard(func() error { read(loaded); return nil }) != nil {
		m.rebuilt.Do(func() { m.keepInMemory(m.buildGuarded()) })
		read(m.loaded.Load())
		m.invalidated.Store(true)
	}
}

// Frames appends the functions at an address to dst, innermost first. It appends none if the code has no name.
// For a return address, pass an address inside the call.
func (m *Module) Frames(dst []Frame, a Address) []Frame {
	given := len(dst)
	m.readIndex(func(x *index.Index) {
		dst = dst[:given]
		for cursor := x.Find(uint64(a)); cursor.Next(); {
			f := cursor.Function
			dst = append(dst, Frame{
				Function: f.Name, SystemName: f.SystemName, DeclFile: f.File, StartLine: f.Line,
				File: cursor.File, Line: cursor.Line, Discriminator: cursor.Discriminator,
			})
		}
	})
	return dst
}

// PhysicalName returns the symbol that holds an address, as the ELF symbol table has it,
// suffixes such as ".cold" included. With no symbol it gives the name from DWARF or Go's table.
func (m *Module) PhysicalName(a Address) (name string, start Address, ok bool) {
	var at uint64
	m.readIndex(func(x *index.Index) { name, at, ok = x.Physical(uint64(a)) })
	return name, Address(at), ok
}

// Compiler returns the DW_AT_producer of the unit that holds an address, or "".
func (m *Module) Compiler(a Address) (producer string) {
	m.readIndex(func(x *index.Index) { producer = x.Compiler(uint64(a)) })
	return producer
}

// Ranges returns the start and end of each piece of the physical function that holds
// an address, its cold part included. The piece with the entry point comes first.
func (m *Module) Ranges(a Address) [][2]Address {
	var found []index.Range
	m.readIndex(func(x *index.Index) { found = x.Ranges(uint64(a)) })
	var ranges [][2]Address
	for _, r := range found {
		ranges = append(ranges, [2]Address{Address(r.Start), Address(r.End)})
	}
	return ranges
}
