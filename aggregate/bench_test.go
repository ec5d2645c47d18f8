package aggregate_test

import (
	"iter"
	"testing"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
)

// BenchmarkTally times what a commit does with stacks that are mostly new, and reading the rows back.
func BenchmarkTally(b *testing.B) {
	all, tally := rows.Deep(1, 100_000), aggregate.NewTally()
	tally.Add(all, nil)
	run := func(name string, operation func() (found int64)) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if operation() == 0 {
					b.Fatal("nothing came out")
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(all)), "ns/sample")
		})
	}
	run("add", func() int64 {
		fresh := aggregate.NewTally()
		fresh.Add(all, nil)
		return fresh.Bytes()
	})
	run("samples", func() int64 { return countRows(tally.Samples(rows.Start)) })
	run("code", func() int64 { return countRows(tally.Code(rows.Start)) })
	run("samples and decode", func() int64 { return int64(len(decoded(tally))) })
}

func countRows(records iter.Seq[arrow.Record]) (count int64) {
	for record := range records {
		count += record.NumRows()
	}
	return count
}
