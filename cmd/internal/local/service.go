package local

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/fleetprof/fleetprof/cmd/internal/retry"
	"github.com/fleetprof/fleetprof/cmd/internal/server"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/storeurl"
	"github.com/fleetprof/fleetprof/stages"
	"github.com/fleetprof/fleetprof/symbolize"
)

// ServiceOptions describe a [Service].
type ServiceOptions struct {
	Queue QueueOptions
	// Streams say how the streams are made. On a NATS outside, that happens only with CreateStreams.
	Streams       ledger.Settings
	CreateStreams bool
	// Worker needs no connection, store, symbolizer, logger or metrics: the service fills them in.
	Worker  stages.WorkerOptions
	Symbols symbolize.Options
	// Server is nil for a service that does not listen. The caller closes it.
	Server *server.Server
	Log    *slog.Logger
}

// Service is a lasting process: a server, a worker or both.
type Service struct {
	// Backend is what the server's routes work on.
	Backend *server.Backend

	log     *slog.Logger
	queue   *Queue
	server  *server.Server
	options stages.WorkerOptions
}

// WithService opens all that a service needs, and closes it after use.
func WithService(ctx context.Context, options ServiceOptions, use func(*Service) error) (err error) {
	s := &Service{log: options.Log, server: options.Server, options: options.Worker}
	registry := prometheus.NewRegistry()
	bucket, err := storeurl.Open(ctx, options.Queue.Store)
	if err != nil {
		return err
	}
	// A fleet's workers start on a full disk, since their queue is elsewhere.
	if options.Queue.Dial == nil && ledger.CheckEmbedded(ctx, bucket) == nil {
		makeRoom(ctx, bucket, s.options.Jobs, s.log)
	}
	symbolizer, err := storeSymbolizer(options.Symbols, bucket)
	if err != nil {
		return err
	}
	defer symbolizer.Close()
	if s.queue, err = options.openQueue(ctx, bucket); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.queue.Close(ctx)) }()

	var room func() error
	if s.queue.Embedded != nil {
		room = s.queue.Embedded.Room
	}
	if s.Backend, err = server.NewBackend(bucket, symbolizer, s.queue.Ledger, room); err != nil {
		return err
	}
	if s.server != nil {
		s.server.MountHealth(s.Backend, registry)
	}
	s.options.NATS, s.options.Store, s.options.Symbolizer = s.queue.Conn, options.Queue.Store, symbolizer
	s.options.QueueBytes, s.options.Logger, s.options.Metrics = options.Streams.QueueBytes, s.log, registry
	return use(s)
}

func (o ServiceOptions) openQueue(ctx context.Context, bucket store.Bucket) (q *Queue, err error) {
	if o.Queue.Dial == nil {
		return o.Queue.OpenEmbedded(ctx, bucket, o.Streams)
	}
	err = retry.For(ctx, startTimeout, waitingToStart(o.Log), func() (err error) {
		q, err = o.Queue.Connect(bucket, func(conn *nats.Conn) (*ledger.Ledger, error) {
			if o.CreateStreams {
				return ledger.Open(ctx, conn, bucket, o.Streams)
			}
			return ledger.Attach(ctx, conn, bucket)
		})
		return err
	})
	return q, err
}

// Hosted reports whether the NATS runs in this process, so that nobody else can be its worker.
func (s *Service) Hosted() bool { return s.queue.Hosted() }

func waitingToStart(log *slog.Logger) func(error) {
	return func(reason error) { log.Warn("waiting to start", "error", reason) }
}

// Run serves and, if asked to, works until ctx ends. The worker stops last, so that it commits all that was acknowledged.
// Beside another process that holds the store, it starts to work when that one leaves.
func (s *Service) Run(ctx context.Context, work bool) (err error) {
	parts, ctx := errgroup.WithContext(ctx)
	running, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	go holdMemory(running, s.options.MemoryBytes)
	var worker *stages.Worker
	if work {
		if worker, err = s.prepareWork(ctx); err != nil {
			return err
		}
	}
	served := make(chan struct{})
	parts.Go(func() (err error) {
		if worker == nil && s.queue.Embedded != nil {
			if worker, err = s.takeOver(ctx); err != nil && ctx.Err() == nil {
				return err
			}
		}
		if worker == nil {
			return nil
		}
		return s.work(ctx, worker, served)
	})
	parts.Go(func() error {
		defer close(served)
		if s.server == nil {
			<-ctx.Done()
			return nil
		}
		s.log.Info("listening", "url", s.server.URL(), "store", s.queue.Bucket.Location(""))
		return s.server.Serve(ctx)
	})
	return parts.Wait()
}

// prepareWork makes the worker, and lets other processes reach a NATS that runs in this one.
func (s *Service) prepareWork(ctx context.Context) (worker *stages.Worker, err error) {
	if err := retry.For(ctx, startTimeout, waitingToStart(s.log), func() (err error) {
		worker, err = stages.NewWorker(ctx, s.options)
		return err
	}); err != nil {
		return nil, blameDisk(s.queue.Bucket, err)
	}
	if s.queue.Hosted() {
		if err := s.queue.Embedded.Share(); err != nil {
			s.log.Warn("other commands on this store will have to wait for this one", "error", err)
		}
	}
	return worker, nil
}

func (s *Service) takeOver(ctx context.Context) (*stages.Worker, error) {
	s.log.Info("handing batches to the process that is using the store, until it leaves", "holder", s.queue.Embedded.Holder)
	if err := s.queue.takeOver(ctx, func() { makeRoom(ctx, s.queue.Bucket, s.options.Jobs, s.log) }); err != nil {
		return nil, err
	}
	s.log.Info("took over the store")
	return s.prepareWork(ctx)
}

// work runs the worker until nothing more can be acknowledged.
func (s *Service) work(ctx context.Context, worker *stages.Worker, served <-chan struct{}) error {
	working, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer stopWork()
	if s.queue.Hosted() {
		helpers.Go(func() { s.queue.Embedded.Supervise(working, s.log) })
	}
	helpers.Go(func() {
		select {
		case <-served:
		case <-working.Done():
		}
		if s.queue.Hosted() {
			s.queue.Embedded.StopSharing()
		}
		stopWork()
	})
	return worker.Run(working)
}
