package archive

import (
	"math"
	"sync"

	"github.com/maypok86/otter/v2"
)

// maxParsedBytes bounds the parsed footers of a process, and likewise its parsed indexes and its lists of commit files.
const maxParsedBytes = 16 << 20

// bytesPerEntry is about what even an empty index or list takes in its cache.
const bytesPerEntry = 1024

// parsed is what was made of one version of an object. Whoever gets it must not change it.
type parsed[T any] struct {
	// tag is the object's [store.Info.Tag] or the folder's [store.Folder.ListingTag], which each use compares with the store's.
	tag   string
	value T
	bytes int64
}

// The caches are by location. They belong to the process, so that its queries and jobs share them and one bound.
var (
	parsedFooters = sync.OnceValue(newParsedCache[footer])
	parsedIndexes = sync.OnceValue(newParsedCache[*Index])
	listedFolders = sync.OnceValue(newParsedCache[[]string])
)

func newParsedCache[T any]() *otter.Cache[string, parsed[T]] {
	return otter.Must(&otter.Options[string, parsed[T]]{
		MaximumWeight: maxParsedBytes,
		Weigher:       func(_ string, p parsed[T]) uint32 { return uint32(min(p.bytes, math.MaxUint32)) },
		Executor:      func(evict func()) { evict() },
	})
}
