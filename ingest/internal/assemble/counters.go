package assemble

import "math"

// everyThread stands for the thread of a counter that all threads share.
const everyThread = math.MaxUint32 + 1

// counters holds the last running total that samples read, by thread and event id.
// Since Linux 6.12 an inherited event can be read so: each thread has its own total, under its ancestor's id.
type counters map[uint64]map[uint64]uint64

// advance returns how far a counter has moved since it was last read.
func (c counters) advance(thread, id, total uint64) uint64 {
	if c[thread] == nil {
		c[thread] = map[uint64]uint64{}
	}
	last := c[thread][id]
	if c[thread][id] = total; total < last { // It was reset, or is a later thread's whose birth was lost.
		return total
	}
	return total - last
}

// forget is for a thread that begins or ends. The next with its ID counts from zero.
func (c counters) forget(tid uint32) { delete(c, uint64(tid)) }
