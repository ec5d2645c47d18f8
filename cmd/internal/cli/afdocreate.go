package cli

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/cmd/internal/ondemand"
	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/cmd/internal/target"
	"github.com/fleetprof/fleetprof/cmd/internal/terminal"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/autofdo/derive"
	"github.com/fleetprof/fleetprof/internal/autofdo/kernel"
	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/sinks/afdo"
	"github.com/fleetprof/fleetprof/stages"
)

type afdoCreateFlags struct {
	inputs                inputFlags
	binary, event, output string
	byName, empty         bool
	format                createFormatFlag
	server                target.Server
	store, selector       string
	from, to              string
	previous              afdoPrevious
}

// createFormatFlag is a compiler's format or BOLT's, as the value of a flag.
type createFormatFlag struct{ ondemand.Format }

func (f *createFormatFlag) String() string { return string(f.Format) }

func (*createFormatFlag) Type() string { return "format" }

func (f *createFormatFlag) Set(name string) (err error) {
	f.Format, err = ondemand.ParseFormat(name)
	return err
}

func afdoCreateCommand() *cobra.Command {
	flags := afdoCreateFlags{format: createFormatFlag{ondemand.Format(afdo.Gcov3)}}
	cmd := &cobra.Command{
		Use:   "create [INPUT...] --binary FILE-OR-NAME -o FILE",
		Short: "Make a binary's profile from captures, the store or a server",
		Long: `Makes the profile that gcc -fauto-profile, clang -fprofile-sample-use or llvm-bolt -pa
reads, from branch stacks if the samples have them, and from plain samples if not. With
no INPUT, the samples come from the store, or a server makes the profile from its own.
The output is then left untouched if it holds that profile already.

A file for --binary means exactly that build. A name means all releases of the program,
with their counts moved to the lines of the newest.

Samples of a build that was itself optimized with a profile only revise the last good
profile, where the workload has changed. See --previous.

` + inputHelp,
		Example: `  fleetprof afdo create perf.data --binary ./app -o app.afdo
  fleetprof afdo create --binary app --select 'service=api,arch=arm64' --from now-7d --format llvm -o app.llvm
  fleetprof afdo create --server profiles:4040 --binary ./app --format bolt -o app.bolt
  fleetprof afdo create --empty -o control.afdo`,
		RunE: flags.run,
	}
	flags.inputs.register(cmd)
	registerAFDOOutput(cmd, &flags.output)
	cmd.Flags().StringVar(&flags.binary, "binary", "", "the sampled program or library: its `FILE`, or its name, path on the hosts or build ID")
	cmd.Flags().BoolVar(&flags.empty, "empty", false, "write an empty profile, as the control of a measurement; it needs no --binary")
	cmd.Flags().BoolVar(&flags.byName, "by-name", false, "take --binary as a name even if there is such a file")
	cmd.Flags().Var(&flags.format, "format", "gcov3 (GCC 16 and later), gcov2 (GCC 12 to 15), llvm (clang) or bolt")
	cmd.Flags().StringVar(&flags.event, "event", "", "`EVENT` to use (default: the one that says most about execution)")
	cmd.Flags().StringVar(&flags.store, "store", "fleetprof-data", "`FOLDER` or s3:// URL to read when there is no INPUT")
	cmd.Flags().StringVar(&flags.selector, "select", "", "`SELECTOR` for the rows of the store")
	cmd.Flags().StringVar(&flags.from, "from", "", "`TIME` of the first rows of the store, such as now-7d or a date")
	cmd.Flags().StringVar(&flags.to, "to", "", "`TIME` before which they stop")
	flags.previous.register(cmd)
	flags.server.Register(cmd)
	return cmd
}

func (f *afdoCreateFlags) run(cmd *cobra.Command, args []string) error {
	switch {
	case f.empty && len(args) > 0:
		return command.Usagef("--empty reads no samples, and cannot go with INPUT")
	case f.empty:
		return f.write(cmd, ondemand.Control(f.format.Format))
	case f.binary == "":
		return command.Usagef("give --binary, with the sampled program's file, name or build ID")
	}
	wanted, err := f.wanted()
	if err != nil {
		return err
	}
	request := &ondemand.Request{Wanted: wanted, Event: f.event, Format: f.format.Format}
	f.previous.apply(cmd, request)
	var counts *derive.Counts
	var in *inputs
	switch {
	case len(args) > 0:
		counts = &derive.Counts{}
		in, err = f.countCaptures(cmd, args, counts, wanted)
	case f.usesServer(cmd):
		return f.askServer(cmd, request)
	default:
		in, counts, err = f.countStore(cmd, request)
	}
	if in != nil {
		defer in.Close()
	}
	if err != nil {
		return err
	}
	profile, err := request.Make(cmd.Context(), counts, in.symbolizer)
	if err != nil {
		return errors.New(safetext.Printable(err.Error()))
	}
	if err := f.write(cmd, profile); err != nil {
		return err
	}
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

func (f *afdoCreateFlags) countStore(cmd *cobra.Command, request *ondemand.Request) (*inputs, *derive.Counts, error) {
	rows, err := ondemand.ParseRows(f.selector, f.from, f.to, time.Now())
	if err != nil {
		return nil, nil, blameFlag(err)
	}
	if request.Store, err = query.OpenStore(cmd.Context(), f.store); err != nil {
		return nil, nil, err
	}
	if dates, err := archive.Dates(cmd.Context(), request.Store, archive.Code.WithRollUps()...); err != nil {
		return nil, nil, err
	} else if len(dates) == 0 {
		return nil, nil, fmt.Errorf("the store %s has no samples; give a capture as INPUT, or another --store", f.store)
	}
	in, err := f.inputs.open(cmd, nil, request.Store)
	if err != nil {
		return nil, nil, err
	}
	counts, err := archive.Restarting(func() (*derive.Counts, error) { return request.Count(cmd.Context(), rows, 0) })
	return in, counts, err
}

func (f *afdoCreateFlags) write(cmd *cobra.Command, profile *ondemand.Profile) error {
	if err := writeResult(cmd, f.output, profile.Write); err != nil {
		return err
	}
	f.summarize(cmd, "Wrote", profile)
	return nil
}

func (f *afdoCreateFlags) summarize(cmd *cobra.Command, verb string, profile *ondemand.Profile) {
	summary := fmt.Sprintf("%s %s (%s): %s.", verb, f.output, f.format.Format, profile.Summary)
	for _, line := range append([]string{summary}, profile.Notes...) {
		fmt.Fprintln(cmd.ErrOrStderr(), safetext.Printable(line))
	}
}
