package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/cmd/internal/terminal"
	"github.com/fleetprof/fleetprof/internal/autofdo/nightly"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
)

func afdoListCommand() *cobra.Command {
	var where symbolStoreFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the published profiles, and the programs that the last night skipped",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			listing, err := listAFDO(cmd.Context(), &where)
			if err != nil {
				return err
			}
			for _, cause := range listing.Unreadable {
				fmt.Fprintf(cmd.ErrOrStderr(), "warning: %s\n", safetext.Printable(cause))
			}
			switch {
			case asJSON:
				return terminal.PrintJSON(cmd.OutOrStdout(), listing)
			case len(listing.Profiles)+len(listing.Skipped)+len(listing.Unreadable) == 0:
				fmt.Fprintln(cmd.ErrOrStderr(), "No night has had any samples yet. 'fleetprof afdo create' makes a profile now.")
				return nil
			default:
				return printAFDO(cmd.OutOrStdout(), listing)
			}
		},
	}
	where.register(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, with the whole manifests")
	return cmd
}

func listAFDO(ctx context.Context, where *symbolStoreFlags) (*nightly.Listing, error) {
	if where.server.URL != "" {
		server, err := where.server.Client()
		if err != nil {
			return nil, err
		}
		listing := new(nightly.Listing)
		return listing, server.Call(ctx, http.MethodGet, "/api/v1/afdo", nil, listing)
	}
	bucket, err := query.OpenStore(ctx, where.store)
	if err != nil {
		return nil, err
	}
	return nightly.List(ctx, bucket)
}

func printAFDO(w io.Writer, l *nightly.Listing) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "BINARY\tARCH\tNIGHT\tSAMPLES\tFIT\tPROFILE")
	row := func(binary, arch, night string, samples int64, fit, outcome string) {
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\t%s\n", terminal.Clipped(binary), terminal.Clipped(arch), terminal.Clipped(night), samples, fit, safetext.Printable(outcome))
	}
	for _, m := range l.Profiles {
		fit, key := "-", "-"
		if m.Fit != nil {
			fit = percentOf(m.Fit.Share)
		}
		if len(m.Files) > 0 {
			key = m.Files[0].Key
		}
		row(m.Binary, m.Arch, m.Date, m.Samples, fit, key)
	}
	for _, s := range l.Skipped {
		row(s.Binary, s.Arch, s.Date, s.Samples, "-", "skipped: "+s.Reason)
	}
	return table.Flush()
}
