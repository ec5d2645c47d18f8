package sinks_test

import (
	"bytes"
	"io"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/sinks"
)

// BenchmarkOutputs makes each output of a tally whose stacks are mostly new. With -cpu 1 the times are CPU time.
func BenchmarkOutputs(b *testing.B) {
	all, tally, bucket := rows.Deep(1, 100_000), aggregate.NewTally(), store.Folder(b.TempDir())
	tally.Add(all, nil)
	rows.Commit(b, bucket, "a", all)
	run := func(name string, write func(io.Writer) error) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			var output bytes.Buffer
			for b.Loop() {
				output.Reset()
				if err := write(&output); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(all)), "ns/sample")
			if output.Len() > 0 {
				b.ReportMetric(float64(output.Len())/float64(len(all)), "bytes/sample")
			}
		})
	}
	run("samples", func(w io.Writer) error { return sinks.WriteSamples(w, tally.Samples(rows.Start)) })
	run("code", func(w io.Writer) error { return sinks.WriteCode(w, tally.Code(rows.Start)) })
	run("folded", func(w io.Writer) error {
		text := sinks.NewFolded("samples")
		for record := range tally.Samples(rows.Start, "folded", "samples") {
			text.Add(record)
		}
		return text.Write(w)
	})
	run("pprof from the store", func(io.Writer) error {
		_, err := maintain.PublishPprof(b.Context(), bucket, time.Time{}, time.Time{}, maintain.LatestPprof, 1<<30)
		return err
	})
}
