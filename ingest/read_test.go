package ingest_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// result is all that came of reading one input.
type result struct {
	ingest.Report
	batches []*batch.Batch
}

// collect checks what every batch must hold, and keeps it as a worker would get it.
func (r *result) collect(t testing.TB) func(*batch.Batch) error {
	next := uint64(0)
	return func(b *batch.Batch) error {
		data, err := batch.Encode(b)
		if err == nil {
			b, err = batch.Decode(data)
		}
		if err != nil {
			t.Fatal(err)
		}
		if b.FirstOrdinal != next || len(r.batches) > 0 && r.batches[len(r.batches)-1].Last {
			t.Errorf("batch %d starts at ordinal %d, want %d and no last batch before it", len(r.batches), b.FirstOrdinal, next)
		}
		next += uint64(b.Len())
		r.batches = append(r.batches, b)
		return nil
	}
}

func readFile(t testing.TB, path string, options ingest.Options) *result {
	t.Helper()
	var r result
	var err error
	if r.Report, err = ingest.ReadFile(t.Context(), path, options, r.collect(t)); err != nil {
		t.Fatal(err)
	}
	if n := len(r.batches); n > 0 && !r.batches[n-1].Last {
		t.Error("the last batch is not marked")
	}
	return &r
}

func read(t testing.TB, content []byte, options ingest.Options) *result {
	t.Helper()
	return readFile(t, write(t, t.TempDir(), "input", content), options)
}

func readStream(t testing.TB, content []byte, options ingest.Options) (*result, error) {
	var r result
	var err error
	r.Report, err = ingest.Read(t.Context(), "upload", bytes.NewReader(content), options, r.collect(t))
	return &r, err
}

func write(t testing.TB, folder, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(folder, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// sample is a sample with the batch that explains it.
type sample struct {
	batch.Sample
	in     *batch.Batch
	series *batch.Series
}

func (r *result) samples() (all []sample) {
	for _, b := range r.batches {
		for _, s := range b.All() {
			all = append(all, sample{*s, b, b.Series[s.Series]})
		}
	}
	return all
}

// totals returns the samples and the sum of values of each event.
func (r *result) totals() map[string][2]int64 {
	totals := map[string][2]int64{}
	for _, s := range r.samples() {
		sum := totals[s.series.Event]
		totals[s.series.Event] = [2]int64{sum[0] + s.Count, sum[1] + s.Value}
	}
	return totals
}

// place describes a run-time address as its symbol, or else as FILE+OFFSET, or else as "?".
func (s sample) place(address uint64) string {
	for _, m := range s.in.Spaces[s.Space].Mappings {
		if m.Start <= address && address < m.Limit {
			return describe(s.in.Binaries[m.Binary], address-m.Start+m.Offset)
		}
	}
	return "?"
}

func describe(binary *batch.Binary, offset uint64) string {
	for _, symbol := range binary.Symbols {
		if symbol.Start <= offset && offset < symbol.Limit {
			return symbol.Name
		}
	}
	return fmt.Sprintf("%s+%#x", binary.Path, offset)
}

// frames describes a sample's chain or locations, leaf first.
func (s sample) frames() (frames []string) {
	for _, address := range slices.Concat(s.KernelChain, s.UserChain) {
		frames = append(frames, s.place(address))
	}
	for _, i := range s.Locations {
		location := s.in.Locations[i]
		for _, line := range location.Lines {
			frames = append(frames, line.Function)
		}
		if len(location.Lines) == 0 && location.Binary == nil {
			frames = append(frames, "?")
		} else if len(location.Lines) == 0 {
			frames = append(frames, describe(s.in.Binaries[*location.Binary], location.Address))
		}
	}
	return frames
}

// stacks describes each sample as its process and its frames.
func (r *result) stacks() (lines []string) {
	for _, s := range r.samples() {
		lines = append(lines, s.series.Process+": "+strings.Join(s.frames(), " "))
	}
	return lines
}

func (r *result) buildIDs() map[string]string {
	ids := map[string]string{}
	for _, b := range r.batches {
		for _, binary := range b.Binaries {
			ids[binary.Path] = binary.BuildId
		}
	}
	return ids
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func mentions(t testing.TB, got any, part string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(got), part) {
		t.Errorf("got %q, want it to mention %q", fmt.Sprint(got), part)
	}
}
