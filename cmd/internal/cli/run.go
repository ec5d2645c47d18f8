package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/internal/autofdo/nightly"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/storeurl"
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

func runCommand() *cobra.Command {
	var captures inputFlags
	var flags queueFlags
	cmd := &cobra.Command{
		Use:   "run INPUT...",
		Short: "Run the whole pipeline on captures, into Parquet, pprof and AutoFDO",
		Long: `Runs the whole pipeline in one process, over an embedded NATS that opens no port.
The same input with the same labels counts once, however often it is run. Running
it again with more symbols adds the names that were missing.

` + inputHelp,
		Example: `  fleetprof run examples/fleet
  fleetprof run perf.data --symbols ./sysroot --label service=api --store /data/profiles`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			bucket, err := storeurl.Open(cmd.Context(), flags.store)
			if err != nil {
				return err
			}
			in, err := captures.open(cmd, args, bucket)
			if err != nil {
				return err
			}
			defer in.Close()
			pipeline := &localPipeline{cmd: cmd, flags: &flags, bucket: bucket, symbolizer: in.symbolizer, summarize: in.summarize}
			if err := pipeline.run(in.each); err != nil {
				return err
			}
			return in.failure()
		},
	}
	captures.register(cmd)
	captures.registerLabels(cmd)
	flags.register(cmd)
	return cmd
}

// localPipeline counts the batches of one source into a store, and makes the outputs.
type localPipeline struct {
	cmd    *cobra.Command
	flags  *queueFlags
	bucket store.Bucket
	// symbolizer must have bucket as its store.
	symbolizer *symbolize.Symbolizer
	// summarize prints the first part of the closing summary.
	summarize func(stages.Stats)

	queue         *queue
	delivery      delivery
	before, after *ledger.Status
	mutex         sync.Mutex
	stats         stages.Stats
}

// run gives the source the command's context. An interrupt so ends only the
// source: what it has emitted is committed, and if it then returns nil, the outputs are made too.
func (p *localPipeline) run(source batchSource) (err error) {
	ctx, done := context.WithCancel(context.WithoutCancel(p.cmd.Context()))
	defer done()
	go holdMemory(ctx, runProcessBytes)
	defer func() {
		if p.queue != nil {
			err = errors.Join(err, p.queue.close(ctx))
		}
	}()
	err = pump(p.cmd.Context(), source, func(batches <-chan *batch.Batch) error { return p.count(ctx, batches) })
	if err != nil && p.cmd.Context().Err() != nil {
		return errors.New("interrupted; what was read is in the store, and running the same command again completes it")
	}
	if err != nil {
		return err
	}
	if p.queue == nil {
		p.summarize(p.stats)
		return nil
	}
	return p.finish(ctx)
}

// count touches the store only once there is a batch, so that a bad input leaves nothing behind.
func (p *localPipeline) count(ctx context.Context, batches <-chan *batch.Batch) (err error) {
	b, more := <-batches
	if !more {
		return nil
	}
	opening := p.cmd.Context() // An interrupt ends the wait for another process.
	if opening.Err() != nil {
		opening = ctx
	}
	if p.queue, err = p.flags.openEmbedded(opening, p.cmd, p.bucket, ledger.Settings{QueueBytes: runQueueBytes, InMemory: true}); err != nil {
		return err
	}
	if p.before, err = p.queue.ledger.Status(ctx); err != nil {
		return err
	}
	stderr := p.cmd.ErrOrStderr()
	options := ingest.PublisherOptions{Conn: p.queue.conn}
	var guest *stages.Processor
	if !p.queue.hosted() {
		fmt.Fprintf(stderr, "Handing the samples to %s, which is using the store.\n", p.queue.embedded.Holder)
		options.Patience, options.Waiting = startPatience, sayWaiting(stderr)
		guest = stages.NewProcessor(p.symbolizer)
	}
	p.delivery.supply = p.keep
	if p.delivery.publisher, err = ingest.NewPublisher(options); err != nil {
		return err
	}

	worker := stages.WorkerOptions{Symbolizer: p.symbolizer, MemoryBytes: runMemoryBytes, OnCommit: p.observe}
	return p.queue.working(ctx, worker, func(ctx context.Context) (err error) {
		for ; more; b, more = <-batches {
			if err := p.delivery.deliver(ctx, b); err != nil {
				return err
			}
			if guest != nil { // The other process tells us no statistics, so work them out here.
				stats, _ := guest.Process(ctx, b, 0, aggregate.NewTally())
				p.observe(stats)
			}
		}
		p.after, err = p.queue.ledger.Wait(ctx, false)
		return err
	})
}

