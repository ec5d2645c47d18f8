package stages

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/symbolize"
	"github.com/fleetprof/fleetprof/unwind"
)

const (
	// Past this bound all names are dropped. A location takes some 400 bytes.
	maxCachedLocations = 1 << 18
	// Past either of these, the builds that were used longest ago are.
	maxCachedBuilds     = 1 << 12
	maxCachedTableBytes = 32 << 20
)

// buildCache holds the unwind table and the named locations of each build ID.
type buildCache struct {
	symbolizer *symbolize.Symbolizer

	mu          sync.Mutex
	builds      map[string]*build
	lookUps     uint64
	tableBytes  int64
	locations   atomic.Int64
	generations atomic.Uint64
}

// build is what we have derived from one module. Its files are read only while a batch holds that module open.
type build struct {
	module *symbolize.Module
	// mappedPath is one by which the symbolizer found the module.
	mappedPath string
	table      func() (*unwind.Table, error)
	// compiled is what table gave, once it has been asked.
	compiled atomic.Pointer[unwind.Table]
	language func() string

	// The cache's mutex guards the rest. paths holds a locationCache for each path under which hosts have the binary.
	paths      map[string]*locationCache
	lastLookUp uint64
	tableBytes int64
}

func newBuild(module *symbolize.Module, mappedPath string) *build {
	b := &build{module: module, mappedPath: mappedPath, paths: map[string]*locationCache{}}
	b.table = sync.OnceValues(func() (*unwind.Table, error) {
		binary, debug, compact := module.Files()
		table, err := unwind.Compile(unwind.Files{Binary: binary, Debug: debug, CompactTable: compact})
		if err != nil {
			return nil, err
		}
		if rules := module.CachedRules(); rules != nil {
			_ = table.LoadRules(rules) // Without them it compiles its own.
		}
		b.compiled.Store(table)
		return table, nil
	})
	b.language = sync.OnceValue(func() string {
		file, _, _ := module.Files()
		return elfimage.Language(file)
	})
	return b
}

func (c *buildCache) lookUp(binary *batch.Binary, module *symbolize.Module) (*build, *locationCache) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.makeRoom()
	known := c.builds[binary.BuildId]
	if known == nil || known.module != module { // Another module means that a better file has come.
		c.drop(binary.BuildId)
		known = newBuild(module, binary.Path)
		c.builds[binary.BuildId] = known
	}
	c.lookUps++
	known.lastLookUp = c.lookUps
	if table := known.compiled.Load(); table != nil {
		now := table.Bytes()
		c.tableBytes, known.tableBytes = c.tableBytes+now-known.tableBytes, now
	}
	if known.paths[binary.Path] == nil {
		known.paths[binary.Path] = &locationCache{generation: c.generations.Add(1), total: &c.locations}
	}
	return known, known.paths[binary.Path]
}

func (c *buildCache) makeRoom() {
	if c.locations.Load() > maxCachedLocations {
		for _, known := range c.builds {
			clear(known.paths)
		}
		c.locations.Store(0)
	}
	if len(c.builds) <= maxCachedBuilds && c.tableBytes <= maxCachedTableBytes {
		return
	}
	byAge := func(a, b string) int { return cmp.Compare(c.builds[a].lastLookUp, c.builds[b].lastLookUp) }
	for _, id := range slices.SortedFunc(maps.Keys(c.builds), byAge) {
		if c.drop(id); len(c.builds) <= maxCachedBuilds*3/4 && c.tableBytes <= maxCachedTableBytes*3/4 {
			return
		}
	}
}

func (c *buildCache) drop(id string) {
	if known := c.builds[id]; known != nil {
		c.tableBytes -= known.tableBytes
		delete(c.builds, id)
	}
}

// CacheRules puts the unwind rules that have been compiled into the symbolizer's cache, where later processes find them.
// Call it after the last batch, and now and then before. A [Worker] does so with each commit.
func (p *Processor) CacheRules(ctx context.Context) {
	p.builds.mu.Lock()
	builds := maps.Clone(p.builds.builds)
	p.builds.mu.Unlock()
	for id, known := range builds {
		table := known.compiled.Load()
		if table == nil {
			continue
		}
		rules := table.SaveRules()
		if rules == nil {
			continue
		}
		// The module may have been closed since, or its files overwritten under a walk.
		if module, err := p.builds.symbolizer.Module(ctx, id, known.mappedPath); err == nil {
			if module == known.module {
				module.CacheRules(rules)
			}
			module.Release()
		}
	}
}
