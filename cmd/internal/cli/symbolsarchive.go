package cli

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/terminal"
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
				fmt.Fprintf(cmd.ErrOrStderr(), "No binary lacks names in the store's %s.\n", terminal.Counted(report.Samples, "sample"))
				return nil
			default:
				return terminal.PrintMissing(cmd.OutOrStdout(), report)
			}
		},
	}
	where.register(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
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
				terminal.PrintRepaired(cmd.ErrOrStderr(), repaired)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&location, "store", "fleetprof-data", "`FOLDER` or s3:// URL of the store")
	symbols.register(cmd)
	return cmd
}
