package sampler

import (
	"maps"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/assemble"
	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes/remote"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes/watch"
	"github.com/fleetprof/fleetprof/ingest/internal/track"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// maxFailures bounds the causes that are warned of, since a process can make up versions.
const maxFailures = 32

// runtimeFrames finds the runtimes in the sampled processes, and gives each sample its frames. A nil one gives none.
//
// It sees records in time order, so it decides which program a sample is of. That is late, so the
// reader of the rings starts the reading for each process that the watcher has been told of.
type runtimeFrames struct {
	sampler    *Sampler
	recognizer recognizer
	watcher    *watch.Watcher

	examined map[uint32]examination
	// begun has the readings of the samples that are yet to be delivered.
	begun map[sampleKey]*watch.Reading
	// hurry is closed once waiting for a process could cost samples.
	hurry    <-chan struct{}
	failures map[string]bool
	sample   runtimes.Sample
}

// examination is a look at the binaries of a process.
type examination struct {
	process *track.Process
	version uint64
	// incomplete, if set, is when some could not be read.
	incomplete time.Time
}

type sampleKey struct {
	tid  uint32
	time uint64
}

func newRuntimeFrames(s *Sampler, list []runtimes.Runtime) *runtimeFrames {
	if len(list) == 0 {
		return nil
	}
	return &runtimeFrames{
		sampler: s, watcher: watch.New(), recognizer: recognizer{list: list, processes: s.processes},
		examined: map[uint32]examination{}, begun: map[sampleKey]*watch.Reading{}, failures: map[string]bool{},
	}
}

// expect is told of each backlog before its records are delivered.
func (rf *runtimeFrames) expect(b *backlog) {
	if rf == nil {
		return
	}
	rf.hurry = b.nextCrowded
	for _, begun := range b.begun {
		rf.begun[begun.key] = begun.reading
	}
	clear(b.begun)
}

// follow sees each record about processes.
func (rf *runtimeFrames) follow(r perfevent.Record) {
	if rf == nil {
		return
	}
	switch r.Type() {
	case perfevent.RecordComm:
		if comm, _ := r.Comm(); comm.Exec {
			rf.forget(comm.PID)
		}
	case perfevent.RecordFork, perfevent.RecordExit: // Threads that outlive the first have their process found anew.
		if task, _ := r.Task(); task.PID == task.TID {
			rf.forget(task.PID)
		}
	}
}

func (rf *runtimeFrames) forget(pid uint32) {
	delete(rf.examined, pid)
	rf.watcher.Forget(pid)
}

// of returns the frames of a sample whose process the tracker knows. Its thread may have run since some time.
func (rf *runtimeFrames) of(event *perfevent.Event, s *perfevent.Sample, since uint64) (offers runtimes.Offers) {
	if rf == nil {
		return offers
	}
	key := sampleKey{s.TID, since}
	reading := rf.begun[key]
	delete(rf.begun, key)
	if s.ABI == perfevent.ABINone || nameless(s.PID) {
		return offers
	}
	rf.examine(s.PID)
	process := rf.watcher.Process(s.PID)
	if process == nil {
		return offers
	}
	if process.Urgent() {
		rf.sampler.prompt.wanted()
	}
	switch {
	case reading != nil && reading.Process == process && !reading.Refused():
		offers = reading.Wait(rf.hurry)
	case rf.isHurried():
		offers = process.Overdue()
	default:
		offers = startReading(process, rf.sampler.Probe.Arch, event, s, since, &rf.sample).Wait(rf.hurry)
	}
	if offers.Failure != "" && !rf.failures[offers.Failure] && len(rf.failures) < maxFailures {
		rf.failures[offers.Failure] = true
		rf.sampler.config.Warn(explainFailure(offers.Failure))
	}
	return offers
}

func (rf *runtimeFrames) isHurried() bool {
	select {
	case <-rf.hurry:
		return true
	default:
		return false
	}
}

// startReading hands a sample to its process's readers. scratch is for its use.
func startReading(p *watch.Process, kernel batch.Arch, event *perfevent.Event, s *perfevent.Sample, since uint64, scratch *runtimes.Sample) *watch.Reading {
	arch := assemble.ReadUserRegisters(&scratch.Registers, kernel, event, s)
	now := monotonicNanos()
	scratch.TID, scratch.Stack, scratch.Age = s.TID, s.Stack, time.Duration(now-min(since, now))
	defer func() { scratch.Stack = nil }()
	return p.Read(arch, scratch)
}

func explainFailure(failure string) string {
	text := "some processes have only native frames (" + failure + ")"
	if strings.HasSuffix(failure, remote.ErrDenied.Error()) {
		text += "; run as root, or grant CAP_SYS_PTRACE and allow the system call process_vm_readv"
	}
	return text
}

// examine tells the watcher of the runtimes that a process has mapped since it was last examined.
func (rf *runtimeFrames) examine(pid uint32) {
	tracked, last := rf.sampler.assembler.Tracker.Process(pid), rf.examined[pid]
	if last.process != tracked {
		rf.watcher.Forget(pid)
	} else if last.version == tracked.Space.Version && (last.incomplete.IsZero() || time.Since(last.incomplete) < recognizeAgainAfter) {
		return
	}
	now := examination{process: tracked, version: tracked.Space.Version}
	for _, mapping := range tracked.Space.Code {
		holds, certain := rf.recognizer.runtimesIn(pid, mapping)
		if !certain {
			now.incomplete = time.Now()
		}
		for _, runtime := range holds {
			rf.watcher.Add(pid, runtime, rf.recognizer.loaded(pid, loadersMapping(tracked.Space.Code, mapping)))
		}
	}
	rf.examined[pid] = now
}

// tidy forgets the processes that the tracker has, and drops idle readers.
func (rf *runtimeFrames) tidy() {
	if rf == nil {
		return
	}
	for pid := range rf.examined {
		if !rf.sampler.assembler.Tracker.Known(pid) {
			rf.forget(pid)
		}
	}
	now := monotonicNanos()
	maps.DeleteFunc(rf.begun, func(key sampleKey, _ *watch.Reading) bool { return key.time+uint64(tidyEvery) < now })
	rf.watcher.Tidy()
}
