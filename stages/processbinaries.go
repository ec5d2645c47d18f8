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
	"github.com/fleetprof/fleetprof/internal/table/dense"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/symbolize"
	"github.com/fleetprof/fleetprof/unwind"
)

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
