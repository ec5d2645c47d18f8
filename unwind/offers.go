package unwind

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

// maxRivals bounds the anchored offers that are tried for one frame, so that no sample takes quadratic time.
const maxRivals = 16

// Offer gives the walker a sample's runtime frames, for all walks up to the next call. sites is [batch.Batch.RuntimeSites]
// of a valid batch. The walks then follow the sites' rules, and give frames with [GivenLocation] where the sites have locations.
// A nil sample ends that.
func (w *Walker) Offer(sites []*batch.RuntimeSite, sample *batch.Sample) {
	o := &w.offers
	clear(o.byFramePointer)
	clear(o.within)
	o.byFramePointer, o.within, o.placed = o.byFramePointer[:0], o.within[:0], 0
	o.unanchored.reset()
	if o.any = sample != nil && len(sample.RuntimeSites) > 0; !o.any {
		return
	}
	for i, index := range sample.RuntimeSites {
		switch offered := (offer{site: sites[index], anchor: uint64(sample.RuntimeAnchors[i])}); offered.site.Anchor {
		case batch.Anchor_ANCHOR_NONE:
			o.unanchored.add(offered.site)
		case batch.Anchor_ANCHOR_FRAME_POINTER:
			o.byFramePointer = append(o.byFramePointer, offered)
		case batch.Anchor_ANCHOR_WITHIN:
			o.within = append(o.within, offered)
		}
	}
	o.unanchored.finish()
	slices.SortStableFunc(o.byFramePointer, func(a, b offer) int {
		return cmp.Or(cmp.Compare(a.anchor, b.anchor), narrowerFirst(a.site, b.site))
	})
	for i := len(o.within) - 1; i >= 0; i-- {
		if o.within[i].groupEnd = i + 1; i+1 < len(o.within) && o.within[i+1].anchor == o.within[i].anchor {
			o.within[i].groupEnd = o.within[i+1].groupEnd
		}
	}
}

// Unplaced appends the offers with [batch.Anchor_ANCHOR_WITHIN] that the last walk did not reach. If it was cut, they follow it.
func (w *Walker) Unplaced(dst []Frame) []Frame {
	return appendLocations(dst, w.offers.within[w.offers.placed:])
}

// offers holds the runtime frames of one sample, by their kind of anchor.
type offers struct {
	any        bool
	unanchored siteIndex
	// byFramePointer is ordered by anchor, and then narrowest first.
	byFramePointer []offer
	// within is leaf first. The walk has passed as many as placed says.
	within []offer
	placed int
}

type offer struct {
	site *batch.RuntimeSite
	// anchor counts bytes above the sample's stack pointer.
	anchor uint64
	// groupEnd is the place after the last neighbour with the same anchor.
	groupEnd int
}

func (o *offers) rewind() { o.placed = 0 }

// span returns the first and the last address that a site fits.
func span(site *batch.RuntimeSite) (first, last uint64) {
	if site.Limit == 0 {
		return 0, math.MaxUint64
	}
	return site.Start, site.Limit - 1
}

func covers(site *batch.RuntimeSite, address uint64) bool {
	first, last := span(site)
	return first <= address && address <= last
}

func narrowerFirst(a, b *batch.RuntimeSite) int {
	firstA, lastA := span(a)
	firstB, lastB := span(b)
	return cmp.Compare(lastA-firstA, lastB-firstB)
}

// fitFramePointer returns the offer for the cursor's frame that is anchored at its frame pointer, or nil.
func (o *offers) fitFramePointer(c *cursor, address uint64) *offer {
	if len(o.byFramePointer) == 0 {
		return nil
	}
	fp, ok := c.Register(c.abi.FP)
	if !ok {
		return nil
	}
	anchor := fp - c.state.Values[c.abi.SP]
	rivals := o.byFramePointer[sort.Search(len(o.byFramePointer), func(i int) bool { return o.byFramePointer[i].anchor >= anchor }):]
	for i := 0; i < min(len(rivals), maxRivals) && rivals[i].anchor == anchor; i++ {
		if covers(rivals[i].site, address) {
			return &rivals[i]
		}
	}
	return nil
}

// fit returns the site whose rule holds at the cursor's frame, or nil. It takes no offer.
func (o *offers) fit(c *cursor, address uint64) *batch.RuntimeSite {
	if anchored := o.fitFramePointer(c, address); anchored != nil {
		return anchored.site
	}
	return o.unanchored.narrowest(address)
}

// takeWithin returns the next offers that share a frame, if they cover its address and it holds their anchor.
// Any before them were stale, and are passed over.
func (o *offers) takeWithin(address uint64, holds func(*offer) bool) []offer {
	for at, tried := o.placed, 0; at < len(o.within) && tried < maxRivals; at, tried = o.within[at].groupEnd, tried+1 {
		if first := &o.within[at]; covers(first.site, address) && holds(first) {
			o.placed = first.groupEnd
			return o.within[at:o.placed]
		}
	}
	return nil
}

// needStackAddresses reports whether the next offer can be placed only by its anchor, which a chain cannot do.
func (o *offers) needStackAddresses() bool {
	return o.placed < len(o.within) && o.within[o.placed].site.Limit == 0
}

// placeByAddress appends a frame of a chain, of which only the address is known, or what stands in its place.
func (o *offers) placeByAddress(dst []Frame, frame Frame) []Frame {
	if !o.any {
		return append(dst, frame)
	}
	if group := o.takeWithin(frame.Address, func(first *offer) bool { return first.site.Limit != 0 }); group != nil {
		return appendGroup(dst, group, frame)
	}
	return append(dst, standIn(o.unanchored.narrowest(frame.Address), frame))
}

// standIn returns what a site, which may be nil, makes of a frame.
func standIn(site *batch.RuntimeSite, frame Frame) Frame {
	if site == nil || site.Location == nil {
		return frame
	}
	return Frame{uint64(*site.Location), GivenLocation}
}

// appendGroup appends the locations of the offers that share a frame, or else the frame.
func appendGroup(dst []Frame, group []offer, frame Frame) []Frame {
	if longer := appendLocations(dst, group); len(longer) > len(dst) {
		return longer
	}
	return append(dst, frame)
}

func appendLocations(dst []Frame, offered []offer) []Frame {
	for i := range offered {
		if location := offered[i].site.Location; location != nil {
			dst = append(dst, Frame{uint64(*location), GivenLocation})
		}
	}
	return dst
}
