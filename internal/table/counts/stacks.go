package counts

import (
	"math/bits"
	"slices"
)

// StackOrder sorts stacks by their names from the root on. Neighbours then
// share their callers, and often every column but the lines and addresses.
type StackOrder struct {
	// Stack returns the frames of a stack, leaf first.
	Stack func(place int32) []int32
	// Names holds a number for each frame. The smaller they are, the quicker the sort.
	Names []int32
	// Compare decides between stacks of the same names, by the outermost frames in which they differ.
	Compare func(a, b int32) int
}

// Ranks returns the position of each of so many stacks.
//
// Comparing whole stacks would read their common callers again each time. This sorts
// by a few names, packed into one number, and goes deeper only among stacks that agree in them.
func (o StackOrder) Ranks(stacks int) []int32 {
	s := stackSorter{StackOrder: o, placeBits: bits.Len(uint(stacks)), nameBits: 1}
	if len(o.Names) > 0 {
		s.nameBits = bits.Len32(uint32(slices.Max(o.Names)) + 1)
	}
	keys := make([]uint64, stacks)
	for place := range keys {
		keys[place] = uint64(place)
	}
	s.sort(keys, 0)
	ranks := make([]int32, stacks)
	for rank, key := range keys {
		ranks[s.place(key)] = int32(rank)
	}
	return ranks
}

// stackSorter sorts keys that have a stack's place in their low bits. Above it lie some of its names, each plus 1, or 0 past the leaf.
type stackSorter struct {
	StackOrder
	placeBits, nameBits int
}

func (s *stackSorter) place(key uint64) int32 { return int32(key & (1<<s.placeBits - 1)) }

// sort takes stacks that agree in their outermost names, down to a depth.
func (s *stackSorter) sort(keys []uint64, depth int) {
	step := (64 - s.placeBits) / s.nameBits
	for i, key := range keys {
		stack, names := s.Stack(s.place(key)), uint64(0)
		for at := len(stack) - 1 - depth; at > len(stack)-1-depth-step; at-- {
			if names <<= s.nameBits; at >= 0 {
				names |= uint64(s.Names[stack[at]]) + 1
			}
		}
		keys[i] = names<<s.placeBits | uint64(s.place(key))
	}
	slices.Sort(keys)
	for len(keys) > 0 {
		names, agreeing := keys[0]>>s.placeBits, 1
		for agreeing < len(keys) && keys[agreeing]>>s.placeBits == names {
			agreeing++
		}
		switch isPastLeaf := names&(1<<s.nameBits-1) == 0; {
		case agreeing == 1:
		case isPastLeaf:
			slices.SortFunc(keys[:agreeing], s.compareFrames)
		default:
			s.sort(keys[:agreeing], depth+step)
		}
		keys = keys[agreeing:]
	}
}

func (s *stackSorter) compareFrames(a, b uint64) int {
	others := s.Stack(s.place(b))
	for i, frame := range slices.Backward(s.Stack(s.place(a))) {
		if frame != others[i] {
			return s.Compare(frame, others[i])
		}
	}
	return 0
}
