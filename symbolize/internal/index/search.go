package index

import "math/bits"

// addressTable searches sorted u64 addresses. Code is spread evenly enough that
// the high bits of an address narrow the search to a cache line or two.
type addressTable struct {
	sorted []byte
	first  uint64
	shift  int
	// before counts, for each stretch of 1<<shift addresses, the entries that precede it.
	before []uint32
}

func newAddressTable(sorted []byte) addressTable {
	const entriesPerStretch = 4
	t, count := addressTable{sorted: sorted}, len(sorted)/8
	if count == 0 {
		return t
	}
	t.first = t.at(0)
	extent := t.at(count-1) - t.first
	t.shift = bits.Len64(extent / uint64(count/entriesPerStretch+1))
	t.before = make([]uint32, extent>>t.shift+2)
	for i := range count {
		t.before[(t.at(i)-t.first)>>t.shift+1]++
	}
	for i := 1; i < len(t.before); i++ {
		t.before[i] += t.before[i-1]
	}
	return t
}

func (t *addressTable) at(i int) uint64 { return le.Uint64(t.sorted[8*i:]) }

// last returns the position of the last entry that is at most address, or -1.
func (t *addressTable) last(address uint64) int {
	if t.before == nil || address < t.first {
		return -1
	}
	stretch := min((address-t.first)>>t.shift, uint64(len(t.before)-2))
	low := max(0, int(t.before[stretch])-1)
	for count := int(t.before[stretch+1]) - low; count > 1; {
		half := count / 2
		_, below := bits.Sub64(address, t.at(low+half), 0)
		low += half & int(below-1) // No branch, since none could be predicted.
		count -= half
	}
	return low
}
