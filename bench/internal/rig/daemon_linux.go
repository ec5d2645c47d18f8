package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Daemon is a running serve or worker, of any release, that logs JSON to a file.
type Daemon struct {
	process *exec.Cmd
	logPath string
	exited  chan struct{}
}

// LogEntry has the fields of a log line that benchmarks look at.
type LogEntry struct {
	Level, Msg, URL, Task, Error string
	Seconds                      float64
}

// Usage is what a process has taken so far.
type Usage struct {
	CPU     time.Duration
	PeakMiB int
}

// StartDaemon starts a command of fleetprof, with its log and cache below dir. It is killed when ctx ends.
func StartDaemon(ctx context.Context, dir, program string, args ...string) (*Daemon, error) {
	log, err := os.CreateTemp(dir, args[0]+"-*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	args = slices.Concat(args, []string{"--log-format", "json", "--cache", filepath.Join(dir, "cache")})
	d := &Daemon{process: exec.CommandContext(ctx, program, args...), logPath: log.Name(), exited: make(chan struct{})}
	d.process.Stderr = log
	if err := d.process.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = d.process.Wait() // ProcessState has the outcome.
		close(d.exited)
	}()
	return d, nil
}

// Log returns the lines that have been logged so far.
func (d *Daemon) Log() (entries []LogEntry) {
	text, _ := os.ReadFile(d.logPath) // StartDaemon made it.
	for line := range bytes.Lines(text) {
		var entry LogEntry
		if json.Unmarshal(line, &entry) == nil {
			entries = append(entries, entry)
		}
	}
	return entries
}

// Logged returns the lines with a message.
func (d *Daemon) Logged(message string) []LogEntry {
	return slices.DeleteFunc(d.Log(), func(entry LogEntry) bool { return entry.Msg != message })
}

// Alive returns an error, with the end of the log, if the process has exited.
func (d *Daemon) Alive() error {
	select {
	case <-d.exited:
		text, _ := os.ReadFile(d.logPath)
		return fmt.Errorf("%s: %s\n%s", d.process, d.process.ProcessState, text[max(0, len(text)-3000):])
	default:
		return nil
	}
}

// Await waits for a line with a message.
func (d *Daemon) Await(ctx context.Context, message string) (entry LogEntry, err error) {
	err = Poll(ctx, 50*time.Millisecond, func() (bool, error) {
		entries := d.Logged(message)
		if len(entries) > 0 {
			entry = entries[0]
		}
		return len(entries) > 0, d.Alive()
	})
	return entry, err
}

// Usage measures the running process.
func (d *Daemon) Usage() (Usage, error) {
	// This is the clock that clock_getcpuclockid(3) names. It counts nanoseconds, where /proc counts ticks of 10 ms.
	clock := int32(^d.process.Process.Pid<<3 | 2)
	var used unix.Timespec
	timing := unix.ClockGettime(clock, &used)
	// The peak that wait4 reports would include that of this process, which the child was until exec.
	_, peak, reading := residentMiB(d.process.Process.Pid)
	return Usage{time.Duration(used.Nano()), peak}, errors.Join(d.Alive(), timing, reading)
}

// OpenFiles returns the paths that the process has open.
func (d *Daemon) OpenFiles() (paths []string) {
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", d.process.Process.Pid))
	for _, link := range links {
		if path, err := os.Readlink(link); err == nil {
			paths = append(paths, path)
		}
	}
	return paths
}

// Kill ends the process at once, if it still runs.
func (d *Daemon) Kill() {
	_ = d.process.Process.Kill()
	<-d.exited
}

// Stop ends the process as an operator would.
func (d *Daemon) Stop() error {
	_ = d.process.Process.Signal(syscall.SIGTERM)
	if <-d.exited; d.process.ProcessState.Success() {
		return nil
	}
	return d.Alive()
}

// OwnCPU returns the CPU time that this process has used.
func OwnCPU() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used) // Every Linux has this clock.
	return time.Duration(used.Nano())
}
