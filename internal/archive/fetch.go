package archive

import (
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/fleetprof/fleetprof/internal/store"
)

const (
	// maxGapBytes is about what a bucket sends in the time of a round trip. So much is fetched unneeded to save a request.
	maxGapBytes = 512 << 10
	// maxFetchBytes is the size past which a request takes in no further column chunk.
	maxFetchBytes = 4 << 20
	// fetchAheadBytes and maxFetches bound what the scan of one file holds and awaits.
	fetchAheadBytes = 16 << 20
	maxFetches      = 8
)

// watchedObject serves reads from the ranges that were fetched ahead, and
// remembers a failure of the store, which the Parquet reader would pass on like damage.
type watchedObject struct {
	store.Object
	failure atomic.Pointer[error]

	mutex   sync.Mutex
	fetches []*fetch
}

// fetch is one request for a range of a file.
type fetch struct {
	start, end int64
	// lastGroup is the place in its scan of the last row group that needs it.
	lastGroup int
	// content waits for the answer. It is nil until the request is sent.
	content func() ([]byte, error)
}

func (o *watchedObject) ReadAt(into []byte, offset int64) (n int, err error) {
	if found := o.holding(offset, offset+int64(len(into))); found != nil {
		var content []byte
		if content, err = found.content(); err == nil {
			n = copy(into, content[offset-found.start:])
		}
	} else {
		n, err = o.Object.ReadAt(into, offset)
	}
	if err != nil && !errors.Is(err, io.EOF) && offset >= 0 {
		o.failure.Store(&err)
	}
	return n, err
}

func (o *watchedObject) holding(start, end int64) *fetch {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	if i := slices.IndexFunc(o.fetches, func(f *fetch) bool { return f.start <= start && end <= f.end }); i >= 0 {
		return o.fetches[i]
	}
	return nil
}

// send starts a request, whose answer serves reads until it is released.
func (o *watchedObject) send(f *fetch) {
	f.content = sync.OnceValues(func() ([]byte, error) {
		content := make([]byte, f.end-f.start)
		return content, store.ReadRange(o.Object, content, f.start)
	})
	go f.content() //nolint:errcheck // Whoever reads the range gets the error.
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.fetches = append(o.fetches, f)
}

func (o *watchedObject) release(f *fetch) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.fetches = slices.DeleteFunc(o.fetches, func(held *fetch) bool { return held == f })
}

// fetchTail asks for the end of a file, so much that it nearly always holds the footer, and the whole of a small file.
func (o *watchedObject) fetchTail() {
	const leastBytes, footerShare = 1 << 20, 32
	size := o.Size()
	o.send(&fetch{start: max(size-min(max(size/footerShare, leastBytes), maxFetchBytes), 0), end: size})
}

// fetchPlan is the requests of one scan of a remote file, in the order of its row groups.
type fetchPlan struct {
	object        *watchedObject
	sent, waiting []*fetch
}

// add plans a range, as part of the request before it if that is near. A range that it passes over is read on demand.
func (p *fetchPlan) add(group int, start, end int64) {
	if start < 0 || end <= start || end > p.object.Size() || end-start > fetchAheadBytes || p.object.holding(start, end) != nil {
		return
	}
	if len(p.waiting) > 0 {
		if last := p.waiting[len(p.waiting)-1]; start >= last.end && start-last.end <= maxGapBytes && end-last.start <= maxFetchBytes {
			last.end, last.lastGroup = end, group
			return
		}
	}
	p.waiting = append(p.waiting, &fetch{start: start, end: end, lastGroup: group})
}

// advance releases what only the row groups before one needed, and sends the requests for which there is room.
func (p *fetchPlan) advance(group int, roomBytes int64) {
	for len(p.sent) > 0 && p.sent[0].lastGroup < group {
		p.object.release(p.sent[0])
		p.sent = slices.Delete(p.sent, 0, 1)
	}
	for _, f := range p.sent {
		roomBytes -= f.end - f.start
	}
	for len(p.waiting) > 0 && len(p.sent) < maxFetches {
		next := p.waiting[0]
		if roomBytes -= next.end - next.start; roomBytes < 0 {
			return
		}
		p.waiting = slices.Delete(p.waiting, 0, 1)
		if next.lastGroup >= group {
			p.object.send(next)
			p.sent = append(p.sent, next)
		}
	}
}

// abandon releases all that was fetched.
func (p *fetchPlan) abandon() {
	for _, f := range p.sent {
		p.object.release(f)
	}
	p.sent, p.waiting = nil, nil
}
