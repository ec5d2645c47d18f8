package index

import (
	"fmt"
	"slices"
	"sort"
	"testing"

	"pgregory.net/rapid"

	"github.com/fleetprof/fleetprof/symbolize/internal/symtab"
)

func TestAddressTable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		addresses := slices.Sorted(slices.Values(rapid.SliceOf(rapid.Uint64()).Draw(t, "addresses")))
		var sorted []byte
		for _, address := range addresses {
			sorted = le.AppendUint64(sorted, address)
		}
		table := newAddressTable(sorted)
		for _, near := range append(slices.Clone(addresses), rapid.Uint64().Draw(t, "other")) {
			for _, address := range []uint64{near - 1, near, near + 1} {
				if got, want := table.last(address), sort.Search(len(addresses), func(i int) bool { return addresses[i] > address })-1; got != want {
					t.Fatalf("%#x: got %d, want %d", address, got, want)
				}
			}
		}
	})
}

// A lookup must give what a plain search of the body gives, however its extents overlap.
func TestLookupAgreesWithBody(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const start, end = 100, 400
		b := NewBuilder(new(symtab.Table))
		address := rapid.Uint64Range(start-20, end+20)
		place := rapid.Custom(func(t *rapid.T) Place {
			return Place{b.File(fmt.Sprint(rapid.IntRange(0, 2).Draw(t, "file"))), rapid.Uint32().Draw(t, "line"), rapid.Uint32().Draw(t, "discriminator")}
		})
		body := Body{Ranges: []Range{{start, end}}}
		for i := range rapid.IntRange(1, 12).Draw(t, "nodes") {
			name, from := fmt.Sprint("f", i), address.Draw(t, "from")
			body.Nodes = append(body.Nodes, Node{b.Function(name, name, 0, uint32(i)), rapid.IntRange(0, max(0, i-1)).Draw(t, "caller"), place.Draw(t, "call")})
			body.Inlined = append(body.Inlined, Extent{Range{from, from + rapid.Uint64Range(1, 200).Draw(t, "length")}, i})
		}
		for _, at := range slices.Sorted(slices.Values(rapid.SliceOfN(address, 0, 60).Draw(t, "rows"))) {
			body.Lines = append(body.Lines, Line{at, place.Draw(t, "place")})
		}
		b.NewEncoder().Add(&body)
		x, err := Open(b.Finish(nil))
		if err != nil {
			t.Fatal(err)
		}
		for at := uint64(start - 2); at < end+2; at++ {
			var got, want [][3]uint32
			for c := x.Find(at); c.Next(); {
				got = append(got, [3]uint32{c.Function.Line, c.Line, c.Discriminator})
			}
			if start <= at && at < end {
				want = framesOf(&body, at)
			}
			if !slices.Equal(got, want) {
				t.Fatalf("at %d: got %v, want %v", at, got, want)
			}
		}
	})
}

func framesOf(body *Body, address uint64) (frames [][3]uint32) {
	node, place := 0, Place{}
	for _, extent := range body.Inlined {
		if extent.Start <= address && address < extent.End {
			node = max(node, extent.Node)
		}
	}
	for _, line := range body.Lines {
		if line.Address <= address {
			place = line.Place
		}
	}
	for {
		if frames = append(frames, [3]uint32{uint32(node), place.Line, place.Discriminator}); node == 0 {
			return frames
		}
		node, place = body.Nodes[node].Caller, body.Nodes[node].Call
	}
}
