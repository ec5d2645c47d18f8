package server

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/pprof"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/fleetprof/fleetprof/internal/queue/ledger"
)

const probeTimeout = 5 * time.Second

// MountHealth adds the probes, which need no token, and the metrics and profiles of this process, which need the read token.
func (s *Server) MountHealth(b *Backend, registry *prometheus.Registry) {
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), fleetCollector{b}, regressionCollector{b.Store})
	s.mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	s.mux.Handle("GET /readyz", &readiness{backend: b})
	s.HandleRead("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	// Not pprof.Cmdline: the command line may hold a token.
	s.HandleRead("GET /debug/pprof/", http.HandlerFunc(pprof.Index))
	s.HandleRead("GET /debug/pprof/profile", http.HandlerFunc(pprof.Profile))
	s.HandleRead("GET /debug/pprof/trace", http.HandlerFunc(pprof.Trace))
}

// readiness is open to anyone, so it names only kinds of trouble, and asks NATS and the store at most once a second.
type readiness struct {
	backend *Backend

	mutex   sync.Mutex
	checked time.Time
	problem error
	// warnings name what is being worked around. The process stays ready, since it serves all else.
	warnings []string
}

func (p *readiness) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	p.mutex.Lock()
	if time.Since(p.checked) > time.Second {
		p.problem, p.warnings = p.check(), nil
		if p.problem == nil {
			p.warnings = p.listWarnings()
		}
		p.checked = time.Now()
	}
	problem, warnings := p.problem, p.warnings
	p.mutex.Unlock()
	if problem != nil {
		http.Error(w, problem.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
	for _, warning := range warnings {
		fmt.Fprintf(w, "warning: %s; see 'fleetprof status'\n", warning)
	}
}

func (p *readiness) listWarnings() (warnings []string) {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	status, err := p.backend.Status(ctx)
	if err != nil {
		return []string{"the state of the shards cannot be read"}
	}
	for _, kind := range slices.Sorted(maps.Keys(status.Incidents.Counts)) {
		warnings = append(warnings, fmt.Sprintf("%s (%d)", kind, status.Incidents.Counts[kind]))
	}
	if status.Rejected > 0 {
		warnings = append(warnings, fmt.Sprintf("rejected-batches (%d)", status.Rejected))
	}
	if status.Lost > 0 {
		warnings = append(warnings, fmt.Sprintf("lost-batches (%d)", status.Lost))
	}
	return warnings
}

func (p *readiness) check() error {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	switch batchLedger := p.backend.ledger; {
	case p.backend.room() != nil:
		return errors.New("the disk is full")
	case batchLedger.CheckNATS(ctx) != nil:
		return errors.New("NATS does not answer")
	case batchLedger.CheckStore(ctx) != nil:
		return errors.New("the store does not answer")
	}
	return nil
}

// fleetCollector reports the ledger. Every process of a fleet reports the same, so alerts still fire when a shard has no worker.
type fleetCollector struct{ backend *Backend }

var (
	ledgerUp      = prometheus.NewDesc("fleetprof_status_up", "1 if NATS and the store both answered.", nil, nil)
	openIncidents = prometheus.NewDesc("fleetprof_incidents", "Faults that are being worked around, by kind.", []string{"kind"}, nil)
)

func perShard(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("fleetprof_"+name, help, []string{"shard"}, nil)
}

func ageOf(since time.Time) int64 {
	if since.IsZero() {
		return 0
	}
	return int64(time.Since(since).Seconds())
}

var shardMetrics = []struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(*ledger.ShardStatus) int64
}{
	{perShard("backlog_batches", "Batches acknowledged but not committed."), prometheus.GaugeValue, func(s *ledger.ShardStatus) int64 { return s.Queued }},
	{perShard("backlog_bytes", "Bytes in the stream."), prometheus.GaugeValue, func(s *ledger.ShardStatus) int64 { return s.QueuedBytes }},
	{perShard("backlog_capacity_bytes", "Bytes at which producers must wait."), prometheus.GaugeValue, func(s *ledger.ShardStatus) int64 { return s.CapacityBytes }},
	{perShard("backlog_age_seconds", "Age of the oldest batch in the stream."), prometheus.GaugeValue, func(s *ledger.ShardStatus) int64 { return ageOf(s.WaitingSince) }},
	{perShard("commit_age_seconds", "Time since the last commit. An idle shard makes none."), prometheus.GaugeValue, func(s *ledger.ShardStatus) int64 { return ageOf(s.LastCommit) }},
	{perShard("producers", "Producers seen in the last 7 days."), prometheus.GaugeValue, func(s *ledger.ShardStatus) int64 { return int64(s.Producers) }},
	{perShard("parked_batches", "Batches that wait for a binary."), prometheus.GaugeValue, func(s *ledger.ShardStatus) int64 { return s.Parked }},
	{perShard("rejected_batches", "Batches set aside and not replayed."), prometheus.GaugeValue, func(s *ledger.ShardStatus) int64 { return s.Rejected }},
	{perShard("counted_batches_total", "Batches counted."), prometheus.CounterValue, func(s *ledger.ShardStatus) int64 { return s.Counted }},
	{perShard("resent_batches_total", "Batches that held nothing new."), prometheus.CounterValue, func(s *ledger.ShardStatus) int64 { return s.Resent }},
	{perShard("lost_batches_total", "Batches removed from the stream unread."), prometheus.CounterValue, func(s *ledger.ShardStatus) int64 { return s.Lost }},
	{perShard("overdue_batches_total", "Batches counted without the binary that they waited for."), prometheus.CounterValue, func(s *ledger.ShardStatus) int64 { return s.Overdue }},
	{perShard("retimed_batches_total", "Batches from a wrong clock."), prometheus.CounterValue, func(s *ledger.ShardStatus) int64 { return s.Retimed }},
}

func (fleetCollector) Describe(descs chan<- *prometheus.Desc) {
	descs <- ledgerUp
	descs <- openIncidents
	for _, metric := range shardMetrics {
		descs <- metric.desc
	}
}

func (c fleetCollector) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	status, err := c.backend.Status(ctx)
	if err != nil {
		metrics <- prometheus.MustNewConstMetric(ledgerUp, prometheus.GaugeValue, 0)
		return
	}
	metrics <- prometheus.MustNewConstMetric(ledgerUp, prometheus.GaugeValue, 1)
	for kind, count := range status.Incidents.Counts {
		metrics <- prometheus.MustNewConstMetric(openIncidents, prometheus.GaugeValue, float64(count), strings.ToValidUTF8(string(kind), "?"))
	}
	for _, shard := range status.Shards {
		for _, metric := range shardMetrics {
			metrics <- prometheus.MustNewConstMetric(metric.desc, metric.kind, float64(metric.value(&shard)), strconv.Itoa(shard.Shard))
		}
	}
}
