package cli

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/cmd/internal/server"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/storeurl"
	"github.com/fleetprof/fleetprof/stages"
)

// serviceFlags are what serve and worker share.
type serviceFlags struct {
	queue   queueFlags
	streams streamFlags
	worker  workerFlags
	symbols symbolFlags
	logs    command.LogFlags
	http    server.Options
	token   string
}

func (f *serviceFlags) register(cmd *cobra.Command, flush time.Duration) {
	f.queue.register(cmd)
	f.queue.nats.Register(cmd)
	f.streams.register(cmd)
	f.worker.register(cmd, flush)
	f.symbols.register(cmd)
	f.logs.Register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.http.ReadToken, "read-token", "", "`TOKEN` for reading over HTTP; FLEETPROF_READ_TOKEN keeps it out of the process list")
	flags.BoolVar(&f.http.Insecure, "insecure", false, "open what has no token to everyone who can reach --listen")
	flags.StringVar(&f.http.Certificate, "tls-cert", "", "PEM `FILE` of the certificate with which to serve HTTPS")
	flags.StringVar(&f.http.Key, "tls-key", "", "PEM `FILE` of the key for --tls-cert")
	flags.StringVar(&f.http.ClientAuthority, "tls-client-ca", "", "PEM `FILE` of the authority whose certificates clients must show")
}

// service is a lasting process: a server, a worker or both.
type service struct {
	log      *slog.Logger
	registry *prometheus.Registry
	queue    *queue
	backend  *server.Backend
	// server is nil without --listen.
	server  *server.Server
	options stages.WorkerOptions
}

// withService checks the flags, opens all that a service needs, and closes it after use.
func (f *serviceFlags) withService(cmd *cobra.Command, use func(context.Context, *service) error) (err error) {
	ctx := cmd.Context()
	s := &service{registry: prometheus.NewRegistry()}
	settings, badStreams := f.streams.settings()
	log, badLogs := f.logs.Logger(cmd)
	s.options, err = f.worker.options()
	if err = cmp.Or(badStreams, badLogs, err); err != nil {
		return err
	}
	s.log = log
	if f.http.Listen != "" {
		if s.server, err = f.listen(log); err != nil {
			return err
		}
		defer s.server.Close()
	}
	bucket, err := storeurl.Open(ctx, f.queue.store)
	if err != nil {
		return err
	}
	// A fleet's workers start on a full disk, since their queue is elsewhere.
	if f.queue.nats.URL == "" && ledger.CheckEmbedded(ctx, bucket) == nil {
		makeRoom(ctx, bucket, s.options.Jobs, log)
	}
	symbolizer, err := storeSymbolizer(&f.symbols, bucket)
	if err != nil {
		return err
	}
	defer symbolizer.Close()
	if s.queue, err = f.openQueue(cmd, bucket, settings, log); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.queue.close(ctx)) }()

	var room func() error
	if s.queue.embedded != nil {
		room = s.queue.embedded.Room
	}
	if s.backend, err = server.NewBackend(bucket, symbolizer, s.queue.ledger, room); err != nil {
		return err
	}
	if s.server != nil {
		s.server.MountHealth(s.backend, s.registry)
	}
	s.options.NATS, s.options.Store, s.options.Symbolizer = s.queue.conn, f.queue.store, symbolizer
	s.options.QueueBytes, s.options.Logger, s.options.Metrics = settings.QueueBytes, log, s.registry
	return use(ctx, s)
}

func (f *serviceFlags) listen(log *slog.Logger) (*server.Server, error) {
	options := f.http
	options.ReadToken, options.WriteToken, options.Log = cmp.Or(options.ReadToken, f.token), cmp.Or(options.WriteToken, f.token), log
	options.MemoryBytes = int64(f.worker.memory)
	listening, err := server.Listen(options)
	if errors.Is(err, server.ErrToken) {
		return nil, command.Usagef("%v", err)
	}
	if errors.Is(err, server.ErrExposed) {
		return nil, command.Usagef("--listen %v", err)
	}
	return listening, err
}

func (f *serviceFlags) openQueue(cmd *cobra.Command, bucket store.Bucket, settings ledger.Settings, log *slog.Logger) (q *queue, err error) {
	ctx := cmd.Context()
	if f.queue.nats.URL == "" {
		return f.queue.openEmbedded(ctx, cmd, bucket, settings)
	}
	// Beside workers, a server leaves it to them to say how many shards and replicas there are.
	creates := cmd.Name() == "worker" || cmd.Flags().Changed("shards") || cmd.Flags().Changed("replicas")
	err = patiently(ctx, startPatience, waitingToStart(log), func() (err error) {
		q, err = f.queue.connect(bucket, func(conn *nats.Conn) (*ledger.Ledger, error) {
			if creates {
				return ledger.Open(ctx, conn, bucket, settings)
			}
			return ledger.Attach(ctx, conn, bucket)
		})
		return err
	})
	return q, err
}

func waitingToStart(log *slog.Logger) func(error) {
	return func(reason error) { log.Warn("waiting to start", "error", reason) }
}

// run serves and, if asked to, works until ctx ends. The worker stops last, so that it commits all that was acknowledged.
// Beside another process that holds the store, it starts to work when that one leaves.
func (s *service) run(ctx context.Context, work bool) (err error) {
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
		if worker == nil && s.queue.embedded != nil {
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
		s.log.Info("listening", "url", s.server.URL(), "store", s.queue.bucket.Location(""))
		return s.server.Serve(ctx)
	})
	return parts.Wait()
}

// prepareWork makes the worker, and lets other processes reach a NATS that runs in this one.
func (s *service) prepareWork(ctx context.Context) (worker *stages.Worker, err error) {
	if err := patiently(ctx, startPatience, waitingToStart(s.log), func() (err error) {
		worker, err = stages.NewWorker(ctx, s.options)
		return err
	}); err != nil {
		return nil, blameDisk(s.queue.bucket, err)
	}
	if s.queue.hosted() {
		if err := s.queue.embedded.Share(); err != nil {
			s.log.Warn("other commands on this store will have to wait for this one", "error", err)
		}
	}
	return worker, nil
}

func (s *service) takeOver(ctx context.Context) (*stages.Worker, error) {
	s.log.Info("handing batches to the process that is using the store, until it leaves", "holder", s.queue.embedded.Holder)
	if err := s.queue.takeOver(ctx, func() { makeRoom(ctx, s.queue.bucket, s.options.Jobs, s.log) }); err != nil {
		return nil, err
	}
	s.log.Info("took over the store")
	return s.prepareWork(ctx)
}

// work runs the worker until nothing more can be acknowledged.
func (s *service) work(ctx context.Context, worker *stages.Worker, served <-chan struct{}) error {
	working, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer stopWork()
	if s.queue.hosted() {
		helpers.Go(func() { s.queue.embedded.Supervise(working, s.log) })
	}
	helpers.Go(func() {
		select {
		case <-served:
		case <-working.Done():
		}
		if s.queue.hosted() {
			s.queue.embedded.StopSharing()
		}
		stopWork()
	})
	return worker.Run(working)
}
