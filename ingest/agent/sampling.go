// Package agent samples this host through perf_event_open(2), with no perf, eBPF or cgo.
//
// [Run] samples continuously and publishes through a spool on disk. [Record]
// samples one command. Errors name the flags of the fleetprof commands, which match the options here.
package agent

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/probe"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes/known"
	"github.com/fleetprof/fleetprof/ingest/internal/sampler"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// ErrUnavailable means that this host, or this user, may not sample what was asked for.
var ErrUnavailable = probe.ErrUnavailable

// Sampling says what a sample holds, and how often one is taken. The zero value is ready to use.
type Sampling struct {
	// Frequency is in samples a second on a busy CPU. The default is 19.
	Frequency int
	// StackBytes is how much of the user stack a sample looks at. The default is 16 KiB.
	StackBytes int
	// Events are sampled beside CPU time. They are spelled as in perf.
	Events []string
	// Period, if set, is how many of each of Events make a sample, in place of Frequency.
	Period uint64
	// Branches adds branch stacks to the hardware events, or to cycles if there is none.
	Branches bool
	// OffCPU adds the event "off-cpu": the nanoseconds that threads sleep or wait for a CPU.
	OffCPU bool
	// Labels go on every sample. "service" and "host" set those columns.
	Labels map[string]string
	// ServiceFrom lists where a process's service may be named: "env", "container", "unit" and "process".
	// The first that gives a name counts. The default is "process".
	ServiceFrom []string
	// EnvLabels and PodLabels choose environment variables and Kubernetes labels to be labels, each as NAME or LABEL=NAME.
	EnvLabels, PodLabels []string
	// Threads adds the label "thread": the thread's name, with each run of digits as N.
	Threads bool
	// NoRuntimes leaves the memory of Python, Java and Node processes unread, so that they have only native frames.
	NoRuntimes bool
	// KeepStackBytes turns scrubbing off: whole stack copies travel, secrets included.
	KeepStackBytes bool
}

// Check reports an option that is out of range.
func (s Sampling) Check() error {
	switch {
	case s.Frequency < 0 || s.Frequency > probe.MaxFrequency:
		return fmt.Errorf("--frequency must be from 1 to %d", probe.MaxFrequency)
	case s.StackBytes != 0 && (s.StackBytes < probe.MinStackBytes || s.StackBytes > probe.MaxStackBytes):
		return fmt.Errorf("--stack-bytes must be from %d to %dKiB", probe.MinStackBytes, probe.MaxStackBytes>>10)
	case s.Period != 0 && len(s.Events) == 0 && !s.Branches:
		return fmt.Errorf("--period %d needs an --event to count; CPU time is sampled by --frequency", s.Period)
	case s.Period >= 1<<63:
		return fmt.Errorf("--period %d is too large", s.Period)
	}
	if err := probe.CheckEvents(s.Events); err != nil {
		return err
	}
	if _, err := sampler.ParseNaming(s.ServiceFrom, s.EnvLabels, s.PodLabels); err != nil {
		return err
	}
	for key, value := range s.Labels {
		if key == "" || safetext.Text(key) != key || safetext.Text(value) != value || len(s.Labels) > batch.MaxLabels/2 {
			return fmt.Errorf("--label %.64q: up to %d labels are taken, each with a name, in UTF-8 of at most %d bytes", key, batch.MaxLabels/2, batch.MaxLabelBytes)
		}
	}
	return nil
}

func (s Sampling) config(flush time.Duration, warn func(string)) sampler.Config {
	naming, _ := sampler.ParseNaming(s.ServiceFrom, s.EnvLabels, s.PodLabels) // Check has passed.
	config := sampler.Config{
		Config: probe.Config{
			// A prime keeps samples out of step with timers.
			Frequency: cmp.Or(s.Frequency, 19), StackBytes: cmp.Or(s.StackBytes, 16<<10),
			Events: s.Events, Period: s.Period, Branches: s.Branches, OffCPU: s.OffCPU, Warn: warn,
		},
		Labels: s.Labels, Naming: naming, Threads: s.Threads, KeepStackBytes: s.KeepStackBytes, Flush: flush,
	}
	if !s.NoRuntimes {
		config.Runtimes = known.Runtimes()
	}
	return config
}

// identity numbers the samples of one run. Each run has a new one and spooled
// batches keep theirs, so hosts cloned from one image are never mistaken for each other.
type identity struct {
	producer [batch.ProducerBytes]byte
	ordinal  uint64
}

func newIdentity() *identity {
	id := new(identity)
	rand.Read(id.producer[:])
	return id
}

func (id *identity) stamp(b *batch.Batch) {
	b.Producer, b.FirstOrdinal = id.producer[:], id.ordinal
	id.ordinal += uint64(b.Len())
}
