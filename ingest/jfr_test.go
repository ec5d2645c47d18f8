package ingest_test

import (
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/internal/testkit/jfrtest"
)

func TestJFRAsUsersSaveIt(t *testing.T) {
	const samples = 472
	chunk := jfrtest.Sample(t, "new_spancontext.jfr")
	data, folder := slices.Repeat(chunk, 8), t.TempDir()
	for name, content := range map[string][]byte{"plain": data, "gzip": gzipped(data), "zstd": zstd.EncodeTo(nil, data)} {
		write(t, folder, name, content)
		if got := read(t, content, ingest.Options{}); got.Format != "jfr" || got.Samples != 8*samples || len(got.Warnings) > 0 {
			t.Errorf("%s gives %+v", name, got.Report)
		}
		got := read(t, content[:len(content)-20], ingest.Options{})
		if mentions(t, got.Warnings, "cut short"); got.Samples < samples {
			t.Errorf("%s, cut short, gives %+v", name, got.Report)
		}
	}
	// This one ends before the head that tells a format.
	packed := gzipped(chunk)
	mentions(t, read(t, packed[:len(packed)-20], ingest.Options{}).Warnings, "compressed file is cut short")
	if found, _, err := ingest.Expand([]string{folder}); len(found) != 3 {
		t.Errorf("a folder gives %q and %v", found, err)
	}
}
