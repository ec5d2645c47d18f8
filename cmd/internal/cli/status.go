package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/cmd/internal/target"
	"github.com/fleetprof/fleetprof/internal/publish/httpapi"
	"github.com/fleetprof/fleetprof/internal/publish/httpclient"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store/incident"
	"github.com/fleetprof/fleetprof/stages"
)

type statusFlags struct {
	queue      queueFlags
	server     target.Server
	symbols    symbolFlags
	wait, json bool
	timeout    time.Duration
}

func statusCommand() *cobra.Command {
	var flags statusFlags
	cmd := &cobra.Command{
		Use:   "status (--nats URL --store S | --server URL | --store S)",
		Short: "Show the backlog and the audit of batches",
		Long: `Shows the backlog and the audit of batches:

  acknowledged = counted + parked + rejected + queued

Batches that were sent again and held nothing new are shown apart. --wait asks the
workers to commit now, and returns when all that was acknowledged is visible.`,
		Args: cobra.NoArgs,
		RunE: flags.run,
	}
	flags.queue.register(cmd)
	flags.queue.nats.Register(cmd)
	flags.server.Register(cmd)
	flags.symbols.register(cmd)
	cmd.Flags().BoolVar(&flags.wait, "wait", false, "wait until all that was acknowledged is committed and visible")
	cmd.Flags().BoolVar(&flags.json, "json", false, "print JSON")
	cmd.Flags().Var((*command.Duration)(&flags.timeout), "timeout", "fail if --wait takes longer than this `DURATION` (default: no limit)")
	return cmd
}

func (f *statusFlags) run(cmd *cobra.Command, _ []string) error {
	if f.server.URL != "" && f.queue.nats.URL != "" {
		return command.Usagef("give either --nats URL or --server URL")
	}
	ctx, stderr := cmd.Context(), cmd.ErrOrStderr()
	if f.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, f.timeout, fmt.Errorf("not everything is visible after %s", f.timeout))
		defer cancel()
	}
	var patience time.Duration
	if f.wait {
		patience = firstContact
		hint := time.AfterFunc(firstContact, func() {
			fmt.Fprintln(stderr, "Still waiting. Is a worker running? Without --wait, this command shows what is queued or parked.")
		})
		defer hint.Stop()
	}
	read := f.fromLedger
	if f.server.URL != "" {
		read = f.fromServer
	}
	var status *ledger.Status
	err := patiently(ctx, patience, sayWaiting(stderr), func() (err error) {
		status, err = read(ctx, cmd)
		return err
	})
	switch {
	case err != nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return err
	case f.json:
		return printJSON(cmd.OutOrStdout(), status)
	}
	return printStatus(cmd.OutOrStdout(), status)
}

func printJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

func (f *statusFlags) fromServer(ctx context.Context, _ *cobra.Command) (status *ledger.Status, err error) {
	server, err := f.server.Client()
	if err != nil {
		return nil, hopeless{err}
	}
	defer server.Close()
	for {
		err = server.Call(ctx, http.MethodGet, fmt.Sprint(httpapi.StatusRoute, "?wait=", f.wait), nil, &status)
		if refusal, ok := errors.AsType[*httpclient.Refusal](err); !ok || refusal.Status != http.StatusGatewayTimeout || !f.wait {
			break
		}
	}
	if err != nil && !httpclient.IsTransient(err) {
		err = hopeless{err}
	}
	return status, err
}

func (f *statusFlags) fromLedger(ctx context.Context, cmd *cobra.Command) (status *ledger.Status, err error) {
	q, err := f.queue.attach(ctx, cmd)
	if err != nil {
		if f.queue.nats.URL == "" {
			err = hopeless{err}
		}
		return nil, err
	}
	defer func() { err = errors.Join(err, q.close(ctx)) }()
	if !f.wait {
		return q.ledger.Status(ctx)
	}
	return q.waitAfter(ctx, &f.symbols, true, func(context.Context) error { return nil })
}

// waitAfter does something, and then waits until all that has been acknowledged is visible.
func (q *queue) waitAfter(ctx context.Context, symbols *symbolFlags, parkedToo bool, do func(context.Context) error) (status *ledger.Status, err error) {
	symbolizer, err := storeSymbolizer(symbols, q.bucket)
	if err != nil {
		return nil, hopeless{err}
	}
	defer symbolizer.Close()
	err = q.working(ctx, stages.WorkerOptions{Symbolizer: symbolizer}, func(ctx context.Context) (err error) {
		if err = do(ctx); err == nil {
			status, err = q.ledger.Wait(ctx, parkedToo)
		}
		return err
	})
	return status, err
}

func printStatus(w io.Writer, status *ledger.Status) error {
	fmt.Fprintf(w, "Batches: %d acknowledged = %d counted + %d parked + %d rejected + %d queued",
		status.Acknowledged, status.Counted, status.Parked, status.Rejected, status.Queued)
	if status.Lost > 0 {
		fmt.Fprintf(w, " + %d LOST", status.Lost)
	} else if !status.Balanced {
		fmt.Fprint(w, ", WHICH DOES NOT ADD UP")
	}
	fmt.Fprintf(w, "\nBesides: %d sent again and dropped, %d counted without an awaited binary, %d from a wrong clock\n\n", status.Resent, status.Overdue, status.Retimed)

	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SHARD\tQUEUED\tFULL\tOLDEST QUEUED\tLAST COMMIT\tCOUNTED\tPARKED\tREJECTED\tPRODUCERS")
	var awaited []string
	for _, shard := range status.Shards {
		fmt.Fprintf(table, "%d\t%d\t%s\t%s\t%s\t%d\t%d\t%d\t%d\n", shard.Shard, shard.Queued, percent(shard.QueuedBytes, shard.CapacityBytes),
			ago(shard.WaitingSince), ago(shard.LastCommit), shard.Counted, shard.Parked, shard.Rejected, shard.Producers)
		awaited = append(awaited, shard.Awaited...)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if len(awaited) > 0 {
		fmt.Fprintf(w, "\nParked batches wait for the build IDs %s. 'fleetprof symbols add' releases them.\n", strings.Join(awaited[:min(len(awaited), binariesShown)], ", "))
	}
	printIncidents(w, status.Incidents)
	heading := "\nLatest notices:\n"
	for _, notice := range status.Notices[max(0, len(status.Notices)-10):] {
		fmt.Fprintf(w, "%s  %s  %s\n", heading, notice.Time.Format(time.RFC3339), printable(notice.Text))
		heading = ""
	}
	return nil
}

func printIncidents(w io.Writer, incidents incident.Summary) {
	total := 0
	for _, count := range incidents.Counts {
		total += count
	}
	if total > 0 {
		fmt.Fprintln(w, "\nIncidents:")
	}
	for _, one := range incidents.Latest {
		fmt.Fprintf(w, "  %s  %s  %s: %s\n", one.Since.Format(time.RFC3339), printable(string(one.Kind)), printable(one.Subject), printable(one.Cause))
		if one.Remedy != "" {
			fmt.Fprintf(w, "    %s\n", printable(one.Remedy))
		}
	}
	if more := total - len(incidents.Latest); more > 0 {
		fmt.Fprintf(w, "  and %d more, in the store's %s\n", more, incident.Folder)
	}
}

func ago(at time.Time) string {
	if at.IsZero() {
		return "-"
	}
	return max(time.Since(at), 0).Round(time.Second).String() + " ago"
}