func sayWaiting(stderr io.Writer) func(error) {
	return func(reason error) { fmt.Fprintf(stderr, "Waiting, and trying again: %s\n", printable(reason.Error())) }
}

func (p *localPipeline) observe(stats stages.Stats) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.stats.Add(stats)
}

// keep stores a binary's files. Another process's worker must be told to look for them; ours has them in hand.
func (p *localPipeline) keep(ctx context.Context, binary *batch.Binary) (waitFor bool, err error) {
	if err = p.symbolizer.Keep(ctx, binary.BuildId, binary.Path); errors.Is(err, symbolize.ErrNotFound) {
		return false, nil
	}
	if err != nil || p.queue.hosted() {
		return false, err
	}
	held, err := symbolize.Held(ctx, p.bucket, binary.BuildId)
	return len(held) > 0, err
}

// finish makes the outputs from the whole store, and reports.
func (p *localPipeline) finish(ctx context.Context) (err error) {
	var repaired maintain.Repaired
	resent := p.after.Resent - p.before.Resent
	if resent > 0 {
		if repaired, err = maintain.Repair(ctx, p.bucket, p.symbolizer); err != nil {
			return err
		}
	}
	var pprofs []string
	var profiles []nightly.Result
	var outputs errgroup.Group
	outputs.Go(func() (err error) {
		pprofs, err = maintain.PublishPprof(ctx, p.bucket, time.Time{}, time.Time{}, maintain.LatestPprof, runMemoryBytes)
		return err
	})
	outputs.Go(func() (err error) {
		profiles, err = nightly.Publish(ctx, p.bucket, p.symbolizer, nightly.Options{})
		return err
	})
	err = outputs.Wait()

	stderr := p.cmd.ErrOrStderr()
	p.summarize(p.stats)
	if resent > 0 {
		printRepeat(stderr, resent >= p.delivery.batches, repaired)
	}
	printOutputs(stderr, p.bucket, pprofs, profiles)
	if !p.queue.hosted() { // The other process reports its own troubles.
		return err
	}
	for _, notice := range p.after.Notices {
		if !slices.Contains(p.before.Notices, notice) {
			fmt.Fprintf(stderr, "warning: %s\n", printable(notice.Text))
		}
	}
	if rejected := p.after.Rejected - p.before.Rejected; rejected > 0 && err == nil {
		return fmt.Errorf("%d of %d batches could not be counted; see 'fleetprof rejected list'", rejected, p.delivery.batches)
	}
	return err
}

func printRepeat(w io.Writer, wholly bool, repaired maintain.Repaired) {
	if wholly {
		fmt.Fprintln(w, "\nThis input was already counted, so no total has changed.")
	} else {
		fmt.Fprintln(w, "\nPart of this input was already counted, and was not counted again.")
	}
	if repaired.Samples > 0 {
		fmt.Fprintf(w, "Repaired the names of %s with the symbols now at hand.\n", counted(repaired.Samples, "sample"))
	}
	if repaired.StillCut > 0 {
		fmt.Fprintf(w, "Cut stacks stay cut (%s), since stack words are not stored. Run into a new --store to unwind them.\n", counted(repaired.StillCut, "sample"))
	}
}

func printOutputs(w io.Writer, bucket store.Bucket, pprofs []string, profiles []nightly.Result) {
	var afdo, skipped []string
	slices.SortStableFunc(profiles, func(a, b nightly.Result) int { return cmp.Compare(b.Samples, a.Samples) })
	for _, profile := range profiles {
		if profile.Key != "" {
			afdo = append(afdo, bucket.Location(profile.Key))
		} else {
			skipped = append(skipped, fmt.Sprintf("none for %s (%s): %s", clipped(profile.Binary), profile.Arch, profile.Reason))
		}
	}
	for i, key := range pprofs {
		pprofs[i] = bucket.Location(key)
	}
	fmt.Fprintln(w, "\nOutputs:")
	printSome(w, "Parquet", binariesShown, []string{bucket.Location(string(archive.Samples)), bucket.Location(string(archive.Code))})
	printSome(w, "pprof", binariesShown, pprofs)
	printSome(w, "AutoFDO", binariesShown, append(afdo, skipped[:min(len(skipped), adviceShown)]...))
}

func printSome(w io.Writer, heading string, limit int, lines []string) {
	if len(lines) > limit+1 {
		lines = append(lines[:limit:limit], fmt.Sprintf("and %d more", len(lines)-limit))
	}
	for _, line := range lines {
		fmt.Fprintf(w, "  %-8s %s\n", heading, printable(line))
		heading = ""
	}
}
