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

	builds buildCache
	// idle holds the lanes that are not in use. A sync.Pool would drop their warm caches.
	idle chan *lane
}

// NewProcessor returns a processor that finds binaries through a symbolizer.
func NewProcessor(symbolizer *symbolize.Symbolizer) *Processor {
	return &Processor{builds: buildCache{symbolizer: symbolizer}, idle: make(chan *lane, runtime.GOMAXPROCS(0))}
}

// Process adds the samples of a valid batch to a tally, apart from the first skip.
// It adds all of them or, with an error, none. An error that does not match [ErrPoison] may pass.
func (p *Processor) Process(ctx context.Context, b *batch.Batch, skip int, into *aggregate.Tally) (stats Stats, err error) {
	err = p.withSoundFiles(ctx, b, func(l *lane) error {
		stats = Stats{}
		if err := l.count(ctx, skip, &stats); err != nil {
			return err
		}
		rows, err := l.rows(ctx, &stats)
		if err == nil {
			err = checkIntact(l.binaries)
		}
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
	var binaries []openBinary
	defer func() {
		if cause := recover(); cause != nil {
			err = blame(cause, binaries)
		}
		release(binaries)
	}()
	if err := checkBinaries(b.Binaries); err != nil {
		return err
	}
	if binaries, err = p.builds.open(ctx, b.Binaries); err != nil {
		return err
	}
	var l *lane
	select {
	case l = <-p.idle:
	default:
		l = &lane{walker: unwind.NewWalker()}
	}
	l.start(b, binaries, naming.Style{NoInline: p.NoInline, NoDemangle: p.NoDemangle})
	err = work(l)
	l.finish()
	select {
	case p.idle <- l:
	default:
	}
	return err
}
