package sampler

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/probe"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes/watch"
)

const (
	// promptFor is how long each sample wakes us after the last one that was urgent.
	promptFor = time.Minute
	// promptAtStart is for a command, which may turn out to be a runtime and end soon.
	promptAtStart = time.Second
)

// prompt starts reading a runtime's frames as soon as their sample has left the ring. It runs on the reader's goroutine.
type prompt struct {
	// watcher is nil if no runtime is read.
	watcher *watch.Watcher
	// until is the monotonic time up to which each sample is to wake us.
	until atomic.Uint64

	sample  perfevent.Sample
	scratch runtimes.Sample
}

type begunReading struct {
	key     sampleKey
	reading *watch.Reading
}

// wanted may be called on any goroutine.
func (p *prompt) wanted() { p.extend(promptFor) }

func (p *prompt) extend(d time.Duration) { p.until.Store(monotonicNanos() + uint64(d)) }

func (p *prompt) isWanted() bool { return monotonicNanos() < p.until.Load() }

// begin starts the urgent readings for the entries of a backlog from some index on. It reports whether
// they tell of new code or processes, which may be a runtime that is not being watched yet.
func (p *prompt) begin(b *backlog, first int, from *probe.Probe) (news bool) {
	if p.watcher == nil {
		return false
	}
	for i := first; i < len(b.entries); i++ {
		event, r := b.entry(i)
		if r.Type() != perfevent.RecordSample {
			news = news || r.Type() == perfevent.RecordMmap2 || r.Type() == perfevent.RecordFork
			continue
		}
		switch process := p.decode(event, r); {
		case process == nil:
		case process.Urgent():
			p.start(b, process, event, r, from)
		default:
			b.postponed = append(b.postponed, i)
		}
	}
	return news
}

// beginPostponed starts the other readings, one after another, so that only the first finds the processor's caches cold.
func (p *prompt) beginPostponed(b *backlog, from *probe.Probe) {
	for _, i := range b.postponed {
		event, r := b.entry(i)
		if process := p.decode(event, r); process != nil {
			p.start(b, process, event, r, from)
		}
	}
	b.postponed = b.postponed[:0]
}

// decode fills p.sample, and returns its process if that runs a runtime.
func (p *prompt) decode(event *perfevent.Event, r perfevent.Record) *watch.Process {
	if !event.Decode(r, &p.sample) || p.sample.ABI == perfevent.ABINone {
		return nil
	}
	return p.watcher.Process(p.sample.PID)
}

// start begins the reading of the sample that was last decoded.
func (p *prompt) start(b *backlog, process *watch.Process, event *perfevent.Event, r perfevent.Record, from *probe.Probe) {
	at, _ := event.Time(r)
	since := at
	if event.Name == probe.SwitchEvent {
		since = b.resumed(p.sample.TID, at)
	}
	b.begun = append(b.begun, begunReading{sampleKey{p.sample.TID, at}, startReading(process, from.Arch, event, &p.sample, since, &p.scratch)})
}

// resumed returns when a thread that left its CPU at some time first ran again, or else the time up to which it has not.
func (b *backlog) resumed(tid uint32, left uint64) uint64 {
	first := max(b.horizon, left)
	for _, s := range slices.Backward(b.switches[b.lastSwitches:]) {
		if s.TID == tid && !s.Out && s.Time > left {
			first = min(first, s.Time)
		}
	}
	return first
}
