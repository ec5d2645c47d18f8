package local

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/cmd/internal/delivery"
	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/internal/autofdo/nightly"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/stages"
	"github.com/fleetprof/fleetprof/symbolize"
)

// The queue of a run is in memory, since its input can be read again. Together these keep a run under 500 MiB.
const (
	runQueueBytes  = 64 << 20
	runMemoryBytes = 300 << 20
	// runProcessBytes also covers the reader, the queue and the outputs.
	runProcessBytes = 480 << 20
)

// Pipeline counts the batches of one source into a store, and makes the outputs. All its exported fields must be set.
type Pipeline struct {
	Queue  QueueOptions
	Bucket store.Bucket
	// Symbolizer must have Bucket as its store.
	Symbolizer *symbolize.Symbolizer
	// HandingOver is called if another process holds the store, and so will do the counting.
	HandingOver func(holder string)
	// Waiting is told why that process takes no batches for the moment.
	Waiting func(error)
	// Finished is called once all is counted, even if some of the outputs could not be made.
	Finished func(Result)

	queue         *Queue
	sender        delivery.Sender
	before, after *ledger.Status
	mutex         sync.Mutex
	stats         stages.Stats
}

// Result is what a [Pipeline] has done.
type Result struct {
	Stats stages.Stats
	// Stored is false if the source had no batch. The store is then untouched, and the fields below are empty.
	Stored bool
	// Resent says that some of the input had been counted before, and WhollyResent that all of it had.
	Resent, WhollyResent bool
	// Repaired is what the symbols of this run added to the samples that were counted before.
	Repaired maintain.Repaired
	// Pprofs are the keys of the pprof files.
	Pprofs []string
	// Profiles are the AutoFDO profiles, or for each binary without one, the reason.
	Profiles []nightly.Result
	// Warnings are the notices that the worker raised during the run.
	Warnings []string
}

// Run counts the source, once. The end of interrupt stops only the source: what it has
// emitted is still committed, and if it then returns nil, the outputs are made too.
func (p *Pipeline) Run(interrupt context.Context, source delivery.Source) (err error) {
	ctx, done := context.WithCancel(context.WithoutCancel(interrupt))
	defer done()
	go holdMemory(ctx, runProcessBytes)
	defer func() {
		if p.queue != nil {
			err = errors.Join(err, p.queue.Close(ctx))
		}
	}()
	err = delivery.Pump(interrupt, source, func(batches <-chan *batch.Batch) error { return p.count(ctx, interrupt, batches) })
	if err != nil && interrupt.Err() != nil {
		return errors.New("interrupted; what was read is in the store, and running the same command again completes it")
	}
	if err != nil {
		return err
	}
	if p.queue == nil {
		p.Finished(Result{Stats: p.stats})
		return nil
	}
	return p.finish(ctx)
}

// count touches the store only once there is a batch, so that a bad input leaves nothing behind.
func (p *Pipeline) count(ctx, interrupt context.Context, batches <-chan *batch.Batch) (err error) {
	b, more := <-batches
	if !more {
		return nil
	}
	opening := interrupt // An interrupt ends the wait for another process.
	if opening.Err() != nil {
		opening = ctx
	}
	settings := ledger.Settings{QueueBytes: runQueueBytes, InMemory: true}
	if p.queue, err = p.Queue.OpenEmbedded(opening, p.Bucket, settings); err != nil {
		return err
	}
	if p.before, err = p.queue.Ledger.Status(ctx); err != nil {
		return err
	}
	options := ingest.PublisherOptions{Conn: p.queue.Conn}
	var statsOnly *stages.Processor
	if !p.queue.Hosted() {
		p.HandingOver(p.queue.Embedded.Holder)
		options.Patience, options.Waiting = startTimeout, p.Waiting
		statsOnly = stages.NewProcessor(p.Symbolizer)
	}
	p.sender.Supply, p.sender.InMemory = p.keep, p.queue.Hosted()
	if p.sender.Publisher, err = ingest.NewPublisher(options); err != nil {
		return err
	}

	worker := stages.WorkerOptions{Symbolizer: p.Symbolizer, MemoryBytes: runMemoryBytes, OnCommit: p.observe}
	return p.queue.withWorker(ctx, worker, func(ctx context.Context) (err error) {
		for ; more; b, more = <-batches {
			if err := p.sender.Send(ctx, b); err != nil {
				return err
			}
			if statsOnly != nil { // The other process tells us no statistics, so work them out here.
				stats, _ := statsOnly.Process(ctx, b, 0, aggregate.NewTally())
				p.observe(stats)
			}
		}
		p.after, err = p.queue.Ledger.Wait(ctx, false)
		return err
	})
}

func (p *Pipeline) observe(stats stages.Stats) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.stats.Add(stats)
}

// keep stores a binary's files. Another process's worker must be told to look for them; ours has them in hand.
func (p *Pipeline) keep(ctx context.Context, binary *batch.Binary) (waitFor bool, err error) {
	if err = p.Symbolizer.Keep(ctx, binary.BuildId, binary.Path); errors.Is(err, symbolize.ErrNotFound) {
		return false, nil
	}
	if err != nil || p.queue.Hosted() {
		return false, err
	}
	held, err := symbolize.Held(ctx, p.Bucket, binary.BuildId)
	return len(held) > 0, err
}

// finish makes the outputs from the whole store, and reports.
func (p *Pipeline) finish(ctx context.Context) (err error) {
	var repaired maintain.Repaired
	resent := p.after.Resent - p.before.Resent
	if resent > 0 {
		if repaired, err = maintain.Repair(ctx, p.Bucket, p.Symbolizer); err != nil {
			return err
		}
	}
	var pprofs []string
	var profiles []nightly.Result
	var outputs errgroup.Group
	outputs.Go(func() (err error) {
		pprofs, err = maintain.PublishPprof(ctx, p.Bucket, time.Time{}, time.Time{}, maintain.LatestPprof, runMemoryBytes)
		return err
	})
	outputs.Go(func() (err error) {
		profiles, err = nightly.Publish(ctx, p.Bucket, p.Symbolizer, nightly.Options{})
		return err
	})
	err = outputs.Wait()

	result := Result{
		Stats: p.stats, Stored: true, Pprofs: pprofs, Profiles: profiles,
		Resent: resent > 0, WhollyResent: resent >= p.sender.Sent(), Repaired: repaired,
	}
	if !p.queue.Hosted() { // The other process reports its own troubles.
		p.Finished(result)
		return err
	}
	for _, notice := range p.after.Notices {
		if !slices.Contains(p.before.Notices, notice) {
			result.Warnings = append(result.Warnings, notice.Text)
		}
	}
	p.Finished(result)
	if rejected := p.after.Rejected - p.before.Rejected; rejected > 0 && err == nil {
		return fmt.Errorf("%d of %d batches could not be counted; see 'fleetprof rejected list'", rejected, p.sender.Sent())
	}
	return err
}
