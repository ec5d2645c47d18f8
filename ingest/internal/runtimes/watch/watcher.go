// Package watch owns the readers of all sampled processes: when each is attached, asked and dropped.
//
// A read of a process may block for as long as the process likes, as on a page that a FUSE server holds. So each
// process is read on a goroutine of its own, and whoever asks waits only for a bounded time.
package watch

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes/exports"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes/remote"
	"github.com/fleetprof/fleetprof/internal/format/language"
)

const (
	// maxReaderBytes bounds what all readers keep. Those that were used least recently go first, and attach again when they are needed.
	maxReaderBytes = 10 << 20
	// idleAfter is how long an unused reader is kept.
	idleAfter = 5 * time.Minute
	// maxQueuedBytes bounds the samples that wait for their readers, and maxBusy the processes that are being read, each of which may hold a thread.
	maxQueuedBytes = 4 << 20
	maxBusy        = 128
)

// Binary is a file that a process has mapped. It is used on the process's goroutine.
type Binary interface {
	// Open gives its names, until done is called.
	Open() (names *exports.Binary, done func(), err error)
	// Replaced reports whether the process no longer has it.
	Replaced() bool
}

// Watcher holds the processes that run a runtime. It is safe for concurrent use.
type Watcher struct {
	// idle hands work to the goroutine that waits for some, if one does.
	idle    chan *Process
	waiting atomic.Bool

	// mutex also guards what a Process shares with its goroutine. It is never held during a read.
	mutex     sync.Mutex
	processes map[uint32]*Process
	// attached are the processes that hold readers.
	attached                       map[*Process]struct{}
	readerBytes, queuedBytes, busy int
}

// New returns a watcher of no process. Close it in the end.
func New() *Watcher {
	return &Watcher{idle: make(chan *Process), processes: map[uint32]*Process{}, attached: map[*Process]struct{}{}}
}

// Close lets the goroutines end. No reading may be started after it.
func (w *Watcher) Close() { close(w.idle) }

// Process returns the process that has an ID, or nil unless it runs a runtime.
func (w *Watcher) Process(pid uint32) *Process {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.processes[pid]
}

// Add notes a runtime of a process, unless it has one of that language.
func (w *Watcher) Add(pid uint32, runtime runtimes.Runtime, binary Binary) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	p := w.processes[pid]
	if p == nil {
		p = newProcess(w, pid)
		w.processes[pid] = p
	}
	if !p.runs(runtime.Language()) {
		p.runtimes = append(slices.Clip(p.runtimes), &attachment{runtime: runtime, binary: binary})
		urgentFor := time.Duration(math.MaxInt64)
		if lasting, ok := runtime.(runtimes.Lasting); ok {
			urgentFor = lasting.YoungFor()
		}
		p.urgentFor.Store(max(p.urgentFor.Load(), int64(urgentFor)))
	}
}

func (p *Process) runs(l language.Language) bool {
	return slices.ContainsFunc(p.runtimes, func(a *attachment) bool { return a.runtime.Language() == l })
}

// Forget drops a process that has exited, or gone on to another program.
func (w *Watcher) Forget(pid uint32) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if p := w.processes[pid]; p != nil {
		delete(w.processes, pid)
		p.forgotten = true
		w.detach(p)
	}
}

// Tidy drops the readers that have been idle.
func (w *Watcher) Tidy() {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for p := range w.attached {
		if time.Since(p.used) > idleAfter {
			w.detach(p)
		}
	}
}

// detach drops the readers of a process, unless they are in use.
func (w *Watcher) detach(p *Process) {
	if p.busy {
		return
	}
	for _, a := range p.runtimes {
		a.reader = nil
	}
	w.readerBytes, p.bytes = w.readerBytes-p.bytes, 0
	p.frames, p.source = nil, remote.Process{PID: p.pid}
	delete(w.attached, p)
}

// settle is told that a process's goroutine has run out of work, and of what its readers now keep.
func (w *Watcher) settle(p *Process, bytes int) {
	w.busy, w.readerBytes = w.busy-1, w.readerBytes+bytes-p.bytes
	p.busy, p.bytes, p.used, w.attached[p] = false, bytes, time.Now(), struct{}{}
	if p.forgotten || bytes == 0 {
		w.detach(p)
	}
	if w.readerBytes <= maxReaderBytes {
		return
	}
	byUse := make([]*Process, 0, len(w.attached))
	for other := range w.attached {
		byUse = append(byUse, other)
	}
	slices.SortFunc(byUse, func(a, b *Process) int { return cmp.Or(a.used.Compare(b.used), cmp.Compare(a.pid, b.pid)) })
	for ; len(byUse) > 0 && w.readerBytes > maxReaderBytes*7/8; byUse = byUse[1:] {
		w.detach(byUse[0])
	}
}
