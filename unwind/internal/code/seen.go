package code

// seenSet is a set of numbers that is emptied in constant time.
// With a map in its place, a search takes twice as long.
type seenSet struct {
	slots      []seenSlot
	count      int
	generation uint64
}

type seenSlot struct{ key, generation uint64 }

func (s *seenSet) clear() { s.count, s.generation = 0, s.generation+1 }

// add reports whether key is new. The set must have been cleared once.
func (s *seenSet) add(key uint64) bool {
	if 2*s.count >= len(s.slots) {
		s.grow()
	}
	// A key's bits from 16 on are an address. Neighbouring instructions get neighbouring slots, which spares the cache.
	const near = 15 << 17
	for i := key&^near*0x9e3779b97f4a7c15>>40 + key&near>>17; ; i++ {
		switch slot := &s.slots[i&uint64(len(s.slots)-1)]; {
		case slot.generation != s.generation:
			*slot, s.count = seenSlot{key, s.generation}, s.count+1
			return true
		case slot.key == key:
			return false
		}
	}
}

func (s *seenSet) grow() {
	old := s.slots
	s.slots, s.count = make([]seenSlot, max(1024, 2*len(old))), 0
	for _, slot := range old {
		if slot.generation == s.generation {
			s.add(slot.key)
		}
	}
}
