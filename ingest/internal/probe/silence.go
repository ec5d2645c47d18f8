package probe

import (
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/procfs"
)

// A ring is silent once its CPU has done this much work in our scope without
// a sample. Both are far more than chance, or the coarse clocks of /proc, explain.
const (
	silentPeriods = 40
	silentWork    = 2 * time.Second
)

// stopwatch sums what a clock advances between two samples. A clock that goes back, as by wrapping, adds nothing.
type stopwatch struct {
	started      bool
	last, passed time.Duration
}

func (s *stopwatch) advance(now time.Duration) time.Duration {
	if s.started {
		s.passed += max(now-s.last, 0)
	}
	s.started, s.last = true, now
	return s.passed
}

// quiet measures the work on a CPU since its ring was last heard from.
type quiet struct {
	// busy is by the scheduler's account, and inScope by the count of our own events.
	busy, inScope stopwatch
}

func (p *Probe) period() time.Duration { return time.Second / time.Duration(p.config.Frequency) }

func (p *Probe) sampledPart(t procfs.CPUTime) time.Duration {
	if p.UserOnly {
		return t.User
	}
	return t.User + t.System
}

// silent returns the CPUs that have worked and given no sample, each with the time that went unsampled.
// An idle CPU gives none either, so the work is measured by other clocks. Call it after a Read.
func (p *Probe) silent() map[int]time.Duration {
	if p.pace != nil { // Work need not switch.
		return nil
	}
	unsampled, anyHeard := map[int]time.Duration{}, false
	var times map[int]procfs.CPUTime
	for cpu, r := range p.rings {
		if r.active {
			r.active, r.quiet, anyHeard = false, quiet{}, true
			continue
		}
		if times == nil {
			times, _ = p.cpuTimes() // Without it, the next look covers this one's time too.
		}
		if busy, known := times[cpu]; known {
			if work := p.workOn(r, busy); p.tooMuch(work) {
				unsampled[cpu] = work
			}
		}
	}
	if anyHeard || len(unsampled) > 0 {
		p.scopeQuiet = stopwatch{}
	} else if work := p.scopeWork(); p.tooMuch(work) {
		p.scopeQuiet = stopwatch{}
		for cpu := range p.rings {
			unsampled[cpu] = work / time.Duration(len(p.rings))
		}
	}
	return unsampled
}

// workOn returns how long a quiet CPU has run what we sample.
func (p *Probe) workOn(r *ring, busy procfs.CPUTime) time.Duration {
	work := r.quiet.busy.advance(p.sampledPart(busy))
	switch {
	case p.wholeHost():
		return work
	case p.UserOnly: // The count includes time in the kernel, which gives no samples.
		return 0
	case work < silentWork/4: // Reading an event interrupts its CPU, so an idle one is left alone.
		return 0
	}
	return min(work, r.quiet.inScope.advance(r.clockCount()))
}

// scopeWork returns how long the sampled process or cgroup has run while all rings were quiet. It does not rely on our events.
func (p *Probe) scopeWork() time.Duration {
	if p.cgroup != nil {
		if used, err := procfs.CgroupTime(p.cgroup.Name()); err == nil {
			return p.scopeQuiet.advance(p.sampledPart(used))
		}
	} else if p.config.PID != 0 {
		if life, err := procfs.LifeOf(p.config.PID); err == nil && life.Started == p.started {
			return p.scopeQuiet.advance(p.sampledPart(life.CPUTime))
		}
	}
	return 0
}

func (p *Probe) tooMuch(work time.Duration) bool {
	limit := max(silentWork, silentPeriods*p.period())
	if work < limit || !p.perThread() {
		return work >= limit
	}
	// Each thread has its own clock on each CPU, and can run for almost a period there before its first sample.
	threads, err := p.threads()
	return err == nil && work >= limit+time.Duration(len(threads))*time.Duration(len(p.rings))*p.period()
}
