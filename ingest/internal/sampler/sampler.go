// Package sampler owns live sampling: it turns the records of a probe into
// batches, and finds on this host what those records leave out.
//
// One goroutine only empties the kernel's rings, so that a slow disk or a large
// binary costs no samples. The caller's goroutine does all the rest, apart from reading runtimes' frames.
package sampler

import (
	"context"
	"os"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/assemble"
	"github.com/fleetprof/fleetprof/ingest/internal/livenames"
	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/probe"
	"github.com/fleetprof/fleetprof/ingest/internal/procfs"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/ingest/internal/track"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	recordThrottle = 5
	// tidyEvery is how often exited processes are forgotten, and the kernel's modules compared.
	tidyEvery = time.Minute
)

// Config says what to sample, and where the results go. Its functions are called by [Sampler.Run], one at a time.
type Config struct {
	probe.Config
	Labels map[string]string
	Naming Naming
	// Threads adds the label "thread".
	Threads        bool
	KeepStackBytes bool
	// Runtimes are those whose frames are read.
	Runtimes []runtimes.Runtime
	// Flush is how long a sample may wait for its batch.
	Flush time.Duration

	// Wants reports whether a build ID's file is still needed. If so Offer is given it, to close,
	// before the batch that first points into it. Every few hours each is asked about again.
	Wants func(buildID string) bool
	Offer func(buildID, name string, file *os.File)
	// Emit receives each batch and may keep it. The batch lacks only its identity.
	Emit func(*batch.Batch) error
}

// Sampler samples this host, or a part of it.
type Sampler struct {
	// Probe may not be used during Run.
	Probe *probe.Probe

	config    Config
	assembler *assemble.Assembler
	queue     perfevent.Queue
	processes *processes
	files     *files
	kernel    kernel
	jits      jits
	runtimes  *runtimeFrames
	prompt    prompt
	threads   threadNames
	pods      *pods
	warned    map[string]bool
	// unidentified holds the files without an ID that the last sample was the first of its batch to point into.
	unidentified []mappedFile
	// offCPU is nil unless that was asked for.
	offCPU *offCPU
	// kernelRelease is the release of the kernel's own threads.
	kernelRelease string

	// sample is the one that is being added.
	sample                    perfevent.Sample
	flushed, tidied, observed time.Time
}

// Open starts the events. Call Run soon, and Close in the end.
func Open(config Config) (*Sampler, error) {
	var podLabels *pods
	if chosen := config.Naming.podLabels; len(chosen) > 0 {
		var err error
		if podLabels, err = newPods(chosen, serviceAccountFolder); err != nil {
			return nil, err
		}
	}
	config.MayBePrompt = len(config.Runtimes) > 0
	p, err := probe.Open(config.Config)
	if err != nil {
		return nil, err
	}
	s := &Sampler{Probe: p, config: config, warned: map[string]bool{}, flushed: time.Now(), tidied: time.Now()}
	host, _ := os.Hostname()
	s.assembler = assemble.New(assemble.Config{
		Events: &p.Events, Arch: p.Arch, Host: host, Labels: config.Labels, KeepStackBytes: config.KeepStackBytes,
		Describe: s.describe, Emit: s.emit,
	})
	s.queue = perfevent.Queue{Deliver: s.deliver, MaxCopiedBytes: backlogBytes(p)}
	s.files = newFiles(s.warnOnce)
	s.processes = newProcesses(s.assembler.Tracker, s.files, s.warnOnce)
	s.assembler.Tracker.HoldsJIT = func(m *perfevent.Mmap, writers []track.Writer) bool { return s.jits.holdsJIT(m, writers, s.processes) }
	s.pods, s.kernelRelease = podLabels, procfs.Sysctl("osrelease")
	s.assembler.ProcessLabels, s.assembler.DefaultRelease = s.labels, "unknown"
	if s.runtimes = newRuntimeFrames(s, config.Runtimes); s.runtimes != nil {
		if s.prompt.watcher = s.runtimes.watcher; config.NextExec {
			s.prompt.extend(promptAtStart)
		}
	}
	if config.OffCPU {
		s.offCPU = newOffCPU(s)
	}
	if config.Threads {
		s.assembler.ThreadLabel = s.threads.label
	}
	if config.PID == 0 && !config.NextExec && procfs.Contained() {
		s.warnOnce("processes outside this PID namespace have no names; run the container with the host's (--pid host, or hostPID: true)")
	}
	if config.NextExec && !p.UserOnly { // Later, it would keep us from a command's first processes and waits.
		s.kernel.load(s.assembler.Tracker, p.Arch, s.warnOnce)
	}
	return s, nil
}

