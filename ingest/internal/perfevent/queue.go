package perfevent

import (
	"cmp"
	"slices"
	"sort"
)

const (
	// maxQueued bounds the records that wait. Past it, or past the limit on
	// copied bytes, the older half is delivered without waiting for a round.
	maxQueued  = 1 << 19
	chunkBytes = 256 << 10
)

// Queue puts the records of several ring buffers in time order. A sample must
// wait for that, since the mapping of its code may be in another CPU's buffer.
// Records of equal time keep the order in which they came.
type Queue struct {
	// Deliver receives each record, which is valid only during the call.
	Deliver func(event *Event, r Record, time uint64) error
	// MaxCopiedBytes bounds the memory that copies of records take.
	MaxCopiedBytes int

	waiting  []queued
	unsorted bool
	arrivals uint64
	// The latest time of all records so far, and of those before the last round ended.
	latest, settled uint64
	previous        uint64

	current *chunk
	spare   []*chunk
	inUse   int
}

type queued struct {
	time, arrival uint64
	record        Record
	event         *Event
	chunk         *chunk
}

// chunk holds copies of records, and is reused once all are delivered.
type chunk struct {
	data    []byte
	records int
}

// Push adds a record. It is copied, unless stable says that its bytes outlast the queue.
func (q *Queue) Push(event *Event, r Record, stable bool) error {
	time, ok := event.Time(r)
	if !ok {
		time = q.previous
	}
	if time == 0 || time == 1<<64-1 { // It describes what was there before sampling began.
		return q.Deliver(event, r, 0)
	}
	entry := queued{time: time, arrival: q.arrivals, record: r, event: event}
	if !stable {
		entry.record, entry.chunk = q.copy(event, r)
	}
	q.unsorted = q.unsorted || time < q.latest
	q.arrivals, q.previous, q.latest = q.arrivals+1, time, max(q.latest, time)
	if len(q.waiting) == cap(q.waiting) { // Doubling copies less than append would.
		q.waiting = slices.Grow(q.waiting, len(q.waiting))
	}
	q.waiting = append(q.waiting, entry)
	for len(q.waiting) >= maxQueued || q.inUse*chunkBytes > max(q.MaxCopiedBytes, chunkBytes) {
		q.sort()
		if err := q.deliver((len(q.waiting) + 1) / 2); err != nil {
			return err
		}
	}
	return nil
}

// Bytes estimates the memory that the queue holds.
func (q *Queue) Bytes() int64 {
	const entryBytes = 56
	return int64(cap(q.waiting))*entryBytes + int64(q.inUse+len(q.spare))*chunkBytes
}

// Previous returns the time of the record that was pushed last.
func (q *Queue) Previous() uint64 { return q.previous }

// Latest returns the latest time of any record so far.
func (q *Queue) Latest() uint64 { return q.latest }

// EndRound is perf's PERF_RECORD_FINISHED_ROUND: every buffer has been read once more.
// Nothing can now
// arrive that is older than what the round before had seen.
func (q *Queue) EndRound() error {
	q.sort()
	n := sort.Search(len(q.waiting), func(i int) bool { return q.waiting[i].time > q.settled })
	q.settled = q.latest
	return q.deliver(n)
}

// Drain delivers all that waits.
func (q *Queue) Drain() error {
	q.sort()
	return q.deliver(len(q.waiting))
}

func (q *Queue) sort() {
	if q.unsorted {
		slices.SortFunc(q.waiting, func(a, b queued) int {
			if a.time != b.time {
				return cmp.Compare(a.time, b.time)
			}
			return cmp.Compare(a.arrival, b.arrival)
		})
		q.unsorted = false
	}
}

func (q *Queue) deliver(n int) error {
	for i := range q.waiting[:n] {
		entry := &q.waiting[i]
		if err := q.Deliver(entry.event, entry.record, entry.time); err != nil {
			return err
		}
		if entry.chunk != nil {
			q.release(entry.chunk)
		}
	}
	q.waiting = slices.Delete(q.waiting, 0, n)
	return nil
}

func (q *Queue) copy(event *Event, r Record) (Record, *chunk) {
	if q.current == nil || len(q.current.data)+len(r) > chunkBytes {
		if n := len(q.spare); n > 0 {
			q.current, q.spare = q.spare[n-1], q.spare[:n-1]
		} else {
			q.current = &chunk{data: make([]byte, 0, chunkBytes)}
		}
		q.inUse++
	}
	c, start := q.current, len(q.current.data)
	c.data = event.AppendTrimmed(c.data, r)
	c.records++
	return c.data[start:], c
}

func (q *Queue) release(c *chunk) {
	if c.records--; c.records > 0 {
		return
	}
	if c == q.current {
		q.current = nil
	}
	c.data = c.data[:0]
	q.spare = append(q.spare, c)
	q.inUse--
}
