// Package assemble owns the making of batches from the kernel's records: it
// follows processes, scrubs registers and stacks, and keeps each batch
// self-contained and within its limits.
//
// It touches no file, so a capture and a live ring buffer can both feed it.
package assemble

import (
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/ingest/internal/track"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// Config is what an Assembler needs to know beyond the records.
type Config struct {
	Events *perfevent.Events
	// Arch is the kernel's architecture. If unknown, it is inferred from the records.
	Arch batch.Arch
	Host string
	// Labels go on every series. "service" and "host" set those fields.
	Labels map[string]string
	// ProcessLabels, if set, gives labels for one process, which Labels override.
	// It is called once for each process, event and batch.
	ProcessLabels func(*track.Process) map[string]string
	// ThreadLabel, if set, gives the label "thread".
	ThreadLabel func(pid, tid uint32) string
	// DefaultRelease is the label "release" where neither a label nor the executable's build ID gives one.
	DefaultRelease string
	// Describe, if set, is called once for each binary, when a sample first
	// points into it. It may fill in the build ID and the names. For a JIT's
	// memory, whose names grow, it is called once in each batch.
	Describe func(*track.Binary, batch.Arch)
	// Simpleperf says that the records are simpleperf's. The callers in its chains already
	// point into their calls, and Java frames point into files that are not executable.
	Simpleperf bool
	// CPUWide says that the events follow CPUs and not threads, whatever their flag for inheritance says.
	CPUWide bool
	// ClockOffset is added to a record's time to give nanoseconds since 1970 UTC.
	ClockOffset    int64
	KeepStackBytes bool
	// Emit receives each batch and may keep it. The batch lacks only its
	// identity: Producer, FirstOrdinal, FromFile and Last.
	Emit func(*batch.Batch) error
}

// Totals counts what an Assembler has seen.
type Totals struct {
	Samples int64
	// Lost counts the records that the kernel had no room for.
	Lost int64
	// Damaged counts the records that were too short for their fields.
	Damaged int64
}

// Assembler turns records into batches. Its Config may be changed between calls.
type Assembler struct {
	Config
	Tracker *track.Tracker
	Totals  Totals

	pending pendingBatch
	sample  perfevent.Sample
	offers  runtimes.Offers
	frames  frames
	scrub   scrubber
	earlier earlierStacks
	// operationBranch is the branch stack of an [Operation].
	operationBranch [24]byte

	counters counters
	deferred deferredSamples
	// offCPU is nil unless switches are timed.
	offCPU *OffCPU
	// The kernel may report one loss in both ways, so the larger sum counts.
	lostRecords, lostSamples uint64
	lostReported             uint64
}

// New returns an Assembler with an empty tracker.
func New(config Config) *Assembler {
	a := &Assembler{Config: config, Tracker: track.New(), counters: counters{}}
	a.pending.reset()
	return a
}

// Record takes the next record in time order. It fits [perfevent.Queue.Deliver],
// and does not keep r. An error is one from Emit.
func (a *Assembler) Record(event *perfevent.Event, r perfevent.Record, time uint64) error {
	if a.offCPU != nil && r.Type() != perfevent.RecordSample {
		if err := a.offCPU.follow(r, time); err != nil {
			return err
		}
	}
	sound := true
	switch r.Type() {
	case perfevent.RecordSample:
		if sound = event.Decode(r, &a.sample) && (!event.IsOffCPUTime() || a.sample.UnpackOffCPUTime()); sound {
			return a.takeSample(event, r, time)
		}
	case perfevent.RecordDeferredChain:
		cookie, chain, ok := r.DeferredChain()
		if sound = ok; ok {
			return a.resume(cookie, chain)
		}
	case perfevent.RecordLost:
		a.lostRecords += min(r.Lost(), 1<<40)
	case perfevent.RecordLostSamples:
		a.lostSamples += min(r.Lost(), 1<<40)
	default:
		sound = a.follow(r, time)
	}
	a.Totals.Lost = int64(max(a.lostRecords, a.lostSamples))
	if !sound {
		a.Totals.Damaged++
	}
	return nil
}

// Sample is Record for a sample with the frames of its process's runtimes.
func (a *Assembler) Sample(event *perfevent.Event, r perfevent.Record, time uint64, offers runtimes.Offers) error {
	a.offers = offers
	defer func() { a.offers = runtimes.Offers{} }()
	return a.Record(event, r, time)
}

// follow hands a record about processes to the tracker, and reports whether it was sound.
func (a *Assembler) follow(r perfevent.Record, time uint64) bool {
	switch r.Type() {
	case perfevent.RecordMmap, perfevent.RecordMmap2:
		m, ok := r.Mmap()
		if ok && r.Mode() <= perfevent.ModeUser {
			a.inferFromMapping(&m)
			m.Executable = m.Executable || a.Simpleperf && holdsBytecode(m.Path)
			a.Tracker.Mmap(m)
		}
		return ok
	case perfevent.RecordComm:
		comm, ok := r.Comm()
		if ok {
			a.Tracker.Comm(comm)
		}
		if ok && comm.Exec {
			a.earlier.forget(comm.TID)
		}
		return ok
	case perfevent.RecordFork, perfevent.RecordExit:
		task, ok := r.Task()
		if ok && !task.Existing {
			a.counters.forget(task.TID)
			a.earlier.forget(task.TID)
		}
		if ok && r.Type() == perfevent.RecordFork {
			a.Tracker.ForkAt(task, time)
		} else if ok && !slices.ContainsFunc(a.Events.List, (*perfevent.Event).IsOffCPUTime) { // Its totals come last.
			a.Tracker.Exit(task, time)
		}
		return ok
	case perfevent.RecordKsymbol:
		symbol, ok := r.Ksymbol()
		if ok {
			a.Tracker.Ksymbol(symbol)
		}
		return ok
	}
	return true
}

func holdsBytecode(path string) bool {
	return slices.ContainsFunc([]string{".vdex", ".dex", ".jar", ".apk", "_jit_"}, func(part string) bool { return strings.Contains(path, part) })
}

func (a *Assembler) takeSample(event *perfevent.Event, r perfevent.Record, time uint64) error {
	if a.offCPU != nil && event.IsClock() {
		a.offCPU.running(a.sample.TID, time)
	}
	if cookie, ok := deferredCookie(a.sample.Chain); ok {
		return a.suspend(cookie, event, r, time)
	}
	return a.addSample(event, nil, time)
}

// addSample adds a.sample. One that read its group's counters stands for a sample of each that moved.
func (a *Assembler) addSample(event *perfevent.Event, userChain perfevent.Words, time uint64) error {
	s := &a.sample
	if s.Counters() == 0 {
		return a.addRow(event, event, userChain, time, s.Period)
	}
	thread := uint64(everyThread)
	if event.Flags&perfevent.FlagInherit != 0 && event.SampleType&perfevent.SampleTID != 0 && !a.CPUWide {
		thread = uint64(s.TID)
	}
	for i := range s.Counters() {
		id, total := s.Counter(i)
		member := a.Events.ByID(id)
		if member == nil {
			continue
		}
		if moved := a.counters.advance(thread, id, total); moved > 0 {
			if err := a.addRow(event, member, userChain, time, moved); err != nil {
				return err
			}
		}
	}
	return nil
}

// addRow adds a.sample, which has the layout of event, as a sample of counted.
func (a *Assembler) addRow(event, counted *perfevent.Event, userChain perfevent.Words, time, value uint64) error {
	micros := (int64(time) + a.ClockOffset) / 1e3
	if !a.pending.accepts(micros) || !a.pending.hasRoomFor(a.offers.Frames) {
		if err := a.Flush(); err != nil {
			return err
		}
	}
	s, pending := &a.sample, &a.pending
	process := a.Tracker.Process(s.PID)
	user, kernel := process.Space, &a.Tracker.Kernel
	if s.Mode > perfevent.ModeUser { // A guest's addresses mean nothing in the host's mappings.
		user, kernel = &noCode, &noCode
	}
	a.inferFromSample(event, s)
	arch := a.taskArch(s, user)
	pending.enter(a, arch, user, kernel)

	a.frames.split(event, s, userChain)
	if a.Simpleperf && len(s.Stack) == 0 && !a.frames.leafOnly {
		pending.addLocations(a.frames.kernel, a.frames.user)
		pending.addChains(nil, nil)
		s.Registers = nil
	} else {
		pending.addLocations(nil, nil)
		pending.addChains(a.frames.kernel, pending.scrubChain(a.frames.user, len(s.Stack) > 0 && len(s.Registers) > 0))
	}
	pending.addBranches(event, s)
	pending.addState(&a.scrub, event, s)
	a.addEarlierWords(event, time)
	pending.addRuntimeFrames(a.offers.Frames, &a.scrub.registers)
	pending.addRow(a.seriesIndex(process, counted, arch), micros, int64(min(value, 1<<62)), a.frames.leafOnly)
	a.reportLoss()
	a.Totals.Samples++
	return nil
}

var noCode track.Space

// reportLoss attaches the count of lost records that no batch has reported yet to the newest sample.
func (a *Assembler) reportLoss() {
	if lost := uint64(a.Totals.Lost); lost > a.lostReported && a.pending.len() > 0 {
		a.pending.addLost(lost - a.lostReported)
		a.lostReported = lost
	}
}

// SampledPID returns the process of the sample that is being added.
func (a *Assembler) SampledPID() uint32 { return a.sample.PID }

// Pending returns the number of samples that Flush would emit.
func (a *Assembler) Pending() int { return a.pending.len() }

// Flush emits the samples so far, if there are any.
func (a *Assembler) Flush() error {
	if a.pending.len() == 0 {
		return nil
	}
	a.reportLoss()
	a.labelReleases()
	return a.Emit(a.pending.finish())
}

// Settle adds the samples that still wait for their user frames, without them, and the rest of the time off the CPU.
// Call it at least before the last Flush.
func (a *Assembler) Settle() error {
	if err := a.abandon(0); err != nil || a.offCPU == nil {
		return err
	}
	return a.offCPU.settle()
}
