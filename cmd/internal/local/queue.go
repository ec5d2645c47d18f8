// Package local owns the pipeline as one process runs it: a store with its embedded or outside NATS ([Queue]),
// one pass over a source ([Pipeline], [Tally]), and a lasting server or worker ([Service]).
// It knows no flags and prints nothing.
package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/fleetprof/fleetprof/cmd/internal/retry"
	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/queue/embedded"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/storeurl"
	"github.com/fleetprof/fleetprof/stages"
	"github.com/fleetprof/fleetprof/symbolize"
)

// startTimeout is how long a service waits at its start for a NATS or a store that may be starting too.
const startTimeout = 2 * time.Minute

// QueueOptions say how to reach the queue of a store.
type QueueOptions struct {
	// Store is the location of the store: a folder or an s3:// URL.
	Store string
	// Dial connects to a NATS outside. If it is nil, the store's embedded NATS is used.
	Dial func() (*nats.Conn, error)
	// State is the folder for the embedded queue of a remote store. The default is below the home folder.
	State string
	// Command is what other processes are told is using the store.
	Command string
	// Waiting is called when another process holds the store and does not share it.
	Waiting func(holder, location string)
}

// Queue is a store together with its NATS.
type Queue struct {
	location string
	Bucket   store.Bucket
	Conn     *nats.Conn
	Ledger   *ledger.Ledger
	// Embedded is nil for a NATS outside.
	Embedded *embedded.Queue
	// settings create the streams of an embedded NATS.
	settings ledger.Settings
}

// Hosted reports whether the NATS runs in this process, so that there is no worker unless we start one.
func (q *Queue) Hosted() bool { return q.Embedded != nil && q.Embedded.Hosted() }

// OpenEmbedded starts the store's own NATS, or joins the process that runs it.
func (o QueueOptions) OpenEmbedded(ctx context.Context, bucket store.Bucket, settings ledger.Settings) (*Queue, error) {
	if err := ledger.CheckEmbedded(ctx, bucket); err != nil && !errors.Is(err, ledger.ErrUnused) {
		return nil, err
	}
	q, err := o.StartEmbedded(ctx, bucket)
	if err != nil {
		return nil, blameDisk(bucket, err)
	}
	q.settings = settings
	q.settings.Embedded = true
	if q.Hosted() {
		q.Ledger, err = ledger.Open(ctx, q.Conn, bucket, q.settings)
	} else {
		q.Ledger, err = ledger.Attach(ctx, q.Conn, bucket)
	}
	if err != nil {
		return nil, errors.Join(q.blameDisk(err), q.Close(ctx))
	}
	return q, nil
}

// takeOver waits until the process that holds the store has left, and then runs its NATS in this one. prepare is called in between.
func (q *Queue) takeOver(ctx context.Context, prepare func()) error {
	if err := q.Embedded.TakeOver(ctx, prepare); err != nil {
		return q.blameDisk(err)
	}
	// The connection comes back in a moment, and the store may have been moved meanwhile.
	return q.blameDisk(retry.For(ctx, startTimeout, func(error) {}, func() error {
		if err := q.Ledger.CheckStore(ctx); err != nil {
			return err
		}
		_, err := ledger.Open(ctx, q.Conn, q.Bucket, q.settings)
		return err
	}))
}

// StartEmbedded is [QueueOptions.OpenEmbedded] without the ledger, and without checking which NATS the store is tied to.
func (o QueueOptions) StartEmbedded(ctx context.Context, bucket store.Bucket) (*Queue, error) {
	options := embedded.Options{Store: bucket, Command: o.Command, Waiting: func(holder string) {
		o.Waiting(holder, bucket.Location(""))
	}}
	if !bucket.Local() {
		state := o.State
		if state == "" {
			home, err := os.UserHomeDir()
			if err != nil {
				return nil, fmt.Errorf("%w; name a folder for the queue with --state", err)
			}
			state = filepath.Join(home, ".local", "state", "fleetprof")
		}
		options.Folder = filepath.Join(state, store.EscapeName(o.Store))
	}
	server, err := embedded.Open(ctx, options)
	if err != nil {
		return nil, err
	}
	return &Queue{location: o.Store, Bucket: bucket, Conn: server.Conn, Embedded: server}, nil
}

// Attach opens a store that is in use already, and creates nothing that lasts.
func (o QueueOptions) Attach(ctx context.Context) (*Queue, error) {
	bucket, err := storeurl.Open(ctx, o.Store)
	if err != nil {
		return nil, err
	}
	if o.Dial == nil {
		if err := ledger.CheckEmbedded(ctx, bucket); err != nil {
			return nil, err
		}
		return o.OpenEmbedded(ctx, bucket, ledger.Settings{InMemory: true})
	}
	return o.Connect(bucket, func(conn *nats.Conn) (*ledger.Ledger, error) { return ledger.Attach(ctx, conn, bucket) })
}

// Connect dials the NATS outside, and opens the ledger there with join. Errors that waiting will not cure are [retry.Permanent].
func (o QueueOptions) Connect(bucket store.Bucket, join func(*nats.Conn) (*ledger.Ledger, error)) (*Queue, error) {
	conn, err := o.Dial()
	if err != nil {
		if !bus.Unreachable(err) {
			err = retry.Permanent(err)
		}
		return nil, err
	}
	joined, err := join(conn)
	if err != nil {
		conn.Close()
		if _, fileError := errors.AsType[*fs.PathError](err); fileError && bucket.Local() {
			err = retry.Permanent(err)
		}
		return nil, err
	}
	return &Queue{location: o.Store, Bucket: bucket, Conn: conn, Ledger: joined}, nil
}

// Close disconnects. An embedded queue is deleted if the store has all that was in it.
func (q *Queue) Close(ctx context.Context) error {
	if q.Embedded == nil {
		q.Conn.Close()
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	drained := false
	if q.Hosted() && q.Ledger != nil {
		q.Embedded.StopSharing()
		status, err := q.Ledger.Status(ctx)
		drained = err == nil && status.Drained()
	}
	return q.Embedded.Close(ctx, drained)
}

// withWorker calls do with a worker at hand: the fleet's, or if the NATS runs in this process, one of our own.
// That one commits what it has when do returns, and its first failure ends do's context.
func (q *Queue) withWorker(ctx context.Context, options stages.WorkerOptions, do func(context.Context) error) error {
	if !q.Hosted() {
		return do(ctx)
	}
	options.NATS, options.Store, options.StopOnError = q.Conn, q.location, true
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

// WaitAfter does something, and then waits until all that has been acknowledged is visible.
func (q *Queue) WaitAfter(ctx context.Context, symbols symbolize.Options, parkedToo bool, do func(context.Context) error) (status *ledger.Status, err error) {
	symbolizer, err := storeSymbolizer(symbols, q.Bucket)
	if err != nil {
		return nil, retry.Permanent(err)
	}
	defer symbolizer.Close()
	err = q.withWorker(ctx, stages.WorkerOptions{Symbolizer: symbolizer}, func(ctx context.Context) (err error) {
		if err = do(ctx); err == nil {
			status, err = q.Ledger.Wait(ctx, parkedToo)
		}
		return err
	})
	return status, err
}

// storeSymbolizer returns a symbolizer for batches from other hosts, so it trusts none of their paths.
func storeSymbolizer(options symbolize.Options, bucket store.Bucket) (*symbolize.Symbolizer, error) {
	options.Store, options.Local = bucket, false
	return symbolize.New(options)
}
