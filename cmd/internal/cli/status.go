package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/cmd/internal/retry"
	"github.com/fleetprof/fleetprof/cmd/internal/target"
	"github.com/fleetprof/fleetprof/cmd/internal/terminal"
	"github.com/fleetprof/fleetprof/internal/publish/httpapi"
	"github.com/fleetprof/fleetprof/internal/publish/httpclient"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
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
	var retryFor time.Duration
	if f.wait {
		retryFor = firstContact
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
	err := retry.For(ctx, retryFor, terminal.SayWaiting(stderr), func() (err error) {
		status, err = read(ctx, cmd)
		return err
	})
	switch {
	case err != nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return err
	case f.json:
		return terminal.PrintJSON(cmd.OutOrStdout(), status)
	}
	return terminal.PrintStatus(cmd.OutOrStdout(), status)
}

func (f *statusFlags) fromServer(ctx context.Context, _ *cobra.Command) (status *ledger.Status, err error) {
	server, err := f.server.Client()
	if err != nil {
		return nil, retry.Permanent(err)
	}
	defer server.Close()
	for {
		err = server.Call(ctx, http.MethodGet, fmt.Sprint(httpapi.StatusRoute, "?wait=", f.wait), nil, &status)
		if refusal, ok := errors.AsType[*httpclient.Refusal](err); !ok || refusal.Status != http.StatusGatewayTimeout || !f.wait {
			break
		}
	}
	if err != nil && !httpclient.IsTransient(err) {
		err = retry.Permanent(err)
	}
	return status, err
}

func (f *statusFlags) fromLedger(ctx context.Context, cmd *cobra.Command) (status *ledger.Status, err error) {
	q, err := f.queue.options(cmd).Attach(ctx)
	if err != nil {
		if f.queue.nats.URL == "" {
			err = retry.Permanent(err)
		}
		return nil, err
	}
	defer func() { err = errors.Join(err, q.Close(ctx)) }()
	if !f.wait {
		return q.Ledger.Status(ctx)
	}
	return q.WaitAfter(ctx, f.symbols.options(), true, func(context.Context) error { return nil })
}
