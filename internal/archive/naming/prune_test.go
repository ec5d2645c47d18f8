package naming

import (
	"slices"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/aggregate"
)

func TestPrune(t *testing.T) {
	// Stacks are root first. A plus sign joins a function to one that is inlined in it.
	for _, c := range []struct{ stack, drop, keep, want string }{
		{"main grow malloc sbrk", "malloc", "", "main grow"},
		{"main grow+reserve+malloc sbrk", "malloc", "", "main grow+reserve"},
		{"malloc_init main malloc", "malloc.*", "", "malloc_init main"},
		{"main malloc_hook malloc", "malloc.*", "malloc_hook", "main malloc_hook"},
		{"main xmalloc", "malloc", "", "main xmalloc"},
		{"main alloc(int) next", "alloc", "", "main"},
		{"main F::operator()(int) next", `F::operator\(\)`, "", "main"},
		{"main malloc", "", "", "main malloc"},
	} {
		var stack []*aggregate.Location
		for _, names := range slices.Backward(strings.Fields(c.stack)) {
			var location aggregate.Location
			for _, name := range slices.Backward(strings.Split(names, "+")) {
				location.Frames = append(location.Frames, aggregate.Frame{Function: name, SystemName: name})
			}
			stack = append(stack, aggregate.NewLocation(location))
		}
		pruner, err := NewPruner(c.drop, c.keep)
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, location := range slices.Backward(pruner.Prune(stack)) {
			var names []string
			for _, frame := range slices.Backward(location.Frames) {
				names = append(names, frame.Function)
			}
			got = append(got, strings.Join(names, "+"))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s without %s gives %v, want %s", c.stack, c.drop, got, c.want)
		}
	}
}
