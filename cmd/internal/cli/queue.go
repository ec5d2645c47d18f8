package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/target"
	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/queue/embedded"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/storeurl"
	"github.com/fleetprof/fleetprof/stages"
	"github.com/fleetprof/fleetprof/symbolize"
)

// startPatience is how long a service waits at its start for a NATS or a store that may be starting too.
const startPatience = 2 * time.Minute

// queueFlags name a store and its NATS, which is the embedded one unless --nats is registered and given.
type queueFlags struct {
	store string
	state string
	nats  target.NATS
}

func (f *queueFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.store, "store", "fleetprof-data", "`FOLDER` or s3:// URL of the store")
	cmd.Flags().StringVar(&f.state, "state", "", "`FOLDER` for the embedded queue of an S3 store (default ~/.local/state/fleetprof)")
}

// queue is a store together with its NATS.
type queue struct {
	location string
	bucket   store.Bucket
	conn     *nats.Conn
	ledger   *ledger.Ledger
	// embedded is nil for a NATS outside.
	embedded *embedded.Queue
	// settings create the streams of an embedded NATS.
	settings ledger.Settings
}

// hosted reports whether the NATS runs in this process, so that there is no worker unless we start one.
func (q *queue) hosted() bool { return q.embedded != nil && q.embedded.Hosted() }

// openEmbedded starts the store's own NATS, or joins the process that runs it.
func (f *queueFlags) openEmbedded(ctx context.Context, cmd *cobra.Command, bucket store.Bucket, settings ledger.Settings) (*queue, error) {
	if err := ledger.CheckEmbedded(ctx, bucket); err != nil && !errors.Is(err, ledger.ErrUnused) {
		return nil, err
	}
	q, err := f.startEmbedded(ctx, cmd, bucket)
	if err != nil {
		return nil, blameDisk(bucket, err)
	}
	q.settings = settings
	if q.settings.Embedded = true; q.hosted() {
		q.ledger, err = ledger.Open(ctx, q.conn, bucket, q.settings)
	} else {
		q.ledger, err = ledger.Attach(ctx, q.conn, bucket)
	}
	if err != nil {
		return nil, errors.Join(q.blameDisk(err), q.close(ctx))
	}
	return q, nil
}

// takeOver waits until the process that holds the store has left, and then runs its NATS in this one. prepare is called in between.
func (q *queue) takeOver(ctx context.Context, prepare func()) error {
	if err := q.embedded.TakeOver(ctx, prepare); err != nil {
		return q.blameDisk(err)
	}
	// The connection comes back in a moment, and the store may have been moved meanwhile.
	return q.blameDisk(patiently(ctx, startPatience, func(error) {}, func() error {
		if err := q.ledger.CheckStore(ctx); err != nil {
			return err
		}
		_, err := ledger.Open(ctx, q.conn, q.bucket, q.settings)
		return err
	}))
}

func (f *queueFlags) startEmbedded(ctx context.Context, cmd *cobra.Command, bucket store.Bucket) (*queue, error) {
	options := embedded.Options{Store: bucket, Command: cmd.Name(), Waiting: func(holder string) {
		fmt.Fprintf(cmd.ErrOrStderr(), "Waiting for %s, which is using the store %s.\n", holder, bucket.Location(""))
	}}
	if !bucket.Local() {
		state := f.state
		if state == "" {
			home, err := os.UserHomeDir()
			if err != nil {
				return nil, fmt.Errorf("%w; name a folder for the queue with --state", err)
			}
			state = filepath.Join(home, ".local", "state", "fleetprof")
		}
		options.Folder = filepath.Join(state, store.EscapeName(f.store))
	}
	server, err := embedded.Open(ctx, options)
	if err != nil {
		return nil, err
	}
	return &queue{location: f.store, bucket: bucket, conn: server.Conn, embedded: server}, nil
}

// attach opens a store that is in use already, and creates nothing that lasts.
func (f *queueFlags) attach(ctx context.Context, cmd *cobra.Command) (*queue, error) {
	bucket, err := storeurl.Open(ctx, f.store)
	if err != nil {
		return nil, err
	}
	if f.nats.URL == "" {
		if err := ledger.CheckEmbedded(ctx, bucket); err != nil {
			return nil, err
		}
		return f.openEmbedded(ctx, cmd, bucket, ledger.Settings{InMemory: true})
	}
	return f.connect(bucket, func(conn *nats.Conn) (*ledger.Ledger, error) { return ledger.Attach(ctx, conn, bucket) })
}

func (f *queueFlags) connect(bucket store.Bucket, join func(*nats.Conn) (*ledger.Ledger, error)) (*queue, error) {
	conn, err := f.nats.Connect()
	if err != nil {
		if !bus.Unreachable(err) {
			err = hopeless{err}
		}
		return nil, err
	}
	books, err := join(conn)
	if err != nil {
		conn.Close()
		if _, folder := errors.AsType[*fs.PathError](err); folder && bucket.Local() {
			err = hopeless{err}
		}
		return nil, err
	}
	return &queue{location: f.store, bucket: bucket, conn: conn, ledger: books}, nil
}

// close leaves no queue behind that the store makes needless.
func (q *queue) close(ctx context.Context) error {
	if q.embedded == nil {
		q.conn.Close()
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	drained := false
	if q.hosted() && q.ledger != nil {
		q.embedded.StopSharing()
		status, err := q.ledger.Status(ctx)
		drained = err == nil && status.Drained()
	}
	return q.embedded.Close(ctx, drained)
}

// working calls do with a worker at hand: the fleet's, or if the NATS runs in this process, one of our own.
// That one commits what it has when do returns, and its first failure ends do's context.
func (q *queue) working(ctx context.Context, options stages.WorkerOptions, do func(context.Context) error) error {
	if !q.hosted() {
		return do(ctx)
	}
	options.NATS, options.Store, options.StopOnError = q.conn, q.location, true
	worker, err := stages.NewWorker(ctx, options)
	if err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(ctx)
	ended := make(chan error, 1)
	go func() {
		err := worker.Run(ctx)
		end(err)
		ended <- err
	}()
	err = do(ctx)
	end(nil)
	if failure := <-ended; failure != nil {
		return q.blameDisk(failure)
	}
	return err
}

// storeSymbolizer returns a symbolizer for batches from other hosts, so it trusts none of their paths.
func storeSymbolizer(flags *symbolFlags, bucket store.Bucket) (*symbolize.Symbolizer, error) {
	options := flags.options()
	options.Store = bucket
	return symbolize.New(options)
}

// hopeless marks an error that waiting will not cure.
type hopeless struct{ error }

func (h hopeless) Unwrap() error { return h.error }

// patiently repeats an attempt for up to limit. waiting is told the first reason.
func patiently(ctx context.Context, limit time.Duration, waiting func(error), attempt func() error) error {
	const pause = 250 * time.Millisecond
	deadline := time.Now().Add(limit)
	for told := false; ; told = true {
		err := attempt()
		if err == nil || errors.Is(err, ledger.ErrRefused) || errors.As(err, new(hopeless)) || time.Now().After(deadline) {
			return err
		}
		if !told {
			waiting(err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return err
		}
	}
}
