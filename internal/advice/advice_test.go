package advice

import (
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/fleetprof/fleetprof/unwind"
)

func TestAdviceCoversExactlyTheReasonsForACutStack(t *testing.T) {
	want, unknown := []string{NoStack}, unwind.Stop(math.MaxUint8).String()
	for stop := unwind.Complete + 1; stop.String() != unknown; stop++ {
		want = append(want, stop.String())
	}
	slices.Sort(want)
	if got := slices.Sorted(maps.Keys(forStop)); !slices.Equal(got, want) {
		t.Errorf("there is advice for %q, but the reasons are %q", got, want)
	}
}
