package symbolize

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/symbolize/internal/index"
	"github.com/fleetprof/fleetprof/symbolize/internal/symtab"
)

// indexName is the cache's key. It holds the identity of every file that the index is made from.
func (m *Module) indexName() string {
	sources := slices.DeleteFunc(m.sources(), func(s Source) bool { return s.Kind == KindUnwindTable })
	return fmt.Sprintf("index%d-%s-%s", index.Version, asRecorded(m.BuildID()), identityOf(sources))
}

// loadIndex maps the cached index, building it first if no process has. With no usable cache it builds one in memory.
func (m *Module) loadIndex() {
	build := sync.OnceValue(m.buildIndex)
	for range 2 {
		path, err := m.owner.cache.File(context.Background(), m.indexName(), func(to *os.File) error {
			_, err := to.Write(build())
			return err
		})
		if err != nil {
			break
		}
		if data, unmap, err := elfimage.Map(path); err == nil {
			if loaded, err := index.Open(data); err == nil {
				m.freeIndex = func() { _ = unmap() }
				m.loaded.Store(loaded)
				return
			}
			_ = unmap()
		}
		_ = os.Remove(path)
	}
	loaded, err := index.Open(build())
	if err != nil {
		panic(err) // The builder's own output.
	}
	m.loaded.Store(loaded)
}

// indexProblems puts today's paths to the faults that were noted when the index was built.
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

func (m *Module) buildIndex() []byte {
	var symbols symtab.Collector
	var problems []index.Problem
	for _, f := range m.files {
		for _, err := range symbols.Read(f.image) {
			problems = append(problems, index.Problem{File: f.Hash, Text: err.Error()})
		}
	}
	builder := index.NewBuilder(symbols.Table())
	return builder.Finish(problems)
}

func hasSoundDWARF(*elfimage.Image) bool { return true }
