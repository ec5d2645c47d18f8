package watch

import (
	"cmp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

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
	found   time.Time
	// urgentFor is the nanoseconds from then on in which one of its runtimes wants to be read at once.
	urgentFor atomic.Int64
	// progress signals that a reading is done.
	progress chan struct{}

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
	// confirmed is when it was last seen to have its ID.
	confirmed time.Time

	// These belong to the caller of [Reading.Wait].
	patience time.Duration
	waited   time.Time
}

func newProcess(w *Watcher, pid uint32) *Process {
	return &Process{watcher: w, pid: pid, found: time.Now(), progress: make(chan struct{}, 1), source: remote.Process{PID: pid}, patience: maxPatience}
}

// Urgent reports whether its samples should be read at once. Reading many together costs much less.
func (p *Process) Urgent() bool { return time.Since(p.found) < time.Duration(p.urgentFor.Load()) }

// Reading is the frames of one sample, which may be still to come.
type Reading struct {
	// Process is the one that was read.
	Process *Process

	arch   batch.Arch
	sample *runtimes.Sample
	asked  time.Time
	offers runtimes.Offers
	done   atomic.Bool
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
	r.sample = samples.Get().(*runtimes.Sample)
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
func (r *Reading) Refused() bool { return r.sample == nil }

// Wait returns the frames, unless hurry is closed or the process has kept us waiting for too long of late. Call it on one goroutine only.
func (r *Reading) Wait(hurry <-chan struct{}) runtimes.Offers {
	if r.done.Load() || !r.Refused() && r.Process.await(r, hurry) {
		return r.offers
	}
	return r.Process.Overdue()
}

// await reports whether a reading is done in time.
func (p *Process) await(r *Reading, hurry <-chan struct{}) bool {
	began := time.Now()
	p.patience, p.waited = min(p.patience+began.Sub(p.waited)/patienceRefill, maxPatience), began
	if p.patience <= 0 {
		return false
	}
	defer func() { p.patience -= time.Since(began) }()
	timer := time.NewTimer(p.patience)
	defer timer.Stop()
	for !r.done.Load() {
		select {
		case <-p.progress:
		case <-timer.C:
			return r.done.Load()
		case <-hurry:
			return r.done.Load()
		}
	}
	return true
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
		r.done.Store(true)
		select {
		case p.progress <- struct{}{}:
		default:
		}
	}
	w.settle(p, bytes)
}

// read fills a reading's offers, and returns what the readers keep.
func (p *Process) read(r *Reading, attachments []*attachment) (bytes int) {
	age := r.sample.Age
	p.spent = max(p.spent-readsPerSample, 0)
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

// isSame reports whether the ID of a sample still names the process that it was taken of, and chooses a thread to read through.
func (p *Process) isSame(tid uint32, age time.Duration) bool {
	if p.started != 0 && age < reuseAfter {
		p.source.TID = tid
		return true
	}
	if p.source.TID != 0 && time.Since(p.confirmed) < reuseAfter {
		return true
	}
	p.source.TID = tid
	if unix.Stat(procfs.Folder(p.pid)+"task/"+strconv.Itoa(int(tid)), new(unix.Stat_t)) != nil {
		p.source.TID = 0
	} else if p.started != 0 && tid != p.pid { // A later process would hardly have got both IDs.
		p.confirmed = time.Now()
		return true
	}
	life, _ := procfs.LifeOf(int(p.pid)) // If it is gone or hidden, reading its memory tells which.
	p.started = cmp.Or(p.started, life.Started)
	return life.Started == 0 || life.Started == p.started
}
