package symbolize

import (
	"slices"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/store/cache"
)

// Intact reports whether the module's mapped files are as they were when it was opened. It costs a stat of each.
// A file that is overwritten in place gives wrong names and no error, so call it after reading and before keeping the results.
// If it is false, drop them and ask [Symbolizer.Module] for a new module.
func (m *Module) Intact() bool {
	return m.checkFiles(
		func(f file) bool { return f.image.Unchanged(func() bool { return m.stillHolds(f) }) },
		func(index *cachedIndex) bool { return index.Unchanged(index.isSound) })
}

// Verify is [Module.Intact] by reading every byte, which also finds damage that changed no file's size or times.
// It is slow. Call it after a panic in code that read the files, to tell their fault from the input's.
func (m *Module) Verify() bool {
	return m.Intact() && m.checkFiles(m.stillHolds, (*cachedIndex).isSound)
}

func (m *Module) checkFiles(fileIsSound func(file) bool, indexIsSound func(*cachedIndex) bool) bool {
	if m.invalidated.Load() {
		return false
	}
	unsound := func(f file) bool { return !fileIsSound(f) }
	index := m.indexFile.Load()
	if slices.ContainsFunc(m.files, unsound) || slices.ContainsFunc(m.supplements, unsound) || index != nil && !indexIsSound(index) {
		m.invalidated.Store(true)
		return false
	}
	return true
}

// stillHolds reports whether a mapped file has the hash that it was opened with.
func (m *Module) stillHolds(f file) bool {
	var now string
	if _ = elfimage.Guard(func() error { now = cache.SumMapped(f.image); return nil }); now != f.Hash {
		m.owner.cache.ForgetHash(f.Path)
	}
	return now == f.Hash
}
