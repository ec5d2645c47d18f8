package cli

import (
	"fmt"
	"io"
	"math"
	"text/tabwriter"

	"github.com/ianlancetaylor/demangle"
	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/cmd/internal/ondemand"
	"github.com/fleetprof/fleetprof/cmd/internal/terminal"
	"github.com/fleetprof/fleetprof/internal/autofdo/derive"
	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/symbolize"
)

const staleShown = 20

type afdoCheckFlags struct {
	symbols        symbolFlags
	binary, output string
	minFit         float64
	asJSON         bool
}

func afdoCheckCommand() *cobra.Command {
	var flags afdoCheckFlags
	cmd := &cobra.Command{
		Use:   "check PROFILE --binary FILE",
		Short: "Say how much of a profile still fits a build",
		Long: `Compares a profile with the lines, blocks and calls of a build, which need not have been
sampled. It prints the share of the counts that still lie on their code, and the functions
that hold the others. It exits with 1 if that share is under --min-fit.

With -o it writes the profile with its counts moved to the lines of that build, and the
exit status is about the share that could be kept.`,
		Example: "  fleetprof afdo check app.afdo --binary build/app --min-fit 95\n  fleetprof afdo check app.afdo --binary build/app -o moved.afdo",
		Args:    cobra.ExactArgs(1),
		RunE:    flags.run,
	}
	flags.symbols.register(cmd)
	cmd.Flags().StringVar(&flags.binary, "binary", "", "`FILE` of the program or library, built with -g1 or more")
	cobra.CheckErr(cmd.MarkFlagRequired("binary"))
	cmd.Flags().Float64Var(&flags.minFit, "min-fit", ondemand.MinFitPercent, "`PERCENT` of the counts that must fit")
	cmd.Flags().StringVarP(&flags.output, "output", "o", "", "`FILE` to write the moved profile to")
	cmd.Flags().BoolVar(&flags.asJSON, "json", false, "print JSON, with every stale function")
	return cmd
}

func (f *afdoCheckFlags) run(cmd *cobra.Command, args []string) error {
	if !(f.minFit >= 0 && f.minFit <= 100) {
		return command.Usagef("--min-fit %v is not a percentage from 0 to 100", f.minFit)
	}
	if f.output == "-" {
		return command.Usagef("-o needs a file, since the report goes to standard output")
	}
	profile, format, err := readAFDO(cmd, args[0])
	if err != nil {
		return err
	}
	if profile.Empty() {
		return fmt.Errorf("%s has no counts, so nothing of it fits; make one with 'fleetprof afdo create'", args[0])
	}
	build, symbolizer, err := f.open()
	if err != nil {
		return err
	}
	defer symbolizer.Close()
	fit, moved, err := derive.Check(cmd.Context(), symbolizer, profile, build)
	if err != nil {
		return fmt.Errorf("cannot check against %s: %s", f.binary, safetext.Printable(err.Error()))
	}
	if f.asJSON {
		err = terminal.PrintJSON(cmd.OutOrStdout(), fit)
	} else {
		err = printFit(cmd.OutOrStdout(), fit)
	}
	if err != nil {
		return err
	}
	share, advice := fit.Share, "sample this build, or move the counts with -o"
	if f.output != "" {
		share, advice = moved.Share, "nothing was written; sample this build"
	}
	if 100*share < f.minFit || f.output != "" && moved.Profile.Empty() {
		return fmt.Errorf("%s of the counts suit %s, where --min-fit asks for %v%%; %s", percentOf(share), f.binary, f.minFit, advice)
	}
	if f.output == "" {
		return nil
	}
	if err := writeAFDO(cmd, f.output, moved.Profile, format); err != nil {
		return err
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "Wrote %s (%s) with %s of the counts.\n", safetext.Printable(f.output), format, percentOf(share))
	return nil
}

func (f *afdoCheckFlags) open() (*derive.Build, *symbolize.Symbolizer, error) {
	image, err := elfimage.Open(f.binary)
	if err != nil {
		return nil, nil, err
	}
	defer image.Close()
	options := f.symbols.options()
	options.Paths, options.Local = append(options.Paths, f.binary), true
	symbolizer, err := symbolize.New(options)
	return &derive.Build{BuildID: image.ID(), Path: f.binary}, symbolizer, err
}

func percentOf(share float64) string {
	const whole = 1e9
	return terminal.Percent(int64(math.Round(share*whole)), whole)
}

func printFit(w io.Writer, fit *derive.Fit) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%s of the counts fit build %s.\n", percentOf(fit.Share), fit.BuildID)
	if len(fit.Stale) > 0 {
		fmt.Fprintln(table, "\nLOST\tREASON\tFUNCTION")
	}
	for _, stale := range fit.Stale[:min(len(fit.Stale), staleShown)] {
		fmt.Fprintf(table, "%s\t%s\t%s\n", percentOf(stale.Share), stale.Reason, terminal.Clipped(demangle.Filter(stale.Name, demangle.NoParams, demangle.NoTemplateParams)))
	}
	if more := len(fit.Stale) - staleShown; more > 0 {
		fmt.Fprintf(table, "and %d more; --json lists all\n", more)
	}
	return table.Flush()
}
