package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/cmd/internal/terminal"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/autofdo/derive"
	"github.com/fleetprof/fleetprof/internal/autofdo/kernel"
	"github.com/fleetprof/fleetprof/internal/autofdo/nightly"
	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/sinks/afdo"
	"github.com/fleetprof/fleetprof/stages"
)

type afdoCreateFlags struct {
	inputs                inputFlags
	binary, event, output string
	byName                bool
	format                afdo.Format
	store, selector       string
	from, to              string
	previous              afdoPrevious
}

func afdoCreateCommand() *cobra.Command {
	flags := afdoCreateFlags{format: afdo.Gcov3}
	cmd := &cobra.Command{
		Use:   "create [INPUT...] --binary FILE-OR-NAME -o FILE",
		Short: "Make a binary's profile from captures or from the store",
		Long: `Makes the profile that gcc -fauto-profile or clang -fprofile-sample-use reads, from
branch stacks if the samples have them, and from plain samples if not. With no INPUT,
the samples come from the store.

A file for --binary means exactly that build. A name means all releases of the program,
with their counts moved to the lines of the newest.

Samples of a build that was itself optimized with a profile only revise the last good
profile, where the workload has changed. See --previous.

` + inputHelp,
		Example: `  fleetprof afdo create perf.data --binary ./app -o app.afdo
  fleetprof afdo create --binary app --select 'service=api,arch=arm64' --from now-7d --format llvm -o app.llvm`,
		RunE: flags.run,
	}
	flags.inputs.register(cmd)
	registerAFDOOutput(cmd, &flags.output)
	cmd.Flags().StringVar(&flags.binary, "binary", "", "the sampled program or library: its `FILE`, or its name, path on the hosts or build ID")
	cobra.CheckErr(cmd.MarkFlagRequired("binary"))
	cmd.Flags().BoolVar(&flags.byName, "by-name", false, "take --binary as a name even if there is such a file")
	cmd.Flags().Var((*afdoFormatFlag)(&flags.format), "format", "gcov3 (GCC 16 and later), gcov2 (GCC 12 to 15) or llvm (clang)")
	cmd.Flags().StringVar(&flags.event, "event", "", "`EVENT` to use (default: the one that says most about execution)")
	cmd.Flags().StringVar(&flags.store, "store", "fleetprof-data", "`FOLDER` or s3:// URL to read when there is no INPUT")
	cmd.Flags().StringVar(&flags.selector, "select", "", "`SELECTOR` for the rows of the store")
	cmd.Flags().StringVar(&flags.from, "from", "", "`TIME` of the first rows of the store, such as now-7d or a date")
	cmd.Flags().StringVar(&flags.to, "to", "", "`TIME` before which they stop")
	flags.previous.register(cmd)
	return cmd
}

func (f *afdoCreateFlags) run(cmd *cobra.Command, args []string) error {
	wanted, err := f.wanted()
	if err != nil {
		return err
	}
	var counts derive.Counts
	var in *inputs
	if len(args) > 0 {
		in, err = f.countCaptures(cmd, args, &counts, wanted)
	} else {
		in, err = f.countStore(cmd, &counts, wanted)
	}
	if in != nil {
		defer in.Close()
	}
	if err != nil {
		return err
	}
	result, err := counts.Derive(cmd.Context(), in.symbolizer, wanted, derive.Options{Event: f.event, Previous: f.previous.finder(cmd, in.symbolizer, wanted)})
	if err != nil {
		return fmt.Errorf("no profile for %s: %s", f.binary, safetext.Printable(err.Error()))
	}
	if err := writeAFDO(cmd, f.output, result.Profile(f.format), f.format); err != nil {
		return err
	}
	f.summarize(cmd.ErrOrStderr(), result)
	return in.failure()
}

// wanted reads --binary. A file there also serves as symbols.
func (f *afdoCreateFlags) wanted() (derive.Wanted, error) {
	wanted := derive.Wanted{Name: f.binary}
	if info, err := os.Stat(f.binary); f.byName || err != nil || info.IsDir() {
		return wanted, nil
	}
	image, err := elfimage.Open(f.binary)
	if errors.Is(err, elfimage.ErrNotELF) {
		return wanted, fmt.Errorf("%w; give the uncompressed binary, or add --by-name", err)
	} else if err != nil {
		return wanted, err
	}
	defer image.Close()
	wanted.BuildID = image.ID()
	f.inputs.symbols.paths = append(f.inputs.symbols.paths, f.binary)
	return wanted, nil
}

