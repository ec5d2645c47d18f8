package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/agentcli"
	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/cmd/internal/terminal"
	"github.com/fleetprof/fleetprof/ingest/agent"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/storeurl"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/stages"
	"github.com/fleetprof/fleetprof/symbolize"
)

// recordQueue is how many batches may wait for the pipeline before sampling does.
const recordQueue = 64

type recordFlags struct {
	sampling agentcli.SamplingFlags
	symbols  symbolFlags
	queue    queueFlags
}

func recordCommand() *cobra.Command {
	var flags recordFlags
	cmd := &cobra.Command{
		Use:   "record [flags] -- COMMAND [ARGUMENT...]",
		Short: "Sample one command, and run the whole pipeline on it",
		Long: `Runs a command, samples it with all its threads and children, and runs the whole
pipeline on the samples. It needs no perf, no root and no frame pointers.

The command keeps its standard streams and gets our signals, so Ctrl-C ends it and
still gives a profile. If it fails, the profile is kept and the exit status is 1.`,
		Example: `  fleetprof record -- ./my-program --its-flag
  fleetprof record --store /data/profiles --label version=1.2 -F 4999 -- make -j8`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("give the command to sample, as in: fleetprof record -- ./my-program")
			}
			return nil
		},
		RunE: flags.run,
	}
	cmd.Flags().SetInterspersed(false)
	flags.sampling.Register(cmd, 997, 32<<10)
	flags.symbols.register(cmd)
	flags.queue.register(cmd)
	return cmd
}

func (f *recordFlags) run(cmd *cobra.Command, args []string) error {
	sampling, err := f.sampling.Sampling()
	if err != nil {
		return err
	}
	child := exec.Command(args[0], args[1:]...)
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	if child.Err != nil {
		return notFound(args[0], child.Err)
	}
	bucket, err := storeurl.Open(cmd.Context(), f.queue.store)
	if err != nil {
		return err
	}
	options := f.symbols.options()
	options.Store, options.Local = bucket, true
	symbolizer, err := symbolize.New(options)
	if err != nil {
		return err
	}
	defer symbolizer.Close()

	// From here on signals are for the command, and our work ends when it does.
	cmd.SetContext(context.WithoutCancel(cmd.Context()))
	r := &recorder{cmd: cmd, child: child, sampling: sampling, bucket: bucket}
	pipeline := newPipeline(cmd, &f.queue, bucket, symbolizer, r.summarize)
	if err := pipeline.Run(cmd.Context(), r.record); err != nil {
		return err
	}
	if state := child.ProcessState; !state.Success() && !r.interrupted {
		return fmt.Errorf("%s ended with %s", terminal.ShortName(args[0]), state)
	}
	return nil
}

func notFound(name string, cause error) error {
	if info, err := os.Stat(name); err == nil && !info.IsDir() && filepath.Base(name) == name {
		return command.Usagef("%s is not on PATH; for the file in this folder, write ./%[1]s", safetext.Printable(name))
	}
	return cause
}

// recorder is a command as a source of batches.
type recorder struct {
	cmd      *cobra.Command
	child    *exec.Cmd
	sampling agent.Sampling
	bucket   store.Bucket

	report      agent.Report
	took        time.Duration
	interrupted bool
}

// record queues batches, since the pipeline pauses to index a large binary and the kernel's buffers would not last that long.
func (r *recorder) record(ctx context.Context, emit func(*batch.Batch) error) error {
	waiting, sampled := make(chan *batch.Batch, recordQueue), make(chan error, 1)
	go func() {
		defer close(waiting)
		sampled <- r.sample(ctx, func(b *batch.Batch) error {
			waiting <- b
			return ctx.Err()
		})
	}()
	var err error
	for b := range waiting {
		if err == nil {
			err = emit(b)
		}
	}
	return cmp.Or(err, <-sampled)
}

func (r *recorder) sample(ctx context.Context, emit func(*batch.Batch) error) (err error) {
	signals, began := catchSignals(), time.Now()
	r.report, err = agent.Record(r.child, agent.RecordOptions{
		Sampling: r.sampling, Emit: emit,
		Started: func(child *os.Process) {
			signals.relay(child)
			agentcli.WakePromptly(r.sampling)
		},
		Binary: func(buildID, name, path string) error { return r.keep(ctx, buildID, name, path) },
	})
	r.took, r.interrupted = time.Since(began), signals.stop()
	return err
}

// keep stores a binary while we hold it. By its name the pipeline would not find the vDSO, nor one that is gone or replaced.
func (r *recorder) keep(ctx context.Context, buildID, name, path string) error {
	_, err := symbolize.Add(ctx, r.bucket, symbolize.Source{BuildID: buildID, Name: filepath.Base(name), Path: path})
	if errors.Is(err, symbolize.ErrRejected) { // The summary lists what has no names.
		return nil
	}
	return err
}

func (r *recorder) summarize(stats stages.Stats) {
	w := r.cmd.ErrOrStderr()
	for _, warning := range r.report.Warnings {
		fmt.Fprintf(w, "warning: %s\n", safetext.Printable(warning))
	}
	fmt.Fprintf(w, "\nTook %s of %s in %s.\n", terminal.Counted(r.report.Samples, "sample"), terminal.ShortName(r.child.Args[0]), r.took.Round(time.Millisecond))
	if r.report.UserOnly {
		fmt.Fprintln(w, "Time in the kernel is left out. Root, CAP_PERFMON or the sysctl kernel.perf_event_paranoid=1 includes it.")
	}
	if r.report.Samples == 0 {
		fmt.Fprintln(w, "It used too little CPU time to be sampled, so nothing was stored. Give it more work, or raise --frequency.")
	}
	terminal.PrintSummary(w, stats)
}
