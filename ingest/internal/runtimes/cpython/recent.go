package cpython

import (
	"cmp"
	"slices"
)

const (
	// maxRecent is how many chains are kept for one place.
	maxRecent = 24
	// maxRecentFrames bounds the frames of all places together. Past it, they start afresh.
	maxRecentFrames = 8192
)

// recentChains holds the last chain that was read for each of some leaves, of all threads together.
// A sample gets only frames that its own stack copy holds, so no thread is given another's.
type recentChains struct {
	// places are sorted, innermost first.
	places []recentPlace
	frames int
}

// loopPlace is where an evaluation loop has its record, and what that points back to.
// Versions with a loop for each frame keep all their chains at the zero place.
type loopPlace struct{ anchor, link uint64 }

// recentPlace has the chains that ended in a loop, newest last.
type recentPlace struct {
	loopPlace
	chains [][]frame
}

func (f *frame) place() loopPlace { return loopPlace{f.anchor, f.link} }

func (c *recentChains) search(place loopPlace) (int, bool) {
	return slices.BinarySearchFunc(c.places, place, func(p recentPlace, place loopPlace) int {
		return cmp.Or(cmp.Compare(p.anchor, place.anchor), cmp.Compare(p.link, place.link))
	})
}

func (c *recentChains) at(place loopPlace) [][]frame {
	if i, found := c.search(place); found {
		return c.places[i].chains
	}
	return nil
}

// between returns the places whose anchors lie from start up to limit.
func (c *recentChains) between(start, limit uint64) []recentPlace {
	first, _ := c.search(loopPlace{anchor: start})
	end, _ := c.search(loopPlace{anchor: max(start, limit)})
	return c.places[first:end]
}

func (c *recentChains) add(place loopPlace, chain []frame) {
	if len(chain) > maxRemembered {
		return
	}
	if c.frames > maxRecentFrames {
		*c = recentChains{}
	}
	i, found := c.search(place)
	if !found {
		c.places = slices.Insert(c.places, i, recentPlace{loopPlace: place})
	}
	p, leaf := &c.places[i], chain[len(chain)-1]
	replaced := slices.IndexFunc(p.chains, func(old []frame) bool { return len(old) == len(chain) && sameFrame(old[len(old)-1], leaf) })
	if replaced < 0 && len(p.chains) == maxRecent {
		replaced = 0
	}
	var room []frame
	if replaced >= 0 {
		room = p.chains[replaced][:0]
		p.chains = slices.Delete(p.chains, replaced, replaced+1)
	}
	kept := append(room, chain...)
	p.chains, c.frames = append(p.chains, kept), c.frames+cap(kept)-cap(room)
}

func sameFrame(a, b frame) bool { return a.address == b.address && a.code == b.code }

// sharedFrames returns how many frames two chains have in common, from the root.
func sharedFrames(a, b []frame) (count int) {
	for count < min(len(a), len(b)) && sameFrame(a[count], b[count]) {
		count++
	}
	return count
}
