package code

import "sync"

// maxCachedResults bounds a cache of small results.
const maxCachedResults = 1 << 16

// cache holds the results of a pure function. The zero value is ready for concurrent use.
type cache[K comparable, V any] struct {
	mutex   sync.Mutex
	results map[K]V
}

// get holds no lock while find runs, so find may use the cache too.
func (c *cache[K, V]) get(key K, find func(K) V) V {
	result, known := c.lookUp(key)
	if !known {
		result = find(key)
		c.put(key, result, maxCachedResults)
	}
	return result
}

func (c *cache[K, V]) lookUp(key K) (result V, known bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	result, known = c.results[key]
	return result, known
}

// put first empties a cache that is at its limit.
func (c *cache[K, V]) put(key K, result V, limit int) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.results == nil || len(c.results) >= limit {
		c.results = map[K]V{}
	}
	c.results[key] = result
}
