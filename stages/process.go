package stages

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/naming"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/symbolize"
)

// ErrPoison marks an error that is a batch's own fault, so that trying it again cannot help.
var ErrPoison = errors.New("the batch cannot be processed")

// Processor unwinds, names and counts batches. It keeps what it learns about
// each binary, and is safe for concurrent use: call it on as many goroutines as there are cores.
type Processor struct {
	// NoInline and NoDemangle leave out inlined frames and keep linkage names. Set them before the first batch.
	NoInline, NoDemangle bool

	builds buildCache
	lanes  sync.Pool
}

// NewProcessor returns a processor that finds binaries through a symbolizer.
func NewProcessor(symbolizer *symbolize.Symbolizer) *Processor {
	return &Processor{builds: buildCache{symbolizer: symbolizer}, lanes: sync.Pool{New: func() any { return newLane() }}}
}

// Process adds the samples of a valid batch to a tally, apart from the first skip.
// It adds all of them or, with an error, none. An error that does not match [ErrPoison] may pass.
func (p *Processor) Process(ctx context.Context, b *batch.Batch, skip int, into *aggregate.Tally) (stats Stats, err error) {
	err = p.withLane(ctx, b, func(l *lane) error {
		l.count(skip, &stats)
		rows, err := l.rows(&stats)
		if err == nil {
			into.Add(rows, l.branchRows())
		}
		return err
	})
	if err != nil {
		return Stats{}, err
	}
	return stats, nil
}

// withLane opens a batch's binaries, and runs work on a lane that is ready for it.
func (p *Processor) withLane(ctx context.Context, b *batch.Batch, work func(*lane) error) (err error) {
	// A mapped file that someone cuts short faults when it is read.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", ErrPoison, cause)
		}
	}()
	binaries, err := p.builds.open(ctx, b.Binaries)
	defer release(binaries)
	if err != nil {
		return err
	}
	l := p.lanes.Get().(*lane)
	l.start(b, binaries, naming.Style{NoInline: p.NoInline, NoDemangle: p.NoDemangle})
	err = work(l)
	l.finish()
	p.lanes.Put(l)
	return err
}
