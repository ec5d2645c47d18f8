package cpython

import "slices"

// maxRecent is how many chains are kept, of all threads together.
const maxRecent = 24

// recentChains holds the last chain that was read for each of some leaves, newest last.
type recentChains [][]frame

func (c *recentChains) add(chain []frame) {
	if len(chain) > maxRemembered {
		return
	}
	leaf := chain[len(chain)-1]
	replaced := slices.IndexFunc(*c, func(old []frame) bool {
		other := old[len(old)-1]
		return other.anchor == leaf.anchor && sameFrame(other, leaf)
	})
	if replaced < 0 && len(*c) == maxRecent {
		replaced = 0
	}
	var room []frame
	if replaced >= 0 {
		room = (*c)[replaced][:0]
		*c = slices.Delete(*c, replaced, replaced+1)
	}
	*c = append(*c, append(room, chain...))
}

// find returns the newest chain that goes on from some frames, in the loop at an anchor, to a leaf that was running.
// Anchors lie in a thread's own stack, so no thread gets another's chain.
func (c *recentChains) find(root []frame, anchor uint64, wasRunning func(frame) bool) []frame {
	for _, chain := range slices.Backward(*c) {
		leaf := chain[len(chain)-1]
		if len(root) > 0 && len(chain) > len(root) && leaf.anchor == anchor && chain[len(root)].anchor == anchor &&
			slices.EqualFunc(chain[:len(root)], root, sameFrame) && wasRunning(leaf) {
			return chain
		}
	}
	return nil
}

func (c *recentChains) frames() (count int) {
	for _, chain := range *c {
		count += cap(chain)
	}
	return count
}

func sameFrame(a, b frame) bool { return a.address == b.address && a.code == b.code }
