package query

import (
	"context"
	"crypto/sha256"
	"errors"
	"math"

	"github.com/maypok86/otter/v2"
)

// Cache keeps what queries of one store have worked out. Nothing in it goes out of date, since each
// key says what its value was made from. A nil Cache keeps nothing.
type Cache struct {
	entries  *otter.Cache[cacheKey, sized]
	maxBytes int64
}

type cacheKey [sha256.Size]byte

func keyOf(text string) cacheKey { return sha256.Sum256([]byte(text)) }

// sized is a value that can estimate its memory.
type sized interface{ bytes() int64 }

// NewCache returns the cache for an engine whose queries may each hold queryBytes. It takes a quarter of that.
func NewCache(queryBytes int64) *Cache {
	const bytesPerEntry = 256
	maxBytes := max((&Engine{MaxBytes: queryBytes}).maxBytes()/4, 1)
	return &Cache{maxBytes: maxBytes, entries: otter.Must(&otter.Options[cacheKey, sized]{
		MaximumWeight: uint64(maxBytes),
		Weigher:       func(_ cacheKey, value sized) uint32 { return uint32(min(bytesPerEntry+value.bytes(), math.MaxUint32)) },
	})}
}

// cached returns the value for a key, computing it once however many callers want it. An empty key is never kept.
// The value is shared, and compute must not use the cache.
func cached[T sized](ctx context.Context, c *Cache, key string, compute func() (T, error)) (result T, _ error) {
	if c == nil || key == "" {
		return compute()
	}
	for {
		computed := false
		value, err := c.entries.Get(ctx, keyOf(key), otter.LoaderFunc[cacheKey, sized](func(context.Context, cacheKey) (sized, error) {
			computed = true
			return compute()
		}))
		// The caller that this one waited for may have lost its client.
		if abandoned := errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded); abandoned && !computed && ctx.Err() == nil {
			continue
		}
		if err != nil {
			return result, err
		}
		return value.(T), nil
	}
}
