package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/cmd/internal/local"
	"github.com/fleetprof/fleetprof/cmd/internal/terminal"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store/storeurl"
)

func rejectedCommand() *cobra.Command {
	return command.Group("rejected", "List and replay the batches that workers set aside", rejectedListCommand(), rejectedReplayCommand())
}

func rejectedListCommand() *cobra.Command {
	var location string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the batches that were set aside, with the reasons",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			bucket, err := storeurl.Open(cmd.Context(), location)
			if err != nil {
				return err
			}
			if err := ledger.CheckEmbedded(cmd.Context(), bucket); errors.Is(err, ledger.ErrUnused) {
				return err
			}
			list, err := ledger.Rejections(cmd.Context(), bucket)
			if err != nil {
				return err
			}
			if asJSON {
				return terminal.PrintJSON(cmd.OutOrStdout(), append([]ledger.Rejection{}, list...))
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "NAME\tTIME\tBYTES\tREASON")
			for _, one := range list {
				fmt.Fprintf(table, "%s\t%s\t%d\t%s\n", one.Name, one.Time.Format(time.RFC3339), one.Bytes, safetext.Printable(one.Reason))
			}
			return table.Flush()
		},
	}
	cmd.Flags().StringVar(&location, "store", "fleetprof-data", "`FOLDER` or s3:// URL of the store")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func rejectedReplayCommand() *cobra.Command {
	var flags queueFlags
	var symbols symbolFlags
	cmd := &cobra.Command{
		Use:   "replay [NAME...]",
		Short: "Queue rejected batches again, as after an upgrade",
		Long: `Queues the named batches again, or all of them, and waits for the workers. A batch
counts once, however often it is replayed. One that still fails stays set aside.`,
		RunE: func(cmd *cobra.Command, names []string) (err error) {
			q, err := flags.options(cmd).Attach(cmd.Context())
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, q.Close(cmd.Context())) }()
			return replay(cmd, q, &symbols, names)
		},
	}
	flags.register(cmd)
	flags.nats.Register(cmd)
	symbols.register(cmd)
	return cmd
}

func replay(cmd *cobra.Command, q *local.Queue, symbols *symbolFlags, names []string) error {
	before, err := ledger.Rejections(cmd.Context(), q.Bucket)
	if err != nil {
		return err
	}
	var known []string
	for _, one := range before {
		known = append(known, one.Name)
	}
	if i := slices.IndexFunc(names, func(name string) bool { return !slices.Contains(known, name) }); i >= 0 {
		return fmt.Errorf("no rejected batch is named %q; see 'fleetprof rejected list'", names[i])
	}
	if len(names) == 0 {
		names = known
	}
	_, err = q.WaitAfter(cmd.Context(), symbols.options(), false, func(ctx context.Context) error {
		for _, name := range names {
			if err := q.Ledger.Replay(ctx, name); err != nil {
				fmt.Fprintf(cmd.ErrOrStderr(), "error: %s: %s\n", name, safetext.Printable(err.Error()))
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	after, err := ledger.Rejections(cmd.Context(), q.Bucket)
	if err != nil {
		return err
	}
	taken := max(len(before)-len(after), 0)
	fmt.Fprintf(cmd.ErrOrStderr(), "Replayed %d of %d.\n", taken, len(names))
	if taken < len(names) {
		return fmt.Errorf("%d stay set aside; see 'fleetprof rejected list'", len(names)-taken)
	}
	return nil
}
