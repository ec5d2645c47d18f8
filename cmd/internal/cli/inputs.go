package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/cmd/internal/local"
	"github.com/fleetprof/fleetprof/cmd/internal/terminal"
	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/stages"
	"github.com/fleetprof/fleetprof/symbolize"
)

// inputHelp describes INPUT for each command that takes it.
const inputHelp = `INPUT is a capture or a profile (plain, gzip or zstd), a folder of them, or - for
standard input. ELF files in such a folder serve as symbols.`

// inputFlags are the flags of every command that reads local captures.
type inputFlags struct {
	symbols        symbolFlags
	labels         []string
	kallsyms       string
	keepStackBytes bool
}

func (f *inputFlags) register(cmd *cobra.Command) {
	f.symbols.register(cmd)
	cmd.Flags().StringVar(&f.kallsyms, "kallsyms", "", "copy of the host's /proc/kallsyms in `FILE`, to name kernel frames")
	cmd.Flags().BoolVar(&f.keepStackBytes, "keep-stack-bytes", false, "do not scrub registers and stacks; for debugging, since they may hold secrets")
}

// registerLabels adds --label, for the commands whose samples are stored.
func (f *inputFlags) registerLabels(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.labels, "label", nil, "`KEY=VALUE` to put on every sample; service and host set those columns (repeats)")
}

// inputs is the captures of one command, and the symbolizer that finds their binaries.
type inputs struct {
	captures   []string
	options    ingest.Options
	symbolizer *symbolize.Symbolizer
	stderr     io.Writer

	// What reading has found so far.
	read, failed int
	samples      int64
	lost         int64
	mu           sync.Mutex
	// guesses holds how each mapped path without a build ID was matched.
	guesses map[string]string
}

// open finds the captures among args. The symbolizer also looks in symbolStore, which may be nil.
// The caller closes the result.
func (f *inputFlags) open(cmd *cobra.Command, args []string, symbolStore symbolize.Bucket) (*inputs, error) {
	labels, err := command.ParseLabels(f.labels)
	if err != nil {
		return nil, err
	}
	captures, binaries, err := ingest.Expand(args)
	if err != nil {
		return nil, err
	}
	options := f.symbols.options()
	options.Paths, options.Store, options.Local = append(options.Paths, binaries...), symbolStore, true
	symbolizer, err := symbolize.New(options)
	if err != nil {
		return nil, err
	}
	in := &inputs{captures: captures, symbolizer: symbolizer, stderr: cmd.ErrOrStderr(), guesses: map[string]string{}}
	in.options = ingest.Options{
		Labels: labels, Identify: in.identify, IdentifyInArchive: symbolizer.IdentifyInArchive,
		Kallsyms: f.kallsyms, Local: true, Cache: options.Cache, KeepStackBytes: f.keepStackBytes,
	}
	return in, nil
}

func (in *inputs) Close() error { return in.symbolizer.Close() }

func (in *inputs) identify(mappedPath string, arch batch.Arch) string {
	buildID, how := in.symbolizer.Identify(mappedPath, arch)
	if buildID != "" {
		in.mu.Lock()
		defer in.mu.Unlock()
		in.guesses[mappedPath] = how
	}
	return buildID
}

// each reads the captures in turn, and hands their batches to emit. It ends at
// the first error of emit. A capture that cannot be read fails alone, unless it
// is the only one: finish the work, and then return [inputs.failure].
func (in *inputs) each(ctx context.Context, emit func(*batch.Batch) error) error {
	for _, capture := range in.captures {
		var emitError error
		options, bar := in.options, terminal.NewProgress(in.stderr, inputName(capture))
		options.Progress = bar.Set
		report, err := ingest.ReadFile(ctx, capture, options, func(b *batch.Batch) error {
			emitError = emit(b)
			return emitError
		})
		bar.Finish()
		for _, warning := range report.Warnings {
			fmt.Fprintf(in.stderr, "warning: %s: %s\n", inputName(capture), safetext.Printable(warning))
		}
		in.samples, in.lost = in.samples+report.Samples, in.lost+report.Lost
		switch {
		case err == nil:
			in.read++
		case emitError != nil || ctx.Err() != nil || len(in.captures) == 1:
			return cmp.Or(emitError, err)
		default:
			fmt.Fprintf(in.stderr, "error: %s\n", safetext.Printable(err.Error()))
			in.failed++
		}
	}
	if in.read == 0 {
		return cmp.Or(in.failure(), errors.New("there is no capture among the inputs; give a perf.data file, a profile, or a folder that has some"))
	}
	return nil
}

// inputName returns a capture as messages call it.
func inputName(capture string) string {
	if capture == "-" {
		return "standard input"
	}
	return safetext.Printable(capture)
}

// failure returns an error if any capture could not be read.
func (in *inputs) failure() error {
	if in.failed == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d inputs could not be read; the lines above say why", in.failed, len(in.captures))
}

// summarize reports what was read, how well it was unwound and named, and how to do better.
func (in *inputs) summarize(stats stages.Stats) {
	fmt.Fprintf(in.stderr, "Read %s from %s.\n", terminal.Counted(in.samples, "sample"), terminal.Counted(int64(in.read), "input"))
	terminal.PrintSummary(in.stderr, stats)
	terminal.PrintGuesses(in.stderr, in.guesses)
}

// tally counts the captures with no NATS and no store, as [local.Tally] does.
func (in *inputs) tally(ctx context.Context, processor *stages.Processor, drain func(*aggregate.Tally) error) (stages.Stats, error) {
	in.options.Anonymous = true
	return local.Tally(ctx, in.each, processor, drain)
}
