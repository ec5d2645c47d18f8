package code

// visitedSet is a set of numbers that is emptied in constant time.
// With a map in its place, a search takes twice as long.
type visitedSet struct {
	slots      []visitedSlot
	count      int
	generation uint64
}

type visitedSlot struct{ key, generation uint64 }

func (s *visitedSet) clear() { s.count, s.generation = 0, s.generation+1 }

// add reports whether key is new. The set must have been cleared once.
func (s *visitedSet) add(key uint64) bool {
	if 2*s.count >= len(s.slots) {
		s.grow()
	}
	// A key's bits from 16 on are an address. Neighbouring instructions get neighbouring slots, which spares the cache.
	const near = 15 << 17
	const golden = 0x9e3779b97f4a7c15 // Fibonacci hashing spreads the other bits.
	hash := (key &^ near) * golden >> 40
	for i := hash + (key&near)>>17; ; i++ {
		switch slot := &s.slots[i&uint64(len(s.slots)-1)]; {
		case slot.generation != s.generation:
			*slot, s.count = visitedSlot{key, s.generation}, s.count+1
			return true
		case slot.key == key:
			return false
		}
	}
}

func (s *visitedSet) grow() {
	old := s.slots
	s.slots, s.count = make([]visitedSlot, max(1024, 2*len(old))), 0
	for _, slot := range old {
		if slot.generation == s.generation {
			s.add(slot.key)
		}
	}
}
