package stages

import (
	"context"
	"errors"
	"runtime"
	"runtime/debug"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive/naming"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/symbolize"
	"github.com/fleetprof/fleetprof/unwind"
)

// ErrPoison marks an error that is a batch's own fault, so that trying it again cannot help.
var ErrPoison = errors.New("the batch cannot be processed")

// Processor unwinds, names and counts batches. It keeps what it learns about
// each binary, and is safe for concurrent use: call it on as many goroutines as there are cores.
type Processor struct {
	// NoInline and NoDemangle leave out inlined frames and keep linkage names. Set them before the first batch.
	NoInline, NoDemangle bool

	// noLeaves leaves Stats.Leaves and Stats.Advice empty, where no one reads them.
	noLeaves bool

	builds buildCache
	named  namedCache
	// idle holds the workspaces that are not in use. A sync.Pool would drop their warm caches.
	idle chan *workspace
}

// NewProcessor returns a processor that finds binaries through a symbolizer.
func NewProcessor(symbolizer *symbolize.Symbolizer) *Processor {
	return &Processor{builds: buildCache{symbolizer: symbolizer, builds: map[string]*build{}}, idle: make(chan *workspace, runtime.GOMAXPROCS(0))}
}

// Process adds the samples of a valid batch to a tally, apart from the first skip.
// It adds all of them or, with an error, none. An error that does not match [ErrPoison] is transient.
func (p *Processor) Process(ctx context.Context, b *batch.Batch, skip int, into *aggregate.Tally) (stats Stats, err error) {
	err = p.withIntactFiles(ctx, b, func(ws *workspace) error {
		rows, err := ws.countRows(ctx, skip, &stats)
		if errors.Is(err, ErrPoison) && len(b.RuntimeSites) > 0 { // One process's frames must not cost a host all its samples.
			ws.dropCounts()
			ws.withoutRuntime = true
			rows, err = ws.countRows(ctx, skip, &stats)
		}
		if err == nil {
			err = checkIntact(ws.binaries)
		}
		if err == nil {
			into.Add(rows, ws.branchRows())
		}
		if err == nil && !p.noLeaves {
			stats.observeLeaves(rows)
			ws.describeStops(rows, &stats)
		}
		return err
	})
	if err != nil {
		return Stats{}, err
	}
	return stats, nil
}

func (ws *workspace) countRows(ctx context.Context, skip int, stats *Stats) ([]aggregate.Row, error) {
	*stats = Stats{}
	if err := ws.count(ctx, skip, stats); err != nil {
		return nil, err
	}
	return ws.rows(ctx, stats)
}

// withWorkspace opens a batch's binaries, and runs work on a workspace that is ready for it.
func (p *Processor) withWorkspace(ctx context.Context, b *batch.Batch, work func(*workspace) error) (err error) {
	// A mapped file that someone cuts short faults when it is read.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	var binaries []openBinary
	defer func() {
		if cause := recover(); cause != nil {
			err = panicToError(cause, binaries)
		}
		release(binaries)
	}()
	if err := checkBinaries(b.Binaries); err != nil {
		return err
	}
	if binaries, err = p.builds.open(ctx, b); err != nil {
		return err
	}
	var ws *workspace
	select {
	case ws = <-p.idle:
	default:
		ws = &workspace{walker: unwind.NewWalker()}
	}
	ws.start(b, binaries, naming.Style{NoInline: p.NoInline, NoDemangle: p.NoDemangle})
	p.named.recall(ws.given)
	err = work(ws)
	p.named.remember(ws.given)
	ws.finish()
	select {
	case p.idle <- ws:
	default:
	}
	return err
}
