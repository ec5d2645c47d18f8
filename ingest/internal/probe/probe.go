// Package probe owns the agent's side of perf_event_open(2): which events are
// open on which CPUs and threads, and the emptying of their ring buffers.
//
// It hands records on as the kernel wrote them, and knows nothing of batches.
package probe

import (
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/procfs"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// Limits on a configuration.
const (
	MinStackBytes = 512
	// MaxStackBytes leaves room for the rest of a sample, whose size has 16 bits.
	MaxStackBytes = 60 << 10
	MaxFrequency  = 10_000

	largestRing = 8 << 20
	// ringSamples is the least that a ring holds. It wakes us when it is half full.
	ringSamples = 6
	// ringBudget is shared by all CPUs, as long as each still holds a fifth of a second.
	ringBudget = 4 << 20
)

// Config says what to sample. With no PID, Cgroup or NextExec it is the whole host.
type Config struct {
	// PID is a process, with its threads and descendants.
	PID int
	// Cgroup is a folder of the cgroup file system, or a path as /proc/PID/cgroup gives it.
	Cgroup string
	// NextExec is the children that the calling thread starts from now on, each from its exec.
	NextExec bool

	// Frequency is in samples a second, on a busy CPU.
	Frequency  int
	StackBytes int
	// Events are sampled beside CPU time. Period, if set, is how many of each make a sample.
	Events []string
	Period uint64
	// Branches adds branch stacks to the hardware events.
	Branches bool
	// OffCPU adds the record of every context switch, and samples of some.
	OffCPU bool
	// MayBePrompt allows [Probe.SetPrompt].
	MayBePrompt bool

	Warn func(text string)
}

// Probe is a set of open events. It is not safe for concurrent use.
type Probe struct {
	// Events lists what is sampled, CPU time first.
	Events perfevent.Events
	// Arch is the kernel's architecture.
	Arch batch.Arch
	// UserOnly says that we may not sample the kernel.
	UserOnly bool

	config     Config
	specs      []*spec
	cgroup     *os.File
	cgroupPath string
	rings      map[int]*ring
	ringBytes  int
	wake       chan struct{}
	// prompt says that each sample is to wake the reader.
	prompt bool
	// watched holds an event of each thread that was attached and may still run, or have descendants that do.
	watched []int
	// detached says that some CPUs could not be attached again, so that watched may lack threads.
	detached bool
	// started tells the process of Config.PID from a later one with its ID.
	started time.Duration
	// scopeQuiet measures the work of that process, or of the cgroup, since any ring was heard from.
	scopeQuiet stopwatch
	cpuTimes   func() (map[int]procfs.CPUTime, error)

	// switches, if not nil, samples context switches. Only such a probe has a pace.
	switches *Probe
	pace     *pace

	bytesRead uint64
	scratch   []byte

	// sampling says that Open has returned, so the layout of records is settled.
	sampling bool
	// What this kernel has refused.
	noVG, noKsymbols, noLostCount bool
}

// Open starts sampling. An error names what to change.
func Open(config Config) (*Probe, error) { return open(config, nil, make(chan struct{}, 1)) }

func open(config Config, pace *pace, wake chan struct{}) (*Probe, error) {
	p := &Probe{config: config, pace: pace, Arch: kernelArch(), cpuTimes: procfs.CPUTimes, rings: map[int]*ring{}, wake: wake}
	if err := p.start(); err != nil {
		p.Close()
		return nil, err
	}
	for _, s := range p.specs {
		s.describe(p.attr(s, false))
		p.Events.Add(&s.event)
	}
	p.sampling = true
	if err := p.openSwitches(); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Probe) start() (err error) {
	if p.pace != nil {
		p.specs = switchSpecs()
	} else if p.specs, err = parseSpecs(p.config, pmuFolder); err != nil {
		return err
	}
	if p.config.PID != 0 {
		p.Follow(p.config.PID)
	}
	if p.config.Cgroup != "" {
		if p.cgroup, err = openCgroup(p.config.Cgroup); err != nil {
			return err
		}
		p.cgroupPath = p.cgroup.Name()
	}
	cpus, err := onlineCPUs()
	if err != nil {
		return err
	}
	// How much memory a user may lock shows only by trying.
	for p.ringBytes = p.idealRing(len(cpus)); ; p.ringBytes /= 2 {
		if err = p.attach(cpus); !errors.Is(err, errLockedMemory) || p.ringBytes <= p.ringFor(ringSamples/2) {
			break
		}
		p.detach(cpus)
	}
	if err != nil {
		return err
	}
	return p.checkCoverage(len(cpus))
}

// checkCoverage fails for an event that no CPU took. Unlike cores may each have their own.
func (p *Probe) checkCoverage(cpus int) error {
	if len(p.rings) == 0 {
		return fmt.Errorf("there is no process %d to sample", p.config.PID)
	}
	for _, s := range p.specs {
		switch {
		case len(s.refusals) >= cpus:
			return p.explain(s, s.refusals[slices.Min(slices.Collect(maps.Keys(s.refusals)))])
		case len(s.refusals) > 0:
			p.config.Warn(fmt.Sprintf("%d of %d CPUs do not have the event %s; for cores of another kind, add it again as PMU/EVENT/", len(s.refusals), cpus, s.name))
		}
	}
	return nil
}

// idealRing holds 1.5 seconds of samples, since waking costs more than reading, or less where there are many CPUs.
func (p *Probe) idealRing(cpus int) int {
	if p.pace != nil {
		return p.ringFor(p.config.Frequency / 4)
	}
	rate := p.config.Frequency * len(p.specs)
	size := p.ringFor(max(rate*3/2, ringSamples))
	for size > ringBudget/cpus && size > p.ringFor(max(rate/5, ringSamples)) {
		size /= 2
	}
	if p.config.OffCPU {
		return max(size, switchRing)
	}
	return size
}

func (p *Probe) sampleBytes() int {
	const registersAndChain = 1 << 10
	return p.config.StackBytes + registersAndChain
}

func (p *Probe) ringFor(samples int) int {
	need := min(int64(samples)*int64(p.sampleBytes()), largestRing)
	return max(1<<bits.Len64(uint64(need-1)), 64<<10, os.Getpagesize())
}

// Capacity returns how many bytes the rings hold between them.
func (p *Probe) Capacity() int64 { return int64(p.ringBytes) * int64(len(p.rings)) }

// BytesRead returns how much has passed through the rings.
func (p *Probe) BytesRead() uint64 { return p.bytesRead }

func (p *Probe) clock() *perfevent.Event { return &p.specs[0].event }

// Wake signals when a ring is filling, or after [Probe.SetPrompt] with each sample.
func (p *Probe) Wake() <-chan struct{} { return p.wake }

// Follow names the process that the thread of Config.NextExec has started.
func (p *Probe) Follow(pid int) {
	life, _ := procfs.LifeOf(pid) // If it is gone, there is nothing to attach to.
	p.config.PID, p.config.NextExec, p.started = pid, false, life.Started
	if p.switches != nil {
		p.switches.Follow(pid)
	}
}

// Read empties each ring once. A record is valid only during the call.
func (p *Probe) Read(take func(*perfevent.Event, perfevent.Record)) {
	for _, r := range p.rings {
		p.bytesRead += r.read(&p.scratch, take)
	}
	if p.switches != nil {
		p.switches.Read(onlySamples(take))
	}
}

// Ended reports whether the sampled process and all its descendants have exited.
func (p *Probe) Ended() bool {
	for ; len(p.watched) > 0; p.watched = p.watched[1:] {
		event := []unix.PollFd{{Fd: int32(p.watched[0])}}
		if _, err := unix.Poll(event, 0); err != nil || event[0].Revents&unix.POLLHUP == 0 {
			return false
		}
	}
	return p.config.PID != 0 && !p.detached
}

// Stop ends sampling. What the rings hold can still be read.
func (p *Probe) Stop() {
	if p.switches != nil {
		defer p.switches.Stop()
	}
	for _, r := range p.rings {
		r.stop()
	}
}

// Unreported returns, after Stop and a last Read, the losses that no record has
// told of. The kernel reports a loss only when it next has something to write.
func (p *Probe) Unreported() (lost uint64) {
	for _, r := range p.rings {
		lost += r.unreported()
	}
	return lost
}

// Close releases the events.
func (p *Probe) Close() {
	if p.switches != nil {
		p.switches.Close()
	}
	p.detach(slices.Collect(maps.Keys(p.rings)))
	if p.cgroup != nil {
		p.cgroup.Close()
	}
}

func (p *Probe) detach(cpus []int) {
	for _, cpu := range cpus {
		if r := p.rings[cpu]; r != nil {
			p.watched = slices.DeleteFunc(p.watched, func(fd int) bool { return slices.Contains(r.events, fd) })
			r.close()
			delete(p.rings, cpu)
		}
	}
}
