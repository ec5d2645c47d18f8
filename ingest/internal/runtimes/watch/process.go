package watch

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/procfs"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes/remote"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// maxPatience is the longest wait for one process. A tenth of the time that passes is given back to it.
	maxPatience    = 2 * time.Second
	patienceRefill = 10
	// reuseAfter is less than any host takes to come round to the same ID again.
	reuseAfter = 100 * time.Millisecond
	// Each sample earns a process so many reads, and it may run up a debt while its readers learn its code. That bounds what it can cost.
	readsPerSample, maxReadDebt = 512, 1 << 17
	// maxProcessQueuedBytes keeps a process whose read is blocked from taking the room of all others.
	maxProcessQueuedBytes = maxQueuedBytes / 4
)

// Process is one program that a process runs, from its fork or exec on.
type Process struct {
	watcher *Watcher
	pid     uint32

	// These are guarded by the watcher's mutex.
	runtimes           []*attachment
	queue              []*Reading
	busy, forgotten    bool
	bytes, queuedBytes int
	used               time.Time

	// These belong to the process's goroutine.
	source remote.Process
	// spent is the reads that its samples have not yet earned.
	spent  int
	frames []runtimes.Frame
	// started tells it from a later process with its ID, once it is known.
	started time.Duration

	// These belong to the caller of [Reading.Wait].
	patience time.Duration
	waited   time.Time
}

func newProcess(w *Watcher, pid uint32) *Process {
	return &Process{watcher: w, pid: pid, source: remote.Process{PID: pid}, patience: maxPatience}
}

// Reading is the frames of one sample, which may be still to come.
type Reading struct {
	// Process is the one that was read.
	Process *Process

	arch   batch.Arch
	sample *runtimes.Sample
	asked  time.Time
	offers runtimes.Offers
	done   chan struct{}
}

var samples = sync.Pool{New: func() any { return new(runtimes.Sample) }}

func sampleBytes(s *runtimes.Sample) int {
	const registersAndReading = 512
	return len(s.Stack) + registersAndReading
}

// Read starts to read the frames of a sample, which it copies. It never blocks.
func (p *Process) Read(arch batch.Arch, sample *runtimes.Sample) *Reading {
	w, r := p.watcher, &Reading{Process: p, arch: arch, asked: time.Now()}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.queuedBytes > maxQueuedBytes || p.queuedBytes > maxProcessQueuedBytes || !p.busy && w.busy >= maxBusy {
		return r
	}
	r.sample, r.done = samples.Get().(*runtimes.Sample), make(chan struct{})
	stack := append(r.sample.Stack[:0], sample.Stack...)
	*r.sample = *sample
	r.sample.Stack, p.queue = stack, append(p.queue, r)
	w.queuedBytes, p.queuedBytes = w.queuedBytes+sampleBytes(sample), p.queuedBytes+sampleBytes(sample)
	if !p.busy {
		p.busy, w.busy = true, w.busy+1
		select {
		case w.idle <- p:
		default:
			go w.serve(p)
		}
	}
	return r
}

// Refused reports whether too many samples were waiting for this one to be taken.
func (r *Reading) Refused() bool { return r.done == nil }

// Wait returns the frames, unless hurry is closed or the process has kept us waiting for too long of late. Call it on one goroutine only.
func (r *Reading) Wait(hurry <-chan struct{}) runtimes.Offers {
	select {
	case <-r.done:
		return r.offers
	default:
	}
	p, began := r.Process, time.Now()
	p.patience, p.waited = min(p.patience+began.Sub(p.waited)/patienceRefill, maxPatience), began
	if !r.Refused() && p.patience > 0 {
		defer func() { p.patience -= time.Since(began) }()
		timer := time.NewTimer(p.patience)
		defer timer.Stop()
		select {
		case <-r.done:
			return r.offers
		case <-timer.C:
		case <-hurry:
		}
	}
	return p.Overdue()
}

// Overdue returns what stands for the frames of a sample that there is no time to read.
func (p *Process) Overdue() runtimes.Offers {
	p.watcher.mutex.Lock()
	defer p.watcher.mutex.Unlock()
	return runtimes.Offers{Failure: p.runtimes[0].labelled("reading it takes too long")}
}

// serve works for a process. One goroutine then stays for the next, since a new one would have to grow its stack.
func (w *Watcher) serve(p *Process) {
	for p != nil {
		if p.work(); !w.waiting.CompareAndSwap(false, true) {
			return
		}
		p = <-w.idle
		w.waiting.Store(false)
	}
}

// work reads the samples that wait.
func (p *Process) work() {
	w, bytes := p.watcher, 0
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for len(p.queue) > 0 {
		r, attachments := p.queue[0], p.runtimes
		p.queue = slices.Delete(p.queue, 0, 1)
		w.mutex.Unlock()
		bytes = p.read(r, attachments)
		w.mutex.Lock()
		w.queuedBytes, p.queuedBytes = w.queuedBytes-sampleBytes(r.sample), p.queuedBytes-sampleBytes(r.sample)
		samples.Put(r.sample)
		close(r.done)
	}
	w.settle(p, bytes)
}

// read fills a reading's offers, and returns what the readers keep.
func (p *Process) read(r *Reading, attachments []*attachment) (bytes int) {
	age := r.sample.Age
	p.spent = max(p.spent-readsPerSample, 0)
	p.source.TID = r.sample.TID
	same := p.isSame(r.sample.TID, age+time.Since(r.asked))
	for _, a := range attachments {
		if same {
			p.frames = a.read(p.frames[:0], p, r, age)
			r.offers.Frames = slices.Grow(r.offers.Frames, len(p.frames))
			for _, frame := range p.frames {
				r.offers.Frames = append(r.offers.Frames, runtimes.Offer{Frame: frame, Language: a.runtime.Language()})
			}
			clear(p.frames)
		}
		r.offers.Failure, bytes = cmp.Or(r.offers.Failure, a.failure), bytes+a.bytes()
	}
	if len(attachments) > 1 {
		slices.SortStableFunc(r.offers.Frames, func(a, b runtimes.Offer) int { return cmp.Compare(a.Anchor, b.Anchor) })
	}
	return bytes
}

// isSame reports whether the IDs of a sample still name the process that it was taken of.
func (p *Process) isSame(tid uint32, age time.Duration) bool {
	if p.started != 0 && age < reuseAfter {
		return true
	}
	if _, err := os.Stat(procfs.Folder(p.pid) + "task/" + strconv.Itoa(int(tid))); err != nil {
		p.source.TID = 0
	}
	life, _ := procfs.LifeOf(int(p.pid)) // If it is gone or hidden, reading its memory tells which.
	p.started = cmp.Or(p.started, life.Started)
	return life.Started == 0 || life.Started == p.started
}
