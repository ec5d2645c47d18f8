package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/sampler"
	"github.com/fleetprof/fleetprof/ingest/internal/spool"
	"github.com/fleetprof/fleetprof/internal/publish"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// lastDelivery is how long a stopping agent goes on sending. systemd and Kubernetes allow more.
	lastDelivery = 8 * time.Second
	// repeatAfter spaces warnings of one text.
	repeatAfter = 10 * time.Minute
)

// Options says what an agent samples, and where that goes. Publisher and Spool are required.
type Options struct {
	Sampling
	// PID or Cgroup narrows sampling from the whole host to a process and its descendants, or to a cgroup and those below it.
	PID    int
	Cgroup string

	// Publisher, an ingest.PublisherOptions, says where batches go. The agent sets its patience and Waiting.
	Publisher publish.Options
	// NoUpload keeps binaries on this host.
	NoUpload bool
	// Flush is how often a batch is made. The default is 10 seconds.
	Flush time.Duration

	// Spool is a folder for this agent alone. SpoolBytes bounds it; the default is 256 MiB.
	Spool      string
	SpoolBytes int64

	// Logger, if set, is told of the start, the end, outages and losses.
	Logger *slog.Logger
}

// Check reports an option that is out of range.
func (o Options) Check() error {
	switch {
	case o.PID < 0 || o.PID > 1<<22:
		return fmt.Errorf("--pid %d is no process ID", o.PID)
	case o.PID != 0 && o.Cgroup != "":
		return errors.New("give --pid or --cgroup, not both")
	case o.Flush < 0 || o.Flush > time.Hour:
		return errors.New("--flush must be at most 1h, and above 0")
	case o.Spool == "":
		return errors.New("--spool needs a folder")
	case o.SpoolBytes != 0 && o.SpoolBytes < spool.MinBytes:
		return fmt.Errorf("--spool-size must be at least %dMiB", spool.MinBytes>>20)
	}
	return o.Sampling.Check()
}

// Run samples until ctx ends or the process of Options.PID does. It waits out any
// outage. What it cannot deliver in its last seconds stays in the spool for the next run.
func Run(ctx context.Context, options Options) error {
	if err := options.Check(); err != nil {
		return err
	}
	a := &agent{log: cmp.Or(options.Logger, slog.New(slog.DiscardHandler)), id: newIdentity(), warned: map[string]time.Time{}}
	config := options.config(cmp.Or(options.Flush, 10*time.Second), a.warn)
	config.PID, config.Cgroup, config.Emit = options.PID, options.Cgroup, a.emit
	config.Wants = func(buildID string) bool { return !options.NoUpload && a.sender.uploads.wants(buildID) }
	config.Offer = func(buildID, name string, file *os.File) { a.sender.offer(buildID, name, file) }
	var err error
	// Without permission to sample, that is the first thing to say.
	if a.sampler, err = sampler.Open(config); err != nil {
		return err
	}
	defer a.sampler.Close()
	if a.spool, err = spool.Open(options.Spool, cmp.Or(options.SpoolBytes, 256<<20), a.warn); err != nil {
		return err
	}
	defer a.spool.Close()
	if a.sender, err = newSender(options.Publisher, a.spool, a.log, a.warn); err != nil {
		return err
	}
	defer a.sender.close()

	waiting, _ := a.spool.Counts()
	a.log.Info("sampling", "scope", a.sampler.Probe.Scope(), "frequency", config.Frequency, "spool", options.Spool, "spooled_batches", waiting)
	if a.sampler.Probe.UserOnly {
		a.warn("time in the kernel is left out; to include it, grant CAP_PERFMON or lower the sysctl kernel.perf_event_paranoid to 1")
	}
	if options.KeepStackBytes {
		a.warn("stacks are not scrubbed, so whatever secrets they hold leave this host")
	}
	return a.run(ctx)
}

type agent struct {
	log     *slog.Logger
	id      *identity
	sampler *sampler.Sampler
	spool   *spool.Spool
	sender  *sender
	bytes   int64
	// The losses that have been logged.
	lost, dropped int64

	mutex  sync.Mutex
	warned map[string]time.Time
}

func (a *agent) run(ctx context.Context) error {
	sending, stopSending := context.WithCancel(context.WithoutCancel(ctx))
	defer stopSending()
	sampling, stopSampling := context.WithCancel(ctx)
	sent := make(chan error, 1)
	go func() {
		sent <- a.sender.run(sending)
		stopSampling()
	}()
	err := a.sampler.Run(sampling)
	a.sampler.Close()

	a.sender.finish(stopSending)
	defer time.AfterFunc(lastDelivery, stopSending).Stop()
	err = errors.Join(err, <-sent)
	a.sender.uploads.save()
	samples, lost := a.sampler.Totals()
	waiting, dropped := a.spool.Counts()
	a.log.Info("stopped", "samples", samples, "bytes", a.bytes, "lost_by_kernel", lost, "dropped_batches", dropped, "spooled_batches", waiting, "ring_bytes", a.sampler.Probe.BytesRead())
	return err
}

// emit never fails: a batch that cannot be kept is counted as lost, and sampling goes on.
func (a *agent) emit(b *batch.Batch) error {
	a.id.stamp(b)
	a.sender.uploads.mark(b)
	size, err := a.spool.Put(b)
	if err != nil {
		a.warn("a batch could not be made, so its samples are counted as lost: " + err.Error())
	}
	a.bytes += int64(size)
	a.sender.wakeUp()
	a.log.Debug("spooled", "samples", b.Len(), "bytes", size)
	if _, lost := a.sampler.Totals(); lost > a.lost {
		a.lost = lost
		a.warn("some samples are counted as lost; unless a CPU went silent, the kernel had no room for them, so lower --frequency or --stack-bytes, or give the agent more CPU")
	}
	if _, dropped := a.spool.Counts(); dropped > a.dropped {
		a.dropped = dropped
		a.warn("the spool has dropped batches, whose samples are counted as lost; a larger --spool-size outlasts a longer outage")
	}
	return nil
}

func (a *agent) warn(text string) {
	const remembered = 100
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if time.Since(a.warned[text]) < repeatAfter {
		return
	}
	if len(a.warned) >= remembered {
		clear(a.warned)
	}
	a.warned[text] = time.Now()
	a.log.Warn(text)
}
