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
	spaces    map[spaceKey]*draftSpace
	spaceList []*draftSpace
	binaries  map[*track.Binary]*draftBinary
	locations map[locationKey]uint32
	// marks numbers the spaces of all batches. A mapping bears the mark of the last to list it.
	marks uint64

	// The rest is about the sample that is being added.
	space        *draftSpace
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
	binary *draftBinary
	offset uint64
}

type draftSpace struct {
	key          spaceKey
	index        uint32
	mark         uint64
	user, kernel track.Mappings
}

type draftBinary struct {
	*batch.Binary
	index uint32
	// named holds the offsets that were looked up, and listed the symbols that were found.
	named  map[uint64]struct{}
	listed map[int]struct{}
}

// nowhere holds no address.
var nowhere track.Mapping

func (d *draft) resetCode() {
	d.spaces, d.binaries = map[spaceKey]*draftSpace{}, map[*track.Binary]*draftBinary{}
	d.spaceList, d.space, d.locations = nil, nil, map[locationKey]uint32{}
}

// enter readies the draft for a sample in these spaces.
func (d *draft) enter(a *Assembler, arch batch.Arch, user, kernel *track.Space) {
	d.user, d.kernel, d.arch, d.signature = user, kernel, arch, signatureMask(arch, user.Top())
	d.keepAll, d.describe, d.recent = a.KeepStackBytes, a.Describe, &nowhere
	key := spaceKey{user.Version, kernel.Version}
	if d.space != nil && d.space.key == key {
		return
	}
	if d.space = d.spaces[key]; d.space == nil {
		d.marks++
		d.space = &draftSpace{key: key, index: uint32(len(d.spaceList)), mark: d.marks}
		d.spaces[key], d.spaceList = d.space, append(d.spaceList, d.space)
		d.bytes += entryOverhead
	}
}

// touchUser reports whether address lies in the process's code, and if so lists what a worker needs of it.
func (d *draft) touchUser(address uint64, mayReturn bool) bool {
	m := d.recent
	if address-m.Start >= m.Limit-m.Start {
		if m = d.user.Code.Find(address); m == nil {
			return false
		}
		if d.recent = m; m.Mark != d.space.mark {
			d.list(&d.space.user, m)
		}
	}
	if m.Binary.Names.Table != nil {
		d.name(m, address, mayReturn)
	}
	return true
}

func (d *draft) touchKernel(address uint64, mayReturn bool) {
	m := d.kernel.Code.Find(address)
	if m == nil {
		return
	}
	// All spaces share the kernel's mappings, so a mark may have been overwritten.
	if m.Mark != d.space.mark && d.space.kernel.Find(address) == nil {
		d.list(&d.space.kernel, m)
	}
	if m.Mark = d.space.mark; m.Binary.Names.Table != nil {
		d.name(m, address, mayReturn)
	}
}

// list adds a mapping to a space of the batch, and its binary to the batch.
func (d *draft) list(mappings *track.Mappings, m *track.Mapping) {
	m.Mark, *mappings = d.space.mark, mappings.Overlay(*m)
	d.bytes += mappingBytes
	source := m.Binary
	if d.binaries[source] != nil {
		return
	}
	if !source.Described && d.describe != nil {
		d.describe(source, d.arch)
		source.Described = source.Origin != batch.Origin_ORIGIN_ANONYMOUS
	}
	binary := &batch.Binary{Path: source.Path, BuildId: source.BuildID, Origin: source.Origin}
	d.binaries[source] = &draftBinary{Binary: binary, index: uint32(len(d.batch.Binaries))}
	d.batch.Binaries = append(d.batch.Binaries, binary)
	d.bytes += len(binary.Path) + len(binary.BuildId) + 3*entryOverhead
}

// name lists the symbol at an address and, for a return address, the one that holds its call.
func (d *draft) name(m *track.Mapping, address uint64, mayReturn bool) {
	binary, offset := d.binaries[m.Binary], address-m.Start+m.Offset
	d.nameOffset(binary, m.Binary, offset)
	if mayReturn {
		// Two bytes back is inside the call, with or without the Thumb bit.
		d.nameOffset(binary, m.Binary, offset-2)
	}
}

func (d *draft) nameOffset(binary *draftBinary, source *track.Binary, offset uint64) {
	if _, done := binary.named[offset]; done {
		return
	}
	if binary.named == nil {
		binary.named, binary.listed = map[uint64]struct{}{}, map[int]struct{}{}
	}
	binary.named[offset] = struct{}{}
	i, ok := source.Names.Table.Find(offset + source.Names.Base)
	if _, done := binary.listed[i]; !ok || done || d.bytes > crowdedBytes {
		return
	}
	binary.listed[i] = struct{}{}
	start, limit, name := source.Names.Table.Symbol(i)
	symbol := &batch.Symbol{Start: start - source.Names.Base, Limit: limit - source.Names.Base, Name: safetext.Text(name)}
	if symbol.Start < symbol.Limit {
		binary.Symbols = append(binary.Symbols, symbol)
		d.bytes += symbolBytes + len(symbol.Name)
	}
}

// location returns the index of the location at an address that has been touched.
func (d *draft) location(space *track.Space, address uint64) uint32 {
	key := locationKey{offset: address}
	if m := space.Code.Find(address); m != nil {
		key = locationKey{d.binaries[m.Binary], address - m.Start + m.Offset}
	}
	index, ok := d.locations[key]
	if !ok {
		location := &batch.Location{Address: key.offset}
		if key.binary != nil {
			location.Binary = new(key.binary.index)
		}
		index = uint32(len(d.batch.Locations))
		d.locations[key], d.batch.Locations = index, append(d.batch.Locations, location)
		d.bytes += locationBytes
	}
	d.bytes += indexBytes
	return index
}

func (d *draft) finishCode() {
	for _, binary := range d.batch.Binaries {
		slices.SortFunc(binary.Symbols, func(a, b *batch.Symbol) int { return cmp.Compare(a.Start, b.Start) })
	}
	for _, space := range d.spaceList {
		// A few pages of user code, such as ARM's vectors, lie within the kernel's range.
		all := space.kernel
		for _, m := range space.user {
			all = all.Overlay(m)
		}
		mappings := make([]*batch.Mapping, len(all))
		for i, m := range all {
			mappings[i] = &batch.Mapping{Start: m.Start, Limit: m.Limit, Offset: m.Offset, Binary: d.binaries[m.Binary].index}
		}
		d.batch.Spaces = append(d.batch.Spaces, &batch.Space{Mappings: mappings})
	}
}
