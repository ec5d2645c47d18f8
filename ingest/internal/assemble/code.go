package assemble

import (
	"cmp"
	"slices"

	"github.com/fleetprof/fleetprof/ingest/internal/track"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// Upper bounds on the encoded size of a mapping, a symbol without its name, a location and its index.
const (
	mappingBytes  = 44
	symbolBytes   = 32
	locationBytes = 20
	indexBytes    = 3
)

// codeTables collects the mappings, binaries and names that a batch's samples point into.
type codeTables struct {
	spaces    map[spaceKey]*pendingSpace
	spaceList []*pendingSpace
	binaries  map[*track.Binary]*pendingBinary
	locations map[locationKey]uint32
	// marks gives each address space of each batch a number. A mapping stores
	// the number of the last space that listed it, so that no space lists it twice.
	marks uint64

	// The rest is about the sample that is being added.
	space        *pendingSpace
	user, kernel *track.Space
	arch         batch.Arch
	signature    uint64
	recent       *track.Mapping
	keepAll      bool
	describe     func(*track.Binary, batch.Arch)
}

// spaceKey is the versions of a process's space and of the kernel's.
type spaceKey struct{ user, kernel uint64 }

type locationKey struct {
	binary *pendingBinary
	offset uint64
}

type pendingSpace struct {
	key          spaceKey
	index        uint32
	mark         uint64
	user, kernel track.Mappings
}

type pendingBinary struct {
	*batch.Binary
	index uint32
	// named holds the offsets that were looked up, and listed the symbols that were found.
	named  map[uint64]struct{}
	listed map[int]struct{}
}

// nowhere holds no address.
var nowhere track.Mapping

func (pending *pendingBatch) resetCode() {
	pending.spaces, pending.binaries = map[spaceKey]*pendingSpace{}, map[*track.Binary]*pendingBinary{}
	pending.spaceList, pending.space, pending.locations = nil, nil, map[locationKey]uint32{}
}

// enter readies the batch for a sample in these spaces.
func (pending *pendingBatch) enter(a *Assembler, arch batch.Arch, user, kernel *track.Space) {
	pending.user, pending.kernel, pending.arch, pending.signature = user, kernel, arch, signatureMask(arch, user.Top())
	pending.keepAll, pending.describe, pending.recent = a.KeepStackBytes, a.Describe, &nowhere
	key := spaceKey{user.Version, kernel.Version}
	if pending.space != nil && pending.space.key == key {
		return
	}
	if pending.space = pending.spaces[key]; pending.space == nil {
		pending.marks++
		pending.space = &pendingSpace{key: key, index: uint32(len(pending.spaceList)), mark: pending.marks}
		pending.spaces[key], pending.spaceList = pending.space, append(pending.spaceList, pending.space)
		pending.bytes += entryOverhead
	}
}

// touchUser reports whether address lies in the process's code, and if so lists what a worker needs of it.
func (pending *pendingBatch) touchUser(address uint64, mayReturn bool) bool {
	m := pending.recent
	if address-m.Start >= m.Limit-m.Start {
		if m = pending.user.Code.Find(address); m == nil {
			return false
		}
		if pending.recent = m; m.Mark != pending.space.mark {
			pending.list(&pending.space.user, m)
		}
	}
	if m.Binary.Names.Table != nil {
		pending.name(m, address, mayReturn)
	}
	return true
}

func (pending *pendingBatch) touchKernel(address uint64, mayReturn bool) {
	m := pending.kernel.Code.Find(address)
	if m == nil {
		return
	}
	// All spaces share the kernel's mappings, so a mark may have been overwritten.
	if m.Mark != pending.space.mark && pending.space.kernel.Find(address) == nil {
		pending.list(&pending.space.kernel, m)
	}
	if m.Mark = pending.space.mark; m.Binary.Names.Table != nil {
		pending.name(m, address, mayReturn)
	}
}

// list adds a mapping to a space of the batch, and its binary to the batch.
func (pending *pendingBatch) list(mappings *track.Mappings, m *track.Mapping) {
	m.Mark, *mappings = pending.space.mark, mappings.Overlay(*m)
	pending.bytes += mappingBytes
	source := m.Binary
	if pending.binaries[source] != nil {
		return
	}
	if !source.Described && pending.describe != nil {
		pending.describe(source, pending.arch)
		source.Described = source.Origin != batch.Origin_ORIGIN_ANONYMOUS
	}
	binary := &batch.Binary{Path: source.Path, BuildId: source.BuildID, Origin: source.Origin, Anchor: source.Anchor}
	pending.binaries[source] = &pendingBinary{Binary: binary, index: uint32(len(pending.batch.Binaries))}
	pending.batch.Binaries = append(pending.batch.Binaries, binary)
	pending.bytes += len(binary.Path) + len(binary.BuildId) + len(binary.Anchor) + 3*entryOverhead
}

// name lists the symbol at an address and, for a return address, the one that holds its call.
func (pending *pendingBatch) name(m *track.Mapping, address uint64, mayReturn bool) {
	binary, offset := pending.binaries[m.Binary], address-m.Start+m.Offset
	pending.nameOffset(binary, m.Binary, offset)
	if mayReturn {
		// Two bytes back is inside the call, with or without the Thumb bit.
		pending.nameOffset(binary, m.Binary, offset-2)
	}
}

func (pending *pendingBatch) nameOffset(binary *pendingBinary, source *track.Binary, offset uint64) {
	if _, done := binary.named[offset]; done {
		return
	}
	if binary.named == nil {
		binary.named, binary.listed = map[uint64]struct{}{}, map[int]struct{}{}
	}
	binary.named[offset] = struct{}{}
	i, ok := source.Names.Table.Find(offset + source.Names.Base)
	if _, done := binary.listed[i]; !ok || done || pending.bytes > crowdedBytes {
		return
	}
	binary.listed[i] = struct{}{}
	start, limit, name := source.Names.Table.Symbol(i)
	symbol := &batch.Symbol{Start: start - source.Names.Base, Limit: limit - source.Names.Base, Name: safetext.Text(name)}
	if symbol.Start < symbol.Limit {
		binary.Symbols = append(binary.Symbols, symbol)
		pending.bytes += symbolBytes + len(symbol.Name)
	}
}

// location returns the index of the location at an address that has been touched.
func (pending *pendingBatch) location(space *track.Space, address uint64) uint32 {
	key := locationKey{offset: address}
	if m := space.Code.Find(address); m != nil {
		key = locationKey{pending.binaries[m.Binary], address - m.Start + m.Offset}
	}
	index, ok := pending.locations[key]
	if !ok {
		location := &batch.Location{Address: key.offset}
		if key.binary != nil {
			location.Binary = new(key.binary.index)
		}
		index = uint32(len(pending.batch.Locations))
		pending.locations[key], pending.batch.Locations = index, append(pending.batch.Locations, location)
		pending.bytes += locationBytes
	}
	pending.bytes += indexBytes
	return index
}

func (pending *pendingBatch) finishCode() {
	for _, binary := range pending.batch.Binaries {
		slices.SortFunc(binary.Symbols, func(a, b *batch.Symbol) int { return cmp.Compare(a.Start, b.Start) })
	}
	for _, space := range pending.spaceList {
		// A few pages of user code, such as ARM's vectors, lie within the kernel's range.
		all := space.kernel
		for _, m := range space.user {
			all = all.Overlay(m)
		}
		mappings := make([]*batch.Mapping, len(all))
		for i, m := range all {
			mappings[i] = &batch.Mapping{Start: m.Start, Limit: m.Limit, Offset: m.Offset, Binary: pending.binaries[m.Binary].index}
		}
		pending.batch.Spaces = append(pending.batch.Spaces, &batch.Space{Mappings: mappings})
	}
}
