package sampler

import (
	"context"
	"math"
	"math/rand/v2"
	"runtime"
	"sync"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/probe"
)

const (
	// refreshEvery is how soon a CPU that came online, or a cgroup that was made anew, is sampled, and how often silence is looked for.
	refreshEvery = 2 * time.Second
	// miscBuildID may be left on a mapping's record by another profiler's event, though ours holds an inode.
	miscBuildID = 1 << 14
)

// backlogBytes bounds the records that wait. Past it the rings fill, and the kernel counts what it loses.
func backlogBytes(p *probe.Probe) int { return int(min(max(4*p.Capacity(), 2<<20), 64<<20)) }

// backlog is records end to end, each without the unfilled part of its stack copy.
type backlog struct {
	data    []byte
	entries []entry
	// lastPass is the index of the first entry of the latest pass over the rings.
	lastPass int
	warnings []string
	// switches holds the context switches, apart from the other records. All records before horizon are in.
	switches []perfevent.Switch
	horizon  uint64
	// lastSwitches is the index of the first switch of the latest reading.
	lastSwitches int
	begun        []begunReading
	// postponed has the indexes of the samples whose reading is to begin when the backlog is handed on.
	postponed []int
	// nextCrowded is closed once the backlog after this one has a quarter of its limit.
	nextCrowded <-chan struct{}
}

type entry struct {
	event *perfevent.Event
	end   int
}

func (b *backlog) add(event *perfevent.Event, r perfevent.Record) {
	if r.IsSwitch() {
		if s, ok := event.Switch(r); ok && s.PID != 0 {
			b.switches = append(b.switches, s)
		}
		return
	}
	start := len(b.data)
	b.data = event.AppendTrimmed(b.data, r)
	if r.Type() == perfevent.RecordMmap2 {
		b.data[start+5] &^= miscBuildID >> 8
	}
	b.entries = append(b.entries, entry{event, len(b.data)})
}

func (b *backlog) entry(i int) (*perfevent.Event, perfevent.Record) {
	start := 0
	if i > 0 {
		start = b.entries[i-1].end
	}
	return b.entries[i].event, b.data[start:b.entries[i].end]
}

// reader empties the rings when they fill, and in any case soon enough to find short-lived processes' files.
type reader struct {
	probe  *probe.Probe
	prompt *prompt
	tick   time.Duration
	// uneven keeps the ticks out of step with the timers of sleepers.
	uneven bool
	// The backlog is handed on before the tick once it has worthTaking bytes, and grows up to limit.
	worthTaking, limit int
	stopped            bool
	// ready signals when the backlog is worth taking, and is closed after the last.
	ready chan struct{}

	mutex   sync.Mutex
	pending backlog
	// crowded is nil once it has been closed.
	crowded chan struct{}
}

func tickFor(config probe.Config) time.Duration {
	longest := 500 * time.Millisecond
	if config.OffCPU { // Sleepers are looked at once in each.
		longest = 100 * time.Millisecond
	}
	return min(max(10*time.Second/time.Duration(config.Frequency), 10*time.Millisecond), longest)
}

func newReader(p *probe.Probe, config probe.Config, prompt *prompt) *reader {
	return &reader{probe: p, prompt: prompt, tick: tickFor(config), uneven: config.OffCPU, worthTaking: min(int(p.Capacity()/4), 512<<10), limit: backlogBytes(p), ready: make(chan struct{}, 1)}
}

func (r *reader) run(ctx context.Context) {
	defer close(r.ready)
	r.read(false)
	timer, refreshed := time.NewTimer(r.nextTick()), time.Now()
	defer timer.Stop()
	for ended := false; ctx.Err() == nil && !ended; {
		ticked := false
		select {
		case <-ctx.Done():
		case <-r.probe.Wake():
		case <-timer.C:
			ticked = true
		}
		if urgent := r.read(false); !urgent && !ticked {
			continue
		}
		r.beginPostponed()
		runtime.Gosched() // The readings that have just begun go first.
		if time.Since(refreshed) > refreshEvery {
			refreshed = time.Now()
			r.read(true)
		}
		timer.Reset(r.nextTick())
		ended = r.probe.Ended()
		select {
		case r.ready <- struct{}{}:
		default:
		}
	}
	r.probe.Stop()
	r.limit, r.stopped = math.MaxInt, true
	r.read(false)
}

func (r *reader) beginPostponed() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.prompt.beginPostponed(&r.pending, r.probe)
}

func (r *reader) nextTick() time.Duration {
	tick := r.probe.Patience(r.tick)
	if r.uneven {
		return tick/2 + rand.N(tick)
	}
	return tick
}

// read makes two passes. What a sample of the first depends on, such as
// a mapping made on another CPU, was written before it, and so is in by the second.
// It reports whether the backlog should be taken before the next tick.
func (r *reader) read(refresh bool) (urgent bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	b := &r.pending
	const switchBytes = 24
	before, first := len(b.switches), len(b.entries)
	if len(b.data)+before*switchBytes > r.limit {
		return true
	}
	b.horizon, b.lastSwitches = monotonicNanos(), before
	if !r.stopped {
		r.probe.SetPrompt(r.prompt.isWanted(), b.add)
	}
	if refresh {
		b.warnings = append(b.warnings, r.probe.Refresh(b.add)...)
	}
	r.probe.Read(b.add)
	b.lastPass = len(b.entries)
	r.probe.Read(b.add)
	r.probe.PaceSwitches((len(b.switches) - before) / 2) // Each has a record for out, and one for in.
	news := r.prompt.begin(b, first, r.probe)
	size := len(b.data) + len(b.switches)*switchBytes
	if size > r.limit/4 && r.crowded != nil {
		close(r.crowded)
		r.crowded = nil
	}
	return news && r.prompt.isWanted() || size >= r.worthTaking
}

// swap trades a backlog that is done with for the one that waits.
func (r *reader) swap(b *backlog) {
	const keptBytes = 1 << 20
	if cap(b.data) > keptBytes && len(b.data) < cap(b.data)/8 { // A burst has passed.
		*b = backlog{}
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	*b, r.pending = r.pending, backlog{data: b.data[:0], entries: b.entries[:0], switches: b.switches[:0], begun: b.begun[:0], postponed: b.postponed[:0]}
	r.crowded = make(chan struct{})
	b.nextCrowded = r.crowded
}
