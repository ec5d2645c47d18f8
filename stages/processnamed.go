package stages

import (
	"encoding/binary"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/limit/expansion"
	"github.com/fleetprof/fleetprof/internal/table/dense"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// Past either bound the cache starts afresh. A location of a Go program takes some 400 bytes.
	maxNamedCacheBytes = 32 << 20
	maxNamedLocations  = namedSlots * 3 / 4
	namedSlots         = 1 << 17
	// What a cached location and each of its frames take beside their texts.
	cachedLocationBytes, cachedFrameBytes = 160, 72
)

// namedCache holds the locations that producers have named themselves, since each upload of a service
// brings much the same ones. Its keys are hashes of all that a location is made from.
type namedCache struct {
	mutex sync.RWMutex
	// slots is a table with linear probing, in which a look-up mostly reads one line of memory. It is nil until it is needed.
	slots            []namedSlot
	locations, bytes int64
}

type namedSlot struct {
	key xxh3.Uint128
	namedLocation
}

type namedLocation struct {
	location *aggregate.Location
	// nameBytes is kept here, so that a hit reads none of the location's frames.
	nameBytes int64
}

// givenLocation is what a workspace knows of one of its batch's locations.
type givenLocation struct {
	namedLocation
	// key is set for a location that has lines.
	key  xxh3.Uint128
	size expansion.Stack
	// used says that a stack of the batch has it, and made that the cache did not.
	used, made bool
}

// keyLocations fills in the keys of the batch's locations.
func (ws *workspace) keyLocations() {
	// A path is hashed once, however many locations lie in it.
	binaries := make([][16]byte, len(ws.batch.Binaries))
	for i, b := range ws.batch.Binaries {
		ws.key = binary.AppendVarint(appendText(appendText(ws.key[:0], b.GetPath()), b.GetBuildId()), int64(b.GetOrigin()))
		binaries[i] = xxh3.Hash128(ws.key).Bytes()
	}
	for i, location := range ws.batch.Locations {
		if len(location.Lines) > 0 {
			ws.key = appendLocationKey(ws.key[:0], location, binaries)
			ws.given[i].key = xxh3.Hash128(ws.key)
		}
	}
}

func appendLocationKey(key []byte, location *batch.Location, binaries [][16]byte) []byte {
	var inBinary [16]byte
	if location.Binary != nil {
		inBinary = binaries[*location.Binary]
	}
	key = binary.LittleEndian.AppendUint64(append(key, inBinary[:]...), location.Address)
	if key = append(key, 0); location.ElfAddress {
		key[len(key)-1] = 1
	}
	for _, line := range location.Lines {
		key = binary.LittleEndian.AppendUint64(key, uint64(line.GetLine())<<32|uint64(line.GetStartLine()))
		key = appendText(appendText(appendText(key, line.GetFunction()), line.GetSystemName()), line.GetFile())
	}
	return key
}

func appendText(key []byte, text string) []byte {
	return append(binary.LittleEndian.AppendUint32(key, uint32(len(text))), text...)
}

// slot returns the slot that has a key, or else the free one for it.
func (c *namedCache) slot(key xxh3.Uint128) *namedSlot {
	for i := dense.Mix(key.Lo, key.Hi); ; i++ {
		if slot := &c.slots[i%namedSlots]; slot.location == nil || slot.key == key {
			return slot
		}
	}
}

// recall fills in the locations that are known.
func (c *namedCache) recall(given []givenLocation) {
	c.mutex.RLock()
	defer c.mutex.RUnlock()
	if c.slots == nil {
		return
	}
	for i := range given {
		if g := &given[i]; g.key != (xxh3.Uint128{}) {
			g.namedLocation = c.slot(g.key).namedLocation
		}
	}
	// In a loop of its own the processor can wait for many locations' memory at once.
	for i := range given {
		if g := &given[i]; g.location != nil {
			g.size = sizeOf(g.location)
		}
	}
}

// remember keeps the locations that were made for a batch.
func (c *namedCache) remember(given []givenLocation) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for i := range given {
		g := &given[i]
		if !g.made || g.key == (xxh3.Uint128{}) {
			continue
		}
		bytes := cachedLocationBytes + cachedFrameBytes*int64(cap(g.location.Frames)) + g.nameBytes
		if c.slots == nil || c.locations == maxNamedLocations || c.bytes+bytes > maxNamedCacheBytes {
			c.empty()
		}
		*c.slot(g.key), c.locations, c.bytes = namedSlot{g.key, g.namedLocation}, c.locations+1, c.bytes+bytes
	}
}

func (c *namedCache) empty() { c.slots, c.locations, c.bytes = make([]namedSlot, namedSlots), 0, 0 }
