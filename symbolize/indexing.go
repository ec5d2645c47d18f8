package symbolize

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/symbolize/internal/dwarf"
	"github.com/fleetprof/fleetprof/symbolize/internal/index"
	"github.com/fleetprof/fleetprof/symbolize/internal/pclntab"
	"github.com/fleetprof/fleetprof/symbolize/internal/symtab"
)

// indexName is the cache's key. It holds the identity of every file that the index is made from.
func (m *Module) indexName() string {
	sources := slices.DeleteFunc(m.sources(), func(s Source) bool { return s.Kind == KindUnwindTable })
	return fmt.Sprintf("index%d-%s-%s", index.Version, asRecorded(m.BuildID()), identityOf(sources))
}

// loadIndex maps the cached index, building it first if no process has. With no usable cache it keeps one in memory.
func (m *Module) loadIndex() {
	build := sync.OnceValues(m.buildGuarded)
	for range 2 { // The second time, in place of a damaged one.
		path, err := m.owner.cache.File(context.Background(), m.indexName(), func(to *os.File) error {
			data, err := build()
			if err == nil {
				_, err = to.Write(data)
			}
			return err
		})
		if err != nil {
			break
		}
		if m.mapIndex(path) {
			return
		}
		_ = os.Remove(path)
	}
	m.keepInMemory(build())
}

func (m *Module) keepInMemory(data []byte, err error) {
	if err != nil {
		data = index.NewBuilder(new(symtab.Table)).Finish([]index.Problem{{Text: err.Error()}})
	}
	loaded, _ := index.Open(data)
	m.loaded.Store(loaded)
}

// cachedIndex is the mapped file of an index.
type cachedIndex struct{ *elfimage.Mapping }

// isSound checks the checksum.
func (c cachedIndex) isSound() bool {
	return elfimage.Guard(func() error { _, err := index.Open(c.Bytes()); return err }) == nil
}

func (m *Module) mapIndex(path string) bool {
	mapping, err := elfimage.MapFile(path)
	if err != nil {
		return false
	}
	var loaded *index.Index
	if elfimage.Guard(func() (err error) { loaded, err = index.Open(mapping.Bytes()); return err }) != nil {
		_ = mapping.Close()
		return false
	}
	m.indexFile.Store(&cachedIndex{mapping})
	m.loaded.Store(loaded)
	return true
}

// largeDWARFBytes is where the memory of indexing is worth giving back at once.
const largeDWARFBytes = 64 << 20

// buildGuarded fails if a file is no longer the one that was found, so that no wrong index is cached under its hash.
func (m *Module) buildGuarded() (data []byte, err error) {
	var splits []file
	defer func() { closeAll(splits) }()
	for _, source := range m.splits {
		image, err := elfimage.Open(source.Path)
		if err != nil {
			m.invalidated.Store(true)
			return nil, err
		}
		splits = append(splits, file{source, image})
	}
	err = elfimage.Guard(func() error { data = m.buildIndex(splits); return nil })
	if m.files[0].Detail > largeDWARFBytes {
		debug.FreeOSMemory()
	}
	for _, f := range slices.Concat(m.files, m.supplements, splits) {
		if !m.stillHolds(f) {
			m.invalidated.Store(true)
			return nil, fmt.Errorf("%s was overwritten while it was in use", f.Path)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", m.files[0].Path, err)
	}
	return data, nil
}

// indexProblems returns the faults that were recorded when the index was built, with the files' current paths.
func (m *Module) indexProblems(loaded *index.Index) []error {
	var problems []error
	sources := m.sources()
	for _, problem := range loaded.Problems() {
		text := problem.Text
		if i := slices.IndexFunc(sources, func(s Source) bool { return s.Hash == problem.File }); i >= 0 {
			text = sources[i].Path + ": " + text
		}
		problems = append(problems, errors.New(text))
	}
	return problems
}

// rankGoTable puts Go's table after sound DWARF, and before DWARF that lost its lines or entries.
const rankGoTable = 1 << 60

// buildIndex reads every source of names. Each fills what a better one left, so a damaged one costs little.
func (m *Module) buildIndex(splitFiles []file) []byte {
	var problems []index.Problem
	note := func(source Source, faults ...error) {
		for _, fault := range faults {
			if fault != nil {
				problems = append(problems, index.Problem{File: source.Hash, Text: fault.Error()})
			}
		}
	}
	var symbols symtab.Collector
	for _, f := range m.files {
		note(f.Source, symbols.Read(f.image)...)
	}
	builder := index.NewBuilder(symbols.Table())

	var splits []*elfimage.Image
	for _, f := range splitFiles {
		splits = append(splits, f.image)
	}
	goIsDescribed := false
	for i, f := range m.files {
		if !f.Content.Has(ContentDWARF) {
			continue
		}
		_, supplement := f.image.SupplementLink()
		outcome := dwarf.Index(builder, dwarf.Input{Image: f.image, Supplement: m.supplement(supplement), Splits: splits, Spare: uint8(i)})
		if note(f.Source, outcome.Problems...); len(outcome.Problems) == 0 {
			goIsDescribed = outcome.HasGo
			break
		}
	}
	if binary := m.with(ContentCode); binary != nil && !goIsDescribed {
		note(binary.Source, pclntab.Index(builder, binary.image, rankGoTable))
	}
	return builder.Finish(problems)
}

// hasSoundDWARF reads all of a file's DWARF, so it is only for the rare choice between two files that both have some.
func hasSoundDWARF(image *elfimage.Image) bool {
	builder := index.NewBuilder(new(symtab.Collector).Table())
	return len(dwarf.Index(builder, dwarf.Input{Image: image}).Problems) == 0
}
