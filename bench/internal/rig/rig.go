// Package rig owns what the benchmarks of whole programs share: the built
// fleetprof, a NATS server on loopback, and a worker that can be measured.
package rig

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/nats-io/nats-server/v2/server"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// Output runs a command and returns its standard output. An error holds its standard error.
func Output(ctx context.Context, dir string, command ...string) (string, error) {
	process := exec.CommandContext(ctx, command[0], command[1:]...)
	var complaints strings.Builder
	process.Dir, process.Stderr = dir, &complaints
	output, err := process.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", process, err, &complaints)
	}
	return string(output), err
}

// Build builds fleetprof into a folder, and returns its path. Run it inside the module.
func Build(ctx context.Context, dir string) (string, error) {
	program := filepath.Join(dir, "fleetprof")
	_, err := Output(ctx, "", "go", "build", "-o", program, "github.com/fleetprof/fleetprof/cmd/fleetprof")
	return program, err
}

// Fleet is a NATS server that syncs every write, with a store. It runs inside this process.
type Fleet struct {
	Program, NATS, Store string
	server               *server.Server
}

// NewFleet starts an empty fleet that keeps its files in a new folder below dir.
func NewFleet(program, dir string) (*Fleet, error) {
	dir, err := os.MkdirTemp(dir, "fleet")
	if err != nil {
		return nil, err
	}
	return OpenFleet(program, dir)
}

// OpenFleet starts a fleet that keeps its files in dir, where one that has stopped may have left its own.
func OpenFleet(program, dir string) (*Fleet, error) {
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, JetStream: true, StoreDir: filepath.Join(dir, "nats"), SyncAlways: true,
	})
	if err != nil {
		return nil, err
	}
	if s.Start(); !s.ReadyForConnections(time.Minute) {
		return nil, errors.New("NATS did not start")
	}
	return &Fleet{program, s.ClientURL(), filepath.Join(dir, "store"), s}, nil
}

// Stop stops NATS.
func (f *Fleet) Stop() {
	f.server.Shutdown()
	f.server.WaitForShutdown()
}

// Close stops NATS and deletes the fleet's files.
func (f *Fleet) Close() {
	f.Stop()
	_ = os.RemoveAll(filepath.Dir(f.Store))
}

// Status runs fleetprof status, with any further flags.
func (f *Fleet) Status(ctx context.Context, flags ...string) (status ledger.Status, _ error) {
	output, err := Output(ctx, "", append([]string{f.Program, "status", "--json", "--nats", f.NATS, "--store", f.Store}, flags...)...)
	if err != nil {
		return status, err
	}
	return status, json.Unmarshal([]byte(output), &status)
}

// Worker is a running fleetprof worker.
type Worker struct {
	process *exec.Cmd
	log     strings.Builder
}

// StartWorker starts a worker on the CPUs of a taskset list, and waits until it holds a shard.
func (f *Fleet) StartWorker(ctx context.Context, cpus string, flags ...string) (*Worker, error) {
	command := append([]string{"-c", cpus, f.Program, "worker", "--nats", f.NATS, "--store", f.Store, "--afdo-at", "off"}, flags...)
	w, ready := &Worker{process: exec.CommandContext(ctx, "taskset", command...)}, make(chan struct{}, 1)
	w.process.Stderr = writerFunc(func(line []byte) {
		if w.log.Write(line); strings.Contains(string(line), "took shard") && len(ready) == 0 {
			ready <- struct{}{}
		}
	})
	if err := w.process.Start(); err != nil {
		return nil, err
	}
	select {
	case <-ready:
		return w, nil
	case <-time.After(time.Minute):
		_, err := w.Stop()
		return nil, errors.Join(errors.New("the worker took no shard"), err)
	}
}

type writerFunc func([]byte)

func (w writerFunc) Write(data []byte) (int, error) {
	w(data)
	return len(data), nil
}

// Memory returns the worker's resident memory now and at its peak, in MiB.
func (w *Worker) Memory() (now, peak int, _ error) { return residentMiB(w.process.Process.Pid) }

func residentMiB(pid int) (now, peak int, _ error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, 0, err
	}
	_, lines, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscanf(lines, "%d kB\nVmRSS: %d kB", &peak, &now)
	return now >> 10, peak >> 10, err
}

// Stop ends the worker as an operator would, and returns the CPU time that it used.
func (w *Worker) Stop() (time.Duration, error) {
	if err := errors.Join(w.process.Process.Signal(syscall.SIGTERM), w.process.Wait()); err != nil {
		return 0, fmt.Errorf("the worker: %w\n%s", err, &w.log)
	}
	return w.process.ProcessState.UserTime() + w.process.ProcessState.SystemTime(), nil
}

// Contents is what the samples table of a store holds.
type Contents struct {
	Rows, Samples, Stacks int64
	// Frames counts the physical frames of every sample.
	Frames int64
}

// Read counts the contents of a store in a folder.
func Read(ctx context.Context, folder string) (c Contents, _ error) {
	stacks := map[int64]bool{}
	request := archive.Request{Table: archive.Samples, ByMinute: true, Columns: []string{"samples", "frame_kinds", "stack_id"}}
	err := archive.Scan(ctx, store.Folder(folder), request, func(record arrow.Record) error {
		samples, kinds, ids := columns.Named(record, "samples"), columns.Named(record, "frame_kinds"), columns.Named(record, "stack_id")
		for row := range int(record.NumRows()) {
			c.Rows, c.Samples = c.Rows+1, c.Samples+samples.Int64(row)
			c.Frames += samples.Int64(row) * int64(len(kinds.Text(row))-strings.Count(kinds.Text(row), "i"))
			stacks[ids.Int64(row)] = true
		}
		return nil
	})
	c.Stacks = int64(len(stacks))
	return c, err
}
