package stages

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/queue/uploads"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/storeurl"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/stages/internal/lease"
	"github.com/fleetprof/fleetprof/stages/internal/wait"
	"github.com/fleetprof/fleetprof/symbolize"
)

// WorkerOptions configure a [Worker]. The first three are required.
type WorkerOptions struct {
	// NATS must have JetStream. The worker does not close it.
	NATS *nats.Conn
	// Store is a folder or an s3:// URL.
	Store string
	// Symbolizer should look in the same store, where uploaded binaries go.
	Symbolizer *symbolize.Symbolizer

	// Flush is the longest that a batch waits in memory for its commit. The default is 5 minutes.
	Flush time.Duration
	// FlushWhenQuiet, if set, commits a lone upload once no batch has come for this long.
	// After steady traffic the silence must also outlast the pauses of that traffic.
	FlushWhenQuiet time.Duration
	// MemoryBytes is the bound that early commits keep the worker under, apart
	// from indexing binaries. The default is 512 MiB.
	MemoryBytes int64
	// ParkFor is how long a batch waits for a binary that is being uploaded. The default is 10 minutes.
	ParkFor time.Duration

	// These five apply only to the first worker, which creates the streams.
	// The defaults are 1 shard, 1 replica, 1 GiB for each shard, 2 GiB for uploads, and 10 seconds.
	Shards     int
	Replicas   int
	QueueBytes int64
	InboxBytes int64
	Lease      time.Duration

	// Jobs turns the periodic jobs on. All workers of a fleet should have the same.
	Jobs *Jobs
	// StopOnError ends Run at the first failure, instead of retrying until it succeeds.
	StopOnError bool
	// OnCommit is told what each commit counted. Several shards may call it at once.
	OnCommit func(Stats)
	// Logger and Metrics may be nil.
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Worker counts the batches in NATS into a store, each sample exactly once.
// Any number may share a NATS and a store, and any may die at any moment.
type Worker struct {
	options WorkerOptions
	bucket  store.Bucket
	ledger  *ledger.Ledger
	inbox   *uploads.Inbox
	symbols *arrivals
	log     *slog.Logger
	metrics *metrics
	now     func() time.Time
	process func(context.Context, *batch.Batch, int, *aggregate.Tally) (Stats, error)
	// cacheRules is that of the same processor.
	cacheRules func(context.Context)

	// cores bounds the batches in hand over all shards.
	cores      *semaphore.Weighted
	coreCount  int64
	shardsHeld atomic.Int64
	storeFails atomic.Bool
	fail       context.CancelCauseFunc
}

// NewWorker opens the store and creates the streams if they are missing.
// It fails if the store belongs to another NATS.
func NewWorker(ctx context.Context, options WorkerOptions) (*Worker, error) {
	if options.NATS == nil || options.Symbolizer == nil {
		return nil, errors.New("a worker needs a NATS connection and a symbolizer")
	}
	if options.Jobs != nil {
		if _, err := selector.Parse(options.Jobs.AutoFDOSelect); err != nil {
			return nil, err
		}
	}
	bucket, err := storeurl.Open(ctx, options.Store)
	if err != nil {
		return nil, err
	}
	return newWorker(ctx, bucket, options)
}

func newWorker(ctx context.Context, bucket store.Bucket, options WorkerOptions) (*Worker, error) {
	options.Flush = cmp.Or(options.Flush, 5*time.Minute)
	options.MemoryBytes = cmp.Or(options.MemoryBytes, 512<<20)
	options.ParkFor = cmp.Or(options.ParkFor, 10*time.Minute)
	options.Lease = cmp.Or(options.Lease, 10*time.Second)
	queueLedger, err := ledger.Open(ctx, options.NATS, bucket, ledger.Settings{Shards: options.Shards, Replicas: options.Replicas, QueueBytes: options.QueueBytes})
	if err != nil {
		return nil, err
	}
	processor := NewProcessor(options.Symbolizer)
	processor.noLeaves = options.OnCommit == nil
	w := &Worker{
		options: options, bucket: bucket, ledger: queueLedger,
		log:     cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		process: processor.Process, cacheRules: processor.CacheRules, now: time.Now,
		// One more than the cores keeps them busy while a batch waits for the one before it.
		coreCount: int64(runtime.GOMAXPROCS(0)) + 1,
	}
	if !queueLedger.Embedded() {
		if w.inbox, err = uploads.OpenInbox(ctx, queueLedger, bucket, cmp.Or(options.InboxBytes, 2<<30), w.log); err != nil {
			return nil, err
		}
	}
	w.symbols = &arrivals{bucket: bucket, inbox: w.inbox, symbolizer: options.Symbolizer, known: map[string]arrival{}}
	w.cores = semaphore.NewWeighted(w.coreCount)
	w.metrics, err = newMetrics(options.Metrics, w)
	return w, err
}

// Run works until ctx ends, then commits what it has and returns nil. It outlasts
// outages of NATS and of the store. A Worker runs once.
func (w *Worker) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	failed, fail := context.WithCancelCause(context.Background())
	context.AfterFunc(failed, stop)
	defer fail(nil)
	w.fail = fail

	var tasks sync.WaitGroup
	if w.options.Jobs != nil {
		tasks.Go(func() { w.jobRunner().Serve(ctx) })
	}
	if w.ledger.Embedded() {
		for task := range w.ledger.Shards() + 1 {
			tasks.Go(func() { w.runTask(ctx, task) })
		}
	} else {
		tasks.Go(func() { w.watchStore(ctx) })
		tasks.Go(func() { w.inbox.Drain(ctx) })
		lease.Share(ctx, w.ledger.JetStream(), lease.Options{
			Tasks: w.ledger.Shards() + 1, Lifetime: w.options.Lease, Replicas: w.ledger.Replicas(),
			Do: w.runTask, Healthy: func() bool { return !w.storeFails.Load() }, Log: w.log,
		})
	}
	tasks.Wait()
	return context.Cause(failed)
}

// runTask runs one leased task. Each shard is a task, and the one after the last shard is the periodic jobs.
func (w *Worker) runTask(ctx context.Context, task int) {
	switch {
	case task < w.ledger.Shards():
		if err := w.workOn(ctx, task); err != nil {
			w.fail(err)
		}
	case w.options.Jobs != nil:
		w.jobRunner().Lead(ctx)
	}
}

// watchStore keeps a worker that cannot reach the store from holding shards that others could serve.
func (w *Worker) watchStore(ctx context.Context) {
	for wait.For(ctx, w.options.Lease/2) {
		err := w.ledger.CheckStore(ctx)
		if errors.Is(err, ledger.ErrRefused) {
			w.fail(err)
		}
		if failed := w.storeFails.Swap(err != nil); err != nil && !failed && ctx.Err() == nil {
			w.log.Warn("cannot reach the store", "error", err)
		}
	}
}

// memoryShare is how much one shard may gather. Writing it takes up to as much again, and the collector doubles both.
func (w *Worker) memoryShare() int64 { return w.options.MemoryBytes / 5 / max(w.shardsHeld.Load(), 1) }
