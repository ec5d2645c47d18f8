package code

import (
	"iter"

	"github.com/fleetprof/fleetprof/internal/machine"
)

// Prologues are looked for once in each block of this size.
const prologueBlock = 512

// prologue is code that looks like the start of a function.
type prologue struct {
	// It was recognized at an address, and may begin a little earlier.
	address, entry uint64
	makesFrame     bool
}

// entries yields the likely entries of the function that holds a point, and whether each makes a frame.
func (r *Reader) entries(at Point) iter.Seq2[Point, bool] {
	return func(yield func(Point, bool) bool) {
		last := at.Address
		if !at.Exact {
			last -= r.instructionSetOf(at.Thumb).alignment
		}
		lowest := last - min(last, maxFunctionBytes)
		if start, ok := r.Function(last); ok {
			if lowest = max(lowest, start.Address); !yield(start, true) {
				return
			}
		}
		for top := last; top-lowest <= last-lowest && r.ReadOnly(top) != nil; top = top&^(prologueBlock-1) - 1 {
			for _, p := range r.prologues.get(Point{Address: top &^ (prologueBlock - 1), Thumb: at.Thumb}, r.findPrologues) {
				if p.address-lowest <= last-lowest && !yield(Point{Address: p.entry, Thumb: at.Thumb}, p.makesFrame) {
					return
				}
			}
		}
	}
}

// LikelyEntryARM returns the nearest prologue at or before an address in 32-bit ARM code.
// known is an earlier function's start, or 0. The first prologue after it is that function's own, and does not count.
func (r *Reader) LikelyEntryARM(address, known uint64) (nearest uint64, found bool) {
	address &^= 1
	for entry := range r.entries(Point{Address: address, Thumb: r.IsThumb(address), Exact: true}) {
		switch {
		case entry.Address < known:
			return 0, false
		case known == 0:
			return entry.Address, true
		case nearest == 0:
			nearest = entry.Address
		case entry.Address != nearest:
			return nearest, true
		}
	}
	// The search has a bounded reach, and may have ended short of known.
	return nearest, nearest != 0 && address-known > maxFunctionBytes
}

// findPrologues lists those of a block, the last first.
func (r *Reader) findPrologues(block Point) (found []prologue) {
	set := r.instructionSetOf(block.Thumb)
	for address := block.Address + prologueBlock - set.alignment; address-block.Address < prologueBlock; address -= set.alignment {
		if entry, ok := set.entryAt(r, address); ok && r.ReadOnly(address) != nil {
			found = append(found, prologue{address, entry, r.ABI != &machine.AMD64 || r.isPrologueX86(entry)})
		}
	}
	return found
}