// Close releases the events.
func (s *Sampler) Close() {
	s.Probe.Close()
	s.jits.release()
}

// Totals returns how many samples were taken, and how many records the kernel had no room for.
func (s *Sampler) Totals() (samples, lost int64) {
	return s.assembler.Totals.Samples, s.assembler.Totals.Lost + s.assembler.Totals.Damaged
}

// Run samples until ctx or the sampled process ends, and then emits the rest. An error is one from Emit.
func (s *Sampler) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	in := newReader(s.Probe, s.config.Config, &s.prompt)
	go in.run(ctx)
	defer func() {
		stop()
		for range in.ready { // The probe must not be closed under the reader.
			continue
		}
		if s.runtimes != nil {
			s.runtimes.watcher.Close()
		}
	}()
	if !s.Probe.UserOnly && !s.config.NextExec {
		s.kernel.load(s.assembler.Tracker, s.Probe.Arch, s.warnOnce)
	}
	if s.offCPU != nil {
		s.offCPU.listThreads()
	}
	var taken backlog
	for more := true; more; {
		_, more = <-in.ready
		in.swap(&taken)
		if err := s.take(&taken); err != nil {
			return err
		}
		if more {
			if err := s.runPeriodic(); err != nil {
				return err
			}
		}
	}
	if err := s.queue.Drain(); err != nil {
		return err
	}
	if err := s.assembler.Settle(); err != nil {
		return err
	}
	if err := s.assembler.Record(nil, perfevent.LostRecord(s.Probe.Unreported()), 0); err != nil {
		return err
	}
	return s.assembler.Flush()
}

// take puts records in time order, and delivers those that nothing older can still precede.
func (s *Sampler) take(b *backlog) error {
	for _, text := range b.warnings {
		s.config.Warn(text)
	}
	s.assembler.ClockOffset = time.Now().UnixNano() - int64(monotonicNanos()) // The wall clock may be set, and runs on in suspend.
	s.files.round++
	if s.offCPU != nil {
		s.offCPU.switches.push(b.switches)
	}
	s.runtimes.expect(b)
	start := 0
	for _, part := range [...][]entry{b.entries[:b.lastPass], b.entries[b.lastPass:]} {
		for _, e := range part {
			if err := s.queue.Push(e.event, b.data[start:e.end], false); err != nil {
				return err
			}
			start = e.end
		}
		if err := s.queue.EndRound(); err != nil {
			return err
		}
	}
	if s.offCPU != nil {
		return s.offCPU.caughtUp(b.horizon)
	}
	return nil
}

// runPeriodic runs the periodic work that is due.
func (s *Sampler) runPeriodic() error {
	if time.Since(s.observed) >= tickFor(s.config.Config)/4 {
		s.observed = time.Now()
		s.jits.observe(s.assembler.ClockOffset)
	}
	if time.Since(s.flushed) < s.config.Flush {
		return nil
	}
	s.flushed = time.Now()
	if s.offCPU != nil {
		if err := s.assembler.Settle(); err != nil {
			return err
		}
		s.offCPU.listThreads()
	}
	if err := s.assembler.Flush(); err != nil || time.Since(s.tidied) < tidyEvery {
		return err
	}
	s.tidied = time.Now()
	s.processes.tidy()
	s.files.tidy()
	s.jits.tidy()
	s.runtimes.tidy()
	if !s.Probe.UserOnly && s.kernel.outdated() {
		s.kernel.load(s.assembler.Tracker, s.Probe.Arch, s.warnOnce)
	}
	return nil
}

