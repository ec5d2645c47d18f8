package hotspot

import "github.com/fleetprof/fleetprof/ingest/internal/runtimes"

// maxCacheBytes bounds what is kept for one process. Past it, the cache starts afresh.
const maxCacheBytes = 4 << 20

// About what each thing takes in the cache, without its texts.
const (
	blobBytes   = 320
	classBytes  = 320
	methodBytes = 400
	siteBytes   = 200
	lineBytes   = 40
	spanBytes   = 32
)

// cache holds what has been read, by its address in the process.
type cache struct {
	blobs       map[uint64]*blob
	classes     map[uint64]*class
	methods     map[uint64]*method
	compiled    map[codePlace]compiledSite
	interpreted map[bytecodePlace]*runtimes.Site
	bytes       int
}

// codePlace is an address in a blob. At the leaf, the state of the frame may differ from one sample to the next.
type codePlace struct {
	address uint64
	leaf    bool
}

type compiledSite struct {
	blob *blob
	site *runtimes.Site
}

type bytecodePlace struct {
	method *method
	bci    int32
	// On arm64, a frame takes the unused room of an interpreted caller, whose stack pointer may then lie below it.
	overlapsCaller bool
}

func newCache() cache {
	return cache{
		blobs: map[uint64]*blob{}, classes: map[uint64]*class{}, methods: map[uint64]*method{},
		compiled: map[codePlace]compiledSite{}, interpreted: map[bytecodePlace]*runtimes.Site{},
	}
}

// Bytes estimates what the reader keeps.
func (r *reader) Bytes() int {
	return r.cache.bytes + cap(r.scratch) + cap(r.audit.buffer) + cap(r.audit.spans)*spanBytes
}
