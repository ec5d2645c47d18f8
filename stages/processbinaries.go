package stages

import (
	"context"
	"errors"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive/naming"
	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/table/dense"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/symbolize"
	"github.com/fleetprof/fleetprof/unwind"
)

// Past either bound the cache starts afresh. A location takes some 400 bytes.
const (
	maxCachedLocations = 1 << 18
	maxCachedBuilds    = 1 << 12
)

// buildCache holds the unwind table and the named locations of each build ID.
type buildCache struct {
	symbolizer *symbolize.Symbolizer

	mu          sync.Mutex
	builds      map[string]*build
	locations   atomic.Int64
	generations atomic.Uint64
}

// build is what we have derived from one module. It is used only while a batch holds that module open.
type build struct {
	module   *symbolize.Module
	table    func() (*unwind.Table, error)
	language func() string
	// paths holds a locationCache for each path under which hosts have the binary.
	paths map[string]*locationCache
}

type locationCache struct {
	generation uint64
	mu         sync.Mutex
	known      dense.Table[place, *aggregate.Location]
	total      *atomic.Int64
}

// place is a position in a binary.
type place struct {
	address    uint64
	fileOffset bool
}

// openBinary is a binary of the batch in hand. build is nil if we lack its file.
type openBinary struct {
	*batch.Binary
	build     *build
	locations *locationCache
	// generation keys the cache of recent locations. Two binaries share one only if
	// they resolve each address alike. It is never 0, which marks an empty entry.
	generation uint64
	// missing says why we lack the file.
	missing string
	// kernelPath keeps the result of codePath.
	kernelPath string
}

// open looks up the binaries of a batch. The caller releases them, after an error too.
func (c *buildCache) open(ctx context.Context, b *batch.Batch) ([]openBinary, error) {
	opened := make([]openBinary, len(b.Binaries))
	for i, binary := range b.Binaries {
		opened[i] = openBinary{Binary: binary, generation: c.generations.Add(1)}
		if binary.BuildId == "" || binary.Origin == batch.Origin_ORIGIN_KERNEL || binary.Origin == batch.Origin_ORIGIN_ANONYMOUS {
			continue
		}
		module, id, err := c.moduleOf(ctx, b, uint32(i))
		if id != binary.BuildId {
			binary = proto.CloneOf(binary)
			binary.BuildId, opened[i].Binary = id, binary
		}
		switch {
		case errors.Is(err, symbolize.ErrNotFound):
			opened[i].missing = err.Error()
		case err != nil:
			return opened, err
		default:
			opened[i].build, opened[i].locations = c.lookUp(binary, module)
			if len(binary.Symbols) == 0 {
				opened[i].generation = opened[i].locations.generation
			}
		}
	}
	return opened, nil
}

func release(binaries []openBinary) {
	for _, binary := range binaries {
		if binary.build != nil {
			binary.build.module.Release()
		}
	}
}

func (c *buildCache) lookUp(binary *batch.Binary, module *symbolize.Module) (*build, *locationCache) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.builds == nil || len(c.builds) > maxCachedBuilds || c.locations.Load() > maxCachedLocations {
		c.builds = map[string]*build{}
		c.locations.Store(0)
	}
	known := c.builds[binary.BuildId]
	if known == nil || known.module != module { // Another module means that a better file has come.
		known = &build{module: module, paths: map[string]*locationCache{}, table: sync.OnceValues(func() (*unwind.Table, error) {
			binary, debug, compact := module.Files()
			return unwind.Compile(unwind.Files{Binary: binary, Debug: debug, CompactTable: compact})
		})}
		known.language = sync.OnceValue(func() string {
			file, _, _ := module.Files()
			return elfimage.Language(file)
		})
		c.builds[binary.BuildId] = known
	}
	if known.paths[binary.Path] == nil {
		known.paths[binary.Path] = &locationCache{generation: c.generations.Add(1), total: &c.locations}
	}
	return known, known.paths[binary.Path]
}

// unwindTable returns nil if there is none.
func (b *openBinary) unwindTable() *unwind.Table {
	if b.build == nil {
		return nil
	}
	table, _ := b.build.table() // problems reports the error.
	return table
}

// problems returns the damage that has been found in the binary's files.
func (b *openBinary) problems() []error {
	if b.build == nil {
		return nil
	}
	table, err := b.build.table()
	if err != nil {
		return append([]error{err}, b.build.module.Problems()...)
	}
	return slices.Concat(b.build.module.Problems(), table.Problems())
}

func (b *openBinary) blankLocation(at place) aggregate.Location {
	return aggregate.Location{
		Binary: b.Path, BuildID: b.BuildId, Address: at.address, FileOffset: at.fileOffset, Kernel: b.Origin == batch.Origin_ORIGIN_KERNEL,
	}
}

// location names a place: from the binary's files, or else from the symbols that its producer sent.
func (b *openBinary) location(at place, style naming.Style) *aggregate.Location {
	var location *aggregate.Location
	if b.build == nil {
		location = aggregate.NewLocation(b.blankLocation(at))
	} else {
		location = b.cachedLocation(at, style)
	}
	if location.Named() || !at.fileOffset {
		return location
	}
	i := sort.Search(len(b.Symbols), func(i int) bool { return b.Symbols[i].Limit > at.address })
	if i == len(b.Symbols) || b.Symbols[i].Start > at.address {
		return location
	}
	named := *location
	named.Frames = []aggregate.Frame{{SystemName: b.Symbols[i].Name}}
	if b.Origin == batch.Origin_ORIGIN_ANONYMOUS {
		named.Frames[0] = style.JITFrame(b.Symbols[i].Name)
	}
	return style.Finish(named)
}

func (b *openBinary) cachedLocation(at place, style naming.Style) *aggregate.Location {
	cache := b.locations
	cache.mu.Lock()
	i, _ := cache.known.Place(at.address, at)
	location := cache.known.Values[i]
	cache.mu.Unlock()
	if location != nil {
		return location
	}
	// Not under the lock, since the first name of a binary may have to wait for its index.
	resolved := b.blankLocation(at)
	style.Resolve(&resolved, b.build.module)
	location = style.Finish(resolved)
	cache.total.Add(1)
	cache.mu.Lock()
	defer cache.mu.Unlock()
	cache.known.Values[i] = location
	return location
}