func (f *afdoCreateFlags) countCaptures(cmd *cobra.Command, args []string, counts *derive.Counts, wanted derive.Wanted) (*inputs, error) {
	for _, flag := range []string{"select", "from", "to"} {
		if cmd.Flags().Changed(flag) {
			return nil, command.Usagef("--%s chooses rows of the store, and cannot go with INPUT", flag)
		}
	}
	f.inputs.labels = []string{kernel.Label + "=" + kernel.LabelValue} // Nothing is stored, so its rows cost little.
	in, err := f.inputs.open(cmd, args, nil)
	if err != nil {
		return nil, err
	}
	processor := stages.NewProcessor(in.symbolizer)
	processor.NoInline, processor.NoDemangle = true, true // Only the addresses are needed.
	_, err = in.tally(cmd.Context(), processor, func(tally *aggregate.Tally) error {
		for _, date := range tally.Dates() {
			for record := range tally.Code(date) {
				counts.AddWanted(record, wanted)
			}
		}
		return nil
	})
	terminal.PrintGuesses(in.stderr, in.guesses)
	return in, err
}

func (f *afdoCreateFlags) request() (request archive.Request, err error) {
	request.Table = archive.Code
	if request.Select, err = selector.Parse(f.selector); err != nil {
		return request, command.Usagef("--select: %w", err)
	}
	now := time.Now()
	if f.from != "" {
		if request.From, err = query.ParseTime(f.from, now); err != nil {
			return request, command.Usagef("--from: %w", err)
		}
	}
	if f.to != "" {
		if request.To, err = query.ParseTime(f.to, now); err != nil {
			return request, command.Usagef("--to: %w", err)
		}
		if !request.From.Before(request.To) {
			return request, command.Usagef("--from %s is not before --to %s", f.from, f.to)
		}
	}
	request.From = request.From.Truncate(time.Hour) // Rows are hourly, and one that overlaps the range counts.
	return request, nil
}

func (f *afdoCreateFlags) countStore(cmd *cobra.Command, counts *derive.Counts, wanted derive.Wanted) (*inputs, error) {
	request, err := f.request()
	if err != nil {
		return nil, err
	}
	bucket, err := query.OpenStore(cmd.Context(), f.store)
	if err != nil {
		return nil, err
	}
	f.previous.store = bucket
	if dates, err := archive.Dates(cmd.Context(), bucket, archive.Code); err != nil {
		return nil, err
	} else if len(dates) == 0 {
		return nil, fmt.Errorf("the store %s has no samples; give a capture as INPUT, or another --store", f.store)
	}
	in, err := f.inputs.open(cmd, nil, bucket)
	if err != nil {
		return nil, err
	}
	return archive.Restarting(func() (*inputs, error) {
		*counts = derive.Counts{}
		return in, archive.Scan(cmd.Context(), bucket, request, func(record arrow.Record) error {
			counts.AddWanted(record, wanted)
			return nil
		})
	})
}

func (f *afdoCreateFlags) summarize(w io.Writer, r *derive.Result) {
	kind := "plain"
	if r.BranchStacks {
		kind = "branch-stack"
	}
	fmt.Fprintf(w, "Wrote %s (%s): %s from %s of %s, %s of them in code with source lines.\n",
		safetext.Printable(f.output), f.format, terminal.Counted(int64(r.Functions), "function"),
		terminal.Counted(r.Samples, kind+" sample"), safetext.Printable(r.Event), terminal.Percent(r.Used(), r.Samples))
	for _, build := range r.Builds {
		if build.LeftOut != "" {
			fmt.Fprintf(w, "warning: left out %s of build %s: %s\n", terminal.Counted(build.Samples, "sample"), build.BuildID, safetext.Printable(build.LeftOut))
		}
	}
	f.previous.summarize(w, r)
	if r.Used() < nightly.DefaultMinSamples {
		fmt.Fprintf(w, "warning: under %d samples may make code slower; record for longer\n", nightly.DefaultMinSamples)
	}
	if native := r.NativeFormat(); native != f.format {
		fmt.Fprintf(w, "warning: the compiler that built this binary reads only --format %s\n", native)
	}
}