func (s *Sampler) deliver(event *perfevent.Event, r perfevent.Record, at uint64) error {
	if s.offCPU != nil {
		if err := s.offCPU.advance(at); err != nil {
			return err
		}
	}
	if s.config.Threads {
		s.threads.follow(r)
	}
	switch r.Type() {
	case perfevent.RecordSample:
		if !event.Decode(r, &s.sample) {
			break
		}
		if s.sample.PID == 0 && s.sample.ABI == perfevent.ABINone {
			return nil // The idle task. Only the clock can be told to leave it out.
		}
		s.reconsider()
		s.processes.beforeSample(&s.sample)
		offers := s.runtimes.of(event, &s.sample, at)
		if event.Name == probe.SwitchEvent {
			s.offCPU.Sample(event, r, &s.sample, at, offers)
			return nil
		}
		return s.assembler.Sample(event, r, at, offers)
	case perfevent.RecordLost:
		s.processes.losses++
	case recordThrottle:
		s.warnOnce("the kernel is throttling an event, so its counts are low; lower --frequency, or raise --period or the sysctl kernel.perf_event_max_sample_rate")
	default:
		if s.runtimes.follow(r); s.processes.follow(r, time.Unix(0, int64(at)+s.assembler.ClockOffset)) {
			return nil
		}
	}
	return s.assembler.Record(event, r, at)
}

// describe is called when a sample first points into a binary, and for a JIT's code once in each batch.
func (s *Sampler) describe(b *track.Binary, _ batch.Arch) {
	switch {
	case b.Origin == batch.Origin_ORIGIN_ANONYMOUS:
		s.jits.sampled(b.Writers, s.processes)
	case b.Origin == batch.Origin_ORIGIN_KERNEL:
	case b.BuildID != "" && !s.config.Wants(b.BuildID):
		s.files.settled = append(s.files.settled, b)
	default:
		pid := s.assembler.SampledPID()
		if file := s.files.fetch(b, s.processes.mappingOf(pid, b), s.processes.roots(pid)); file != nil {
			s.config.Offer(b.BuildID, b.Path, file)
		} else if b.BuildID == "" {
			s.unidentified = append(s.unidentified, mappedFile{pid, b})
		}
	}
}

type mappedFile struct {
	pid    uint32
	binary *track.Binary
}

// reconsider catches a JIT that mapped a file before it wrote any name. Mappings may change only between samples.
func (s *Sampler) reconsider() {
	for _, file := range s.unidentified {
		s.assembler.Tracker.Reconsider(file.pid, file.binary)
	}
	s.unidentified = nil
}

func (s *Sampler) emit(b *batch.Batch) error {
	sources, jits := make([]livenames.Source, len(b.Binaries)), s.jits.inBatch
	s.jits.observe(s.assembler.ClockOffset)
	histories := make([]livenames.History, len(b.Binaries))
	for i, binary := range b.Binaries {
		switch {
		case binary.Origin == batch.Origin_ORIGIN_ANONYMOUS: // A batch lists binaries in the order in which they were described.
			histories[i], jits = jits[0].history(), jits[1:]
		case binary.Origin == batch.Origin_ORIGIN_KERNEL && len(binary.Symbols) == 0 && s.kernel.names != nil:
			sources[i] = s.kernel.names
		}
	}
	livenames.Fill(b, sources)
	livenames.FillJITs(b, histories, s.assembler.ClockOffset)
	s.jits.release()
	s.files.retry()
	if err := s.pods.label(b, s.config.Labels); err != nil {
		s.config.Warn("some pods lack their --pod-label for the moment: " + err.Error() + "; the agent's service account must be allowed to get pods")
	}
	return s.config.Emit(b)
}

func (s *Sampler) warnOnce(text string) {
	if !s.warned[text] {
		s.warned[text] = true
		s.config.Warn(text)
	}
}
