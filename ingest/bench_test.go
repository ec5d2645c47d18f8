package ingest_test

import (
	"flag"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

var benchCapture = flag.String("capture", "", "the capture for BenchmarkRead, instead of a small one of the corpus")

// BenchmarkRead reports the CPU time of reading, ordering and scrubbing, and the bytes that then travel.
func BenchmarkRead(b *testing.B) {
	path := *benchCapture
	if path == "" {
		path = filepath.Join(b.TempDir(), "perf.data")
		if err := os.WriteFile(path, testenv.Decompress(b, testenv.Shared(b, "corpus", "x86-64-gcc", "perf.data.zst")), 0o600); err != nil {
			b.Fatal(err)
		}
	}
	var wire, batches int
	report, err := ingest.ReadFile(b.Context(), path, ingest.Options{}, func(full *batch.Batch) error {
		data, err := batch.Encode(full)
		wire, batches = wire+len(data), batches+1
		return err
	})
	if err != nil {
		b.Fatal(err)
	}
	before := cpuNanos(b)
	for b.Loop() {
		if _, err := ingest.ReadFile(b.Context(), path, ingest.Options{Anonymous: true}, func(*batch.Batch) error { return nil }); err != nil {
			b.Fatal(err)
		}
	}
	samples := float64(report.Samples)
	b.ReportMetric(float64(cpuNanos(b)-before)/float64(b.N)/samples, "cpu-ns/sample")
	b.ReportMetric(float64(wire)/samples, "wire-B/sample")
	b.ReportMetric(samples/float64(batches), "samples/batch")
}

func cpuNanos(b *testing.B) int64 {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return usage.Utime.Nano() + usage.Stime.Nano()
}
