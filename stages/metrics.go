package stages

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
)

// metrics count what one worker has committed. What holds for the whole fleet comes from the ledger.
type metrics struct {
	commits, samples, frames, jobs *prometheus.CounterVec
	lost                           prometheus.Counter
}

func newMetrics(registry prometheus.Registerer, w *Worker) (*metrics, error) {
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Namespace: "fleetprof", Name: name, Help: help}, labels)
	}
	m := &metrics{
		commits: counters("commits_total", "Attempts to commit, by result: ok, conflict or error.", "result"),
		samples: counters("samples_total", "Samples committed, by how their stack walk ended.", "unwind"),
		frames:  counters("frames_total", "Frames committed, by whether their function is known.", "named"),
		jobs:    counters("job_runs_total", "Passes of the periodic jobs, by result: ok or error.", "task", "result"),
		lost:    counters("lost_samples_total", "Samples that kernels and producers reported lost before sending.").WithLabelValues(),
	}
	// A rate needs its counter to exist before the first event.
	for _, result := range []string{"ok", "conflict", "error"} {
		m.commits.WithLabelValues(result)
	}
	m.observe(Stats{Stops: map[Stop]int64{{Reason: "complete"}: 0}})
	if registry == nil {
		return m, nil
	}
	held := prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "fleetprof_shards_held", Help: "Shards that this worker is working on."},
		func() float64 { return float64(w.shardsHeld.Load()) })
	var err error
	for _, collector := range []prometheus.Collector{m.commits, m.samples, m.frames, m.jobs, m.lost, held} {
		err = errors.Join(err, registry.Register(collector))
	}
	return m, err
}

func (m *metrics) observe(stats Stats) {
	for stop, samples := range stats.Stops {
		m.samples.WithLabelValues(stop.Reason).Add(float64(max(samples, 0)))
	}
	m.frames.WithLabelValues("true").Add(float64(max(stats.NamedFrames, 0)))
	m.frames.WithLabelValues("false").Add(float64(max(stats.Frames-stats.NamedFrames, 0)))
	m.lost.Add(float64(max(stats.Lost, 0)))
}
