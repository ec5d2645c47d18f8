package server

import (
	"context"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/fleetprof/fleetprof/internal/archive/regression"
	"github.com/fleetprof/fleetprof/internal/store"
)

// regressionCollector reports the findings that the store keeps, so every process of a fleet reports the same.
type regressionCollector struct{ store store.Bucket }

var (
	regressionPoints = prometheus.NewDesc("fleetprof_regression_points", "Points of its service's CPU time by which a function has stepped up.", []string{"service", "function"}, nil)
	lastSearch       = prometheus.NewDesc("fleetprof_regressions_searched_timestamp_seconds", "When the last search for regressions began.", nil, nil)
)

func (regressionCollector) Describe(descs chan<- *prometheus.Desc) {
	descs <- regressionPoints
	descs <- lastSearch
}

func (c regressionCollector) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	kept, err := regression.Load(ctx, c.store)
	if err != nil || kept.Searched.IsZero() {
		return // The other metrics must still be served, and tell of a store that fails.
	}
	metrics <- prometheus.MustNewConstMetric(lastSearch, prometheus.GaugeValue, float64(kept.Searched.Unix()))
	const maxLabelBytes = 500
	label := func(text string) string { return strings.ToValidUTF8(text[:min(len(text), maxLabelBytes)], "?") }
	// A function's steps add up on one architecture. The worst architecture counts.
	onArch, points := map[[3]string]float64{}, map[[2]string]float64{}
	for _, finding := range kept.Findings {
		labels := [2]string{label(finding.Service), label(finding.Function)}
		key := [3]string{labels[0], labels[1], finding.Arch}
		onArch[key] += finding.Change
		points[labels] = max(points[labels], onArch[key])
	}
	for labels, change := range points {
		metrics <- prometheus.MustNewConstMetric(regressionPoints, prometheus.GaugeValue, change, labels[:]...)
	}
}
