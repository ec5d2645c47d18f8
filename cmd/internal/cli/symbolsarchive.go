package cli

import (
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/cmd/internal/terminal"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/internal/publish/httpapi"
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
	var where symbolStoreFlags
	var symbols symbolFlags
	cmd := &cobra.Command{
		Use:   "repair",
		Short: "Give archived rows the names from symbols that came later",
		Long: `Names the frames of archived samples, roll-ups included, from the files that the store and --symbols
now have. Totals do not change, and queries are right throughout. It is safe to interrupt and to repeat.
With --server the server does the work, from the files that the store has.

A stack that was cut short for want of a binary stays cut: its stack words are not kept.`,
		Example: "  fleetprof symbols add app.debug && fleetprof symbols repair",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			repaired, err := repairNames(cmd, &where, &symbols)
			if err == nil {
				terminal.PrintRepaired(cmd.ErrOrStderr(), repaired)
			}
			return err
		},
	}
	where.register(cmd)
	symbols.register(cmd)
	return cmd
}

func repairNames(cmd *cobra.Command, where *symbolStoreFlags, symbols *symbolFlags) (repaired maintain.Repaired, _ error) {
	if command.Typed(cmd, "server") && command.Typed(cmd, "symbols") {
		return repaired, command.Usagef("a server cannot read --symbols; first store them with 'fleetprof symbols add --server'")
	}
	// FLEETPROF_SERVER may be set for other commands, so it counts only where nothing local is meant.
	nothingLocal := !cmd.Flags().Changed("store") && len(symbols.paths) == 0 && where.isAbsentFolder()
	if where.server.URL != "" && (command.Typed(cmd, "server") || nothingLocal) {
		server, err := where.server.Client()
		if err == nil {
			err = server.Call(cmd.Context(), http.MethodPost, httpapi.RepairRoute, nil, &repaired)
		}
		return repaired, err
	}
	where.warnIfAbsent(cmd)
	bucket, err := storeurl.Open(cmd.Context(), where.store)
	if err != nil {
		return repaired, err
	}
	options := symbols.options()
	options.Store = bucket
	symbolizer, err := symbolize.New(options)
	if err != nil {
		return repaired, err
	}
	defer symbolizer.Close()
	return maintain.Repair(cmd.Context(), bucket, symbolizer)
}
