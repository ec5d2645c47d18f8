package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/sinks"
	"github.com/fleetprof/fleetprof/stages"
	"github.com/fleetprof/fleetprof/symbolize"
)

func TestThePublicPackagesGiveWhatTheCommandsDo(t *testing.T) {
	host := testenv.Root("examples", "fleet", "armv7")
	symbolizer, err := symbolize.New(symbolize.Options{Paths: []string{host}})
	if err != nil {
		t.Fatal(err)
	}
	defer symbolizer.Close()
	processor, tally := stages.NewProcessor(symbolizer), aggregate.NewTally()
	if _, err := ingest.ReadFile(t.Context(), filepath.Join(host, "perf.data.zst"), ingest.Options{}, func(b *batch.Batch) error {
		_, err := processor.Process(t.Context(), b, 0, tally)
		return err
	}); err != nil {
		t.Fatal(err)
	}
	folded, profile := sinks.NewFolded("samples"), sinks.NewAutoFDO("gateway")
	for _, date := range tally.Dates() {
		for record := range tally.Samples(date) {
			folded.Add(record)
		}
		for record := range tally.Code(date) {
			profile.Add(record)
		}
	}

	var got bytes.Buffer
	if err := folded.Write(&got); err != nil || got.Len() == 0 || got.String() != fleetprof(t, "stacks", host).stdout {
		t.Errorf("the folded text is not that of stacks: %v\n%s", err, &got)
	}
	for _, format := range []string{"gcov3", "gcov2", "llvm"} {
		want, err := os.ReadFile(createAFDO(t, host, "--binary", "gateway", "--format", format))
		if err != nil {
			t.Fatal(err)
		}
		got.Reset()
		if err := profile.Write(t.Context(), &got, symbolizer, format); err != nil || !bytes.Equal(got.Bytes(), want) {
			t.Errorf("the %s profile is not that of afdo create: %v", format, err)
		}
	}
	got.Reset()
	if err := sinks.NewAutoFDO("unsampled").Write(t.Context(), &got, symbolizer, "gcov3"); err == nil || got.Len() > 0 {
		t.Errorf("a program with no samples gave %d bytes and %v", got.Len(), err)
	}
}
