package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/internal/store/storeurl"
	"github.com/fleetprof/fleetprof/symbolize"
)

func symbolsMissingCommand() *cobra.Command {
	var where symbolStoreFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "missing",
		Short: "Rank the binaries without names by the samples that they cost",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			from, err := where.open(cmd)
			if err != nil {
				return err
			}
			report, err := from.missing(cmd.Context())
			switch {
			case err != nil:
				return err
			case asJSON:
				return json.NewEncoder(cmd.OutOrStdout()).Encode(report)
			case len(report.Binaries) == 0:
				fmt.Fprintf(cmd.ErrOrStderr(), "No binary lacks names in the store's %s.\n", counted(report.Samples, "sample"))
				return nil
			default:
				return printMissing(cmd.OutOrStdout(), report)
			}
		},
	}
	where.register(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func printMissing(w io.Writer, report archive.MissingReport) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SAMPLES\tSHARE\tAS LEAF\tBUILD ID\tBINARY\tNEXT STEP")
	for _, m := range report.Binaries {
		fmt.Fprintf(table, "%d\t%s\t%d\t%s\t%s\t%s\n",
			m.Samples, percent(m.Samples, report.Samples), m.LeafSamples, cmp.Or(m.BuildID, "-"), printable(m.Binary), m.NextStep)
	}
	return table.Flush()
}

func symbolsRepairCommand() *cobra.Command {
	var location string
	var symbols symbolFlags
	cmd := &cobra.Command{
		Use:   "repair",
		Short: "Give archived rows the names from symbols that came later",
		Long: `Names the frames of archived samples, roll-ups included, from the files that the store and --symbols
now have. Totals do not change, and queries are right throughout. It is safe to interrupt and to repeat.

A stack that was cut short for want of a binary stays cut: its stack words are not kept.`,
		Example: "  fleetprof symbols add app.debug && fleetprof symbols repair",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			bucket, err := storeurl.Open(cmd.Context(), location)
			if err != nil {
				return err
			}
			options := symbols.options()
			options.Store = bucket
			symbolizer, err := symbolize.New(options)
			if err != nil {
				return err
			}
			defer symbolizer.Close()
			repaired, err := maintain.Repair(cmd.Context(), bucket, symbolizer)
			if err == nil {
				printRepaired(cmd.ErrOrStderr(), repaired)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&location, "store", "fleetprof-data", "`FOLDER` or s3:// URL of the store")
	symbols.register(cmd)
	return cmd
}

func printRepaired(w io.Writer, repaired maintain.Repaired) {
	if repaired.Files == 0 {
		fmt.Fprintln(w, "No archived frame gains from the symbols at hand. 'fleetprof symbols missing' lists what is lacking.")
		return
	}
	fmt.Fprintf(w, "Repaired the names of %s in %s.\n", counted(repaired.Samples, "sample"), counted(int64(repaired.Files), "file"))
	if repaired.StillCut > 0 {
		fmt.Fprintf(w, "Cut stacks stay cut (%s), since stack words are not kept.\n", counted(repaired.StillCut, "sample"))
	}
}
