package cpython

import "slices"

// maxRecent is how many chains are kept, of all threads together.
const maxRecent = 24

// recentChains holds the last chain that was read for each of some leaves, newest last.
// A sample gets only frames that its own stack copy holds, so no thread is given another's.
type recentChains [][]frame

func (c *recentChains) add(chain []frame) {
	if len(chain) > maxRemembered {
		return
	}
	leaf := chain[len(chain)-1]
	replaced := slices.IndexFunc(*c, func(old []frame) bool { return len(old) == len(chain) && sameFrame(old[len(old)-1], leaf) })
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

func (c *recentChains) frames() (count int) {
	for _, chain := range *c {
		count += cap(chain)
	}
	return count
}

func sameFrame(a, b frame) bool { return a.address == b.address && a.code == b.code }

// sharedFrames returns how many frames two chains have in common, from the root.
func sharedFrames(a, b []frame) (count int) {
	for count < min(len(a), len(b)) && sameFrame(a[count], b[count]) {
		count++
	}
	return count
}
