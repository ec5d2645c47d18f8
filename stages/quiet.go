package stages

import (
	"cmp"
	"slices"
	"time"
)

const (
	// lonePauses is how many pauses may lie between uploads that still count as lone ones.
	lonePauses = 4
	// longestPause is the longest between two batches of steady traffic. After a longer one the next upload is a lone one.
	longestPause = 2 * time.Minute
	// pausesKeptFor holds more than lonePauses of the longest.
	pausesKeptFor = 10 * time.Minute
)

// traffic tells from the pauses between a shard's batches how long a silence means that no more are coming.
type traffic struct {
	// shortest is the silence that ends a lone upload. Only a longer one is a pause.
	shortest time.Duration
	latest   time.Time
	pauses   []pause
}

type pause struct {
	end    time.Time
	length time.Duration
}

// arrived notes when a batch reached the stream. One that is read again changes nothing.
func (t *traffic) arrived(at time.Time) {
	length := at.Sub(t.latest)
	switch {
	case length <= 0:
		return
	case length > longestPause:
		t.pauses = nil
	case length >= t.shortest:
		t.pauses = append(t.pauses, pause{at, length})
	}
	t.latest = at
	for len(t.pauses) > 0 && at.Sub(t.pauses[0].end) > pausesKeptFor {
		t.pauses = t.pauses[1:]
	}
}

// silence returns how long to wait for another batch before committing.
func (t *traffic) silence() time.Duration {
	if len(t.pauses) <= lonePauses {
		return t.shortest
	}
	longest := slices.MaxFunc(t.pauses, func(a, b pause) int { return cmp.Compare(a.length, b.length) })
	return t.shortest + longest.length*3/2
}

// awaitSilence starts the wait after which a transaction commits early, unless another batch comes.
func (tx *transaction) awaitSilence() {
	if tx.options.FlushWhenQuiet > 0 && tx.changed() {
		tx.fellSilent = time.After(tx.traffic.silence())
	}
}
