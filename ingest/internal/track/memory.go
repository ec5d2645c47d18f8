package track

// What each kind of entry takes, with its share of the maps. A mapping is in two lists.
const (
	mappingBytes = 2 * 40
	taskBytes    = 160
	binaryBytes  = 400
)

// mappingCount bounds the mappings of all processes: those at the last count, and all that were made since.
type mappingCount struct{ counted, added int }

// Bytes estimates the memory that the tracker holds. Over many calls it takes constant time.
func (t *Tracker) Bytes() int64 {
	const leastAdded = 1 << 14
	if c := &t.mappings; c.added > max(c.counted/2, len(t.processes), leastAdded) {
		*c = mappingCount{}
		seen := map[*Space]bool{}
		for _, p := range t.processes {
			if !seen[p.Space] {
				seen[p.Space] = true
				c.counted += max(len(p.Space.Code), len(p.Space.text))
			}
		}
	}
	return mappingBytes*int64(t.mappings.counted+t.mappings.added+len(t.Kernel.Code)) +
		taskBytes*int64(len(t.processes)+len(t.threads)+len(t.exited)) + binaryBytes*int64(len(t.binaries))
}
