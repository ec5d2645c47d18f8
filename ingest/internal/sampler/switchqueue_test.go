package sampler

import (
	"math/rand/v2"
	"testing"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
)

func TestSwitchesOfManyRingsComeInOrder(t *testing.T) {
	random, next := rand.New(rand.NewPCG(1, 2)), uint64(0)
	var q switchQueue
	for round := range uint64(20) {
		var rings [7][]perfevent.Switch
		for i := range uint64(100) {
			ring := &rings[random.IntN(len(rings))]
			*ring = append(*ring, perfevent.Switch{Time: 100*round + i})
		}
		var read []perfevent.Switch
		for _, ring := range rings {
			read = append(read, ring...)
		}
		q.push(read)
		for _, s := range q.popBefore(100*round + 60) {
			if s.Time != next {
				t.Fatalf("got %d, want %d", s.Time, next)
			}
			next++
		}
	}
	if next != 1960 {
		t.Errorf("%d switches came", next)
	}
}
