package aggregate

import (
	"cmp"
	"math/bits"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/table/counts"
	"github.com/fleetprof/fleetprof/internal/table/dense"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

var codeKinds = []CodeKind{CodeSample, CodeCall, CodeRange, CodeBranch, CodeNotTaken}

// Places in codeKinds.
const (
	codeSample = iota
	codeCall
)

type binaryKey struct {
	path, buildID string
	fileOffset    bool
}

// An edge is what a row of the code table counts: an address, or a pair of them.
type edge struct {
	address, target uint64
	// kind is a place in codeKinds.
	binary, kind int32
}

// edgeTable numbers edges and their binaries.
type edgeTable struct {
	binaries dense.Table[binaryKey, struct{}]
	edges    dense.Table[edge, struct{}]
}

func (t *edgeTable) placeBinary(binary binaryKey) int32 {
	place, _ := t.binaries.Place(xxh3.HashStringSeed(binary.buildID, xxh3.HashString(binary.path)), binary)
	return place
}

func (t *edgeTable) place(e edge) int32 {
	place, _ := t.edges.Place(dense.Mix(dense.Mix(e.address, e.target), uint64(e.binary)<<32|uint64(e.kind)), e)
	return place
}

// noEdge stands for a frame that the code table does not cover.
const noEdge = -1

// allEdges returns a tally's edges at their own places, followed by those of its stacks.
// ofFrames has the place of one, or noEdge, for each of the tally's stackLocations.
func allEdges(t *Tally) (all *edgeTable, ofFrames []int32) {
	all = new(edgeTable)
	for _, binary := range t.edges.binaries.Keys {
		all.placeBinary(binary)
	}
	for _, e := range t.edges.edges.Keys {
		all.place(e)
	}
	sites := each(t.locations.Values, all.siteOf)
	ofFrames = make([]int32, 0, len(t.stackLocations))
	for place := range int32(len(t.stacks.Keys)) {
		var callee *site
		for _, location := range t.stack(place) {
			ofFrames, callee = append(ofFrames, all.placeFrame(&sites[location], callee)), &sites[location]
		}
	}
	return all, ofFrames
}

// site is what the code table knows of a location. Its binary is noEdge if the table does not cover it.
type site struct {
	address, function uint64
	binary            int32
	// call is the edge of the last call from here, plus 1, and callee its target. Most sites call only one function.
	call   int32
	callee uint64
}

func (t *edgeTable) siteOf(l *Location) site {
	if l.Kernel || l.BuildID == "" {
		return site{binary: noEdge}
	}
	return site{address: l.Address, function: cmp.Or(l.FunctionStart, l.Address), binary: t.placeBinary(binaryKey{l.Binary, l.BuildID, l.FileOffset})}
}

// placeFrame returns the place of the edge that a frame counts for, or noEdge. The leaf has no callee.
func (t *edgeTable) placeFrame(here, callee *site) int32 {
	switch {
	case here.binary == noEdge:
	case callee == nil:
		return t.place(edge{here.address, 0, here.binary, codeSample})
	case callee.binary == here.binary:
		if here.call == 0 || here.callee != callee.function {
			here.call, here.callee = t.place(edge{here.address, callee.function, here.binary, codeCall})+1, callee.function
		}
		return here.call - 1
	}
	return noEdge
}

// addNative counts the edges of a row's native stack.
func (t *Tally) addNative(row *Row) {
	if row.Series.Kind != batch.Kind_KIND_SAMPLED {
		return
	}
	key := counts.Key{Origin: t.placeOrigin(row.Series, origin{time: floor(row.Time, hourMicros), unwind: noReason})}
	var sites [2]site
	var callee *site
	for depth, location := range row.Native {
		here := &sites[depth%2]
		*here = t.edges.siteOf(location)
		if key.Item, callee = t.edges.placeFrame(here, callee), here; key.Item != noEdge {
			t.code.Queue(key, counts.Sums{Samples: row.Samples, Value: row.Value, First: row.Time})
		}
	}
}

// order sorts the edges by binary, kind and address.
func (t *edgeTable) order() []int32 {
	binaries, edges := t.binaries.Keys, t.edges.Keys
	binaryRanks := dense.Ranks(len(binaries), func(a, b int32) int {
		x, y := binaries[a], binaries[b]
		return cmp.Or(strings.Compare(x.path, y.path), strings.Compare(x.buildID, y.buildID), cmp.Compare(flagByte(x.fileOffset), flagByte(y.fileOffset)))
	})
	// A key has room for the addresses of all but the kernel and a few huge programs.
	const addressBits = 32
	groupBits := bits.Len(uint(len(binaries) * len(codeKinds)))
	key := func(place int32) uint64 {
		e := &edges[place]
		group := uint64(binaryRanks[e.binary])*uint64(len(codeKinds)) + uint64(e.kind)
		return (group<<addressBits | min(e.address, 1<<addressBits-1)) << (64 - addressBits - groupBits)
	}
	return dense.OrderByKey(len(edges), key, func(a, b int32) int {
		x, y := &edges[a], &edges[b]
		return cmp.Or(cmp.Compare(binaryRanks[x.binary], binaryRanks[y.binary]), cmp.Compare(x.kind, y.kind), cmp.Compare(x.address, y.address), cmp.Compare(x.target, y.target))
	})
}

// column returns a column of the code table with an entry for each of some edges.
func (t *edgeTable) column(name string, places []int32) columns.Column {
	edges := t.edges.Keys
	binary := func(place int32) *binaryKey { return &t.binaries.Keys[edges[place].binary] }
	switch name {
	case "address":
		return numberColumn(places, func(place int32) int64 { return int64(edges[place].address) })
	case "target":
		return numberColumn(places, func(place int32) int64 { return int64(edges[place].target) })
	case "kind":
		return textColumn(places, func(place int32) string { return string(codeKinds[edges[place].kind]) })
	case "binary":
		return textColumn(places, func(place int32) string { return binary(place).path })
	case "build_id":
		return textColumn(places, func(place int32) string { return binary(place).buildID })
	case "file_offset":
		return flagColumn(places, func(place int32) bool { return binary(place).fileOffset })
	default:
		panic("aggregate: the code table has a column that nothing fills: " + name)
	}
}

// addCode counts rows of the code table. Neighbours mostly share all but their series.
func (t *Tally) addCode(rows []CodeRow) {
	var binary int32
	var key counts.Key
	for i := range rows {
		row, previous := &rows[i], &rows[max(i-1, 0)]
		sameBinary := i > 0 && row.Binary == previous.Binary && row.BuildID == previous.BuildID && row.FileOffset == previous.FileOffset
		if !sameBinary {
			binary = t.edges.placeBinary(binaryKey{row.Binary, row.BuildID, row.FileOffset})
		}
		if !sameBinary || row.Address != previous.Address || row.Target != previous.Target || row.Kind != previous.Kind {
			key.Item = t.edges.place(edge{row.Address, row.Target, binary, int32(slices.Index(codeKinds, row.Kind))})
		}
		key.Origin = t.placeOrigin(row.Series, origin{time: floor(row.FirstSeen, hourMicros), unwind: noReason})
		t.code.Queue(key, counts.Sums{Samples: row.Samples, Value: row.Value, First: row.FirstSeen})
	}
	t.code.AddQueued()
}
