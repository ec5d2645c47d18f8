package agent

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/procfs"
	"github.com/fleetprof/fleetprof/ingest/internal/sampler"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// recordFlush is long, since no one looks before the command ends.
const recordFlush = 30 * time.Second

// RecordOptions says how to sample a command, and where that goes. Emit is required.
// The functions are called one at a time.
type RecordOptions struct {
	Sampling
	// Emit receives each batch, in order, and may keep it.
	Emit func(*batch.Batch) error
	// Binary, if set, is given each binary once, before the first batch that needs it.
	// path opens it during the call, even if it was deleted or is the vDSO.
	Binary func(buildID, name, path string) error
	// Started, if set, is told when the command runs.
	Started func(*os.Process)
}

// Report tells what a recording held.
type Report struct {
	Samples int64
	// Lost counts the samples that the kernel had no room for.
	Lost int64
	// UserOnly says that this user may not sample time in the kernel.
	UserOnly bool
	// Warnings are about what is missing from the samples, and how to get it.
	Warnings []string
}

// Record starts a command, and samples it and its descendants from its first
// instruction until it exits. It always waits for that; the exit status is in command.ProcessState, and is no error.
func Record(command *exec.Cmd, options RecordOptions) (report Report, err error) {
	if err := options.Check(); err != nil {
		return report, err
	}
	r := &recording{options: options, id: newIdentity(), seen: map[string]bool{}}
	defer r.closeFiles()
	config := options.config(recordFlush, func(text string) { report.Warnings = append(report.Warnings, text) })
	config.NextExec, config.Wants, config.Offer, config.Emit = true, r.wants, r.offer, r.emit

	running, exited := context.WithCancelCause(context.Background())
	started := make(chan error)
	var s *sampler.Sampler
	go func() {
		// The events belong to this thread, and its children inherit them. It stays locked, so that they end with it.
		runtime.LockOSThread()
		var err error
		if s, err = sampler.Open(config); err == nil {
			if err = command.Start(); err != nil {
				s.Close()
			}
		}
		if started <- err; err == nil {
			err = command.Wait()
		}
		exited(err)
	}()
	if err := <-started; err != nil {
		return report, err
	}
	s.Probe.Follow(command.Process.Pid)
	if options.Started != nil {
		options.Started(command.Process)
	}
	err = s.Run(running)
	s.Close()
	<-running.Done()
	report.UserOnly = s.Probe.UserOnly
	report.Samples, report.Lost = s.Totals()
	if cause := context.Cause(running); err == nil && !errors.Is(cause, context.Canceled) && !errors.As(cause, new(*exec.ExitError)) {
		err = cause
	}
	return report, err
}

// recording holds binaries open until their batch, so that storing them takes no time from the command.
type recording struct {
	options RecordOptions
	id      *identity
	seen    map[string]bool
	held    []upload
}

func (r *recording) wants(buildID string) bool { return r.options.Binary != nil && !r.seen[buildID] }

func (r *recording) offer(buildID, name string, file *os.File) {
	if !r.wants(buildID) {
		file.Close()
		return
	}
	r.seen[buildID], r.held = true, append(r.held, upload{buildID: buildID, name: name, path: procfs.Path(file), file: file})
}

func (r *recording) emit(b *batch.Batch) error {
	defer r.closeFiles()
	for _, binary := range r.held {
		if err := r.options.Binary(binary.buildID, binary.name, binary.path); err != nil {
			return err
		}
	}
	r.id.stamp(b)
	return r.options.Emit(b)
}

func (r *recording) closeFiles() {
	for _, binary := range r.held {
		binary.file.Close()
	}
	r.held = nil
}
