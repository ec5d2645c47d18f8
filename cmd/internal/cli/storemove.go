package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/cmd/internal/local"
	"github.com/fleetprof/fleetprof/internal/queue/embedded"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/storeurl"
)

func storeCommand() *cobra.Command {
	return command.Group("store", "Look after a store", storeMoveCommand())
}

type moveFlags struct {
	to      queueFlags
	from    string
	streams streamFlags
	force   bool
}

func storeMoveCommand() *cobra.Command {
	var flags moveFlags
	cmd := &cobra.Command{
		Use:   "move [--from-nats URL] [--nats URL] [--shards N]",
		Short: "Tie a store to another NATS, or change its number of shards",
		Long: `A store has one NATS, since two would both win the commit. This command ties it to
the one at --nats, or without that flag to an embedded one. --from-nats is the NATS that
it has now, unless that is embedded. They may be the same, to change --shards.

The queue must be drained: stop the producers and run 'fleetprof status --wait'.
The old streams are deleted, and their workers exit. Nothing is counted twice afterwards.

If the old NATS or its data is gone, --force gives up whatever it had not yet committed.`,
		Example: `  fleetprof store move --nats nats://nats:4222 --shards 8 --replicas 3
  fleetprof store move --store s3://profiles --from-nats nats://old:4222 --nats nats://new:4222`,
		Args: cobra.NoArgs,
		RunE: flags.run,
	}
	flags.to.register(cmd)
	flags.to.nats.Register(cmd)
	flags.streams.register(cmd)
	cmd.Flags().StringVar(&flags.from, "from-nats", "", "`URL` of the store's present NATS, reached with the same credentials and certificates")
	cmd.Flags().BoolVar(&flags.force, "force", false, "do not ask the present NATS, and lose what is queued there")
	return cmd
}

func (f *moveFlags) run(cmd *cobra.Command, _ []string) (err error) {
	ctx := cmd.Context()
	settings, err := f.streams.settings()
	if err != nil {
		return err
	}
	bucket, err := storeurl.Open(ctx, f.to.store)
	if err != nil {
		return err
	}
	claim := ledger.CheckEmbedded(ctx, bucket)
	fromEmbedded, toEmbedded := claim == nil, f.to.nats.URL == ""
	switch {
	case errors.Is(claim, ledger.ErrDamaged):
		return f.tieAnew(cmd, bucket, settings)
	case claim != nil && !errors.Is(claim, ledger.ErrRefused):
		return claim
	case !fromEmbedded && f.from == "" && !f.force:
		return command.Usagef("give the store's present NATS with --from-nats, or if it is gone, --force")
	}

	var own *local.Queue
	if fromEmbedded || toEmbedded {
		if own, err = f.holdEmbedded(ctx, cmd, bucket); err != nil {
			return err
		}
		// After a move its queue is empty, or given up.
		defer func() { err = errors.Join(err, own.Embedded.Close(ctx, err == nil)) }()
	}
	target := own
	if !toEmbedded {
		target = new(local.Queue)
		if target.Conn, err = f.to.nats.Connect(); err != nil {
			return err
		}
		defer target.Conn.Close()
	}
	old, err := f.sealOld(ctx, bucket, own, fromEmbedded)
	if err != nil {
		return err
	}
	settings.Embedded, settings.InMemory = toEmbedded, toEmbedded
	if err := ledger.Move(ctx, bucket, old, target.Conn, settings); err != nil {
		if old != nil {
			_ = old.Unseal(ctx) // If the move got further, the old streams are gone or unused.
		}
		return err
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "Moved the store %s.\n", bucket.Location(""))
	return nil
}

// tieAnew serves a store whose record names no NATS to move from.
func (f *moveFlags) tieAnew(cmd *cobra.Command, bucket store.Bucket, settings ledger.Settings) (err error) {
	ctx := cmd.Context()
	var q *local.Queue
	if f.to.nats.URL == "" {
		q, err = f.to.options(cmd).OpenEmbedded(ctx, bucket, settings)
	} else {
		q, err = f.to.options(cmd).Connect(bucket, func(conn *nats.Conn) (*ledger.Ledger, error) { return ledger.Open(ctx, conn, bucket, settings) })
	}
	if err != nil {
		return err
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "Moved the store %s.\n", bucket.Location(""))
	return q.Close(ctx)
}

// holdEmbedded takes the store's own NATS, which no other process may be running.
func (f *moveFlags) holdEmbedded(ctx context.Context, cmd *cobra.Command, bucket store.Bucket) (*local.Queue, error) {
	if f.force && !bucket.Local() {
		if err := bucket.Delete(ctx, embedded.RemoteLockKey); err != nil {
			return nil, err
		}
	}
	own, err := f.to.options(cmd).StartEmbedded(ctx, bucket)
	if err == nil && !own.Hosted() {
		return nil, errors.Join(fmt.Errorf("%s is using the store; stop it first", own.Embedded.Holder), own.Close(ctx))
	}
	return own, err
}

// sealOld returns nil if the old NATS is given up. Its connection lasts as long as the command.
func (f *moveFlags) sealOld(ctx context.Context, bucket store.Bucket, own *local.Queue, fromEmbedded bool) (old *ledger.Ledger, err error) {
	switch {
	case f.force:
		return nil, nil
	case fromEmbedded:
		old, err = ledger.Open(ctx, own.Conn, bucket, ledger.Settings{Embedded: true, InMemory: true})
	default:
		from := f.to.nats
		from.URL = f.from
		conn, failure := from.Connect()
		if failure != nil {
			return nil, failure
		}
		old, err = ledger.Attach(ctx, conn, bucket)
	}
	if err != nil {
		return nil, err
	}
	return old, old.Seal(ctx)
}
