package e2e

import (
	"bytes"
	"context"
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/format/language"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

var firstRelease = flag.String("first-release", "", "a built fleetprof of the first release, for the tests that run it")

// postOnce posts a body and wants a status. The idempotency key may be empty.
func postOnce(t *testing.T, url, key string, body []byte, want int) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, bytes.NewReader(body))
	testfleet.Must(t, err)
	request.Header.Set("Idempotency-Key", key)
	response, err := http.DefaultClient.Do(request)
	testfleet.Must(t, err)
	if testfleet.Must(t, response.Body.Close()); response.StatusCode != want {
		t.Fatalf("%s answers %s", url, response.Status)
	}
}

func postBatch(t *testing.T, server string, b *batch.Batch) {
	t.Helper()
	data, err := batch.Encode(b)
	testfleet.Must(t, err)
	postOnce(t, server+"/api/v1/batches", "", data, http.StatusNoContent)
}

// storeMixedBatch has a program's serve count a batch with runtime frames, and returns its store.
func storeMixedBatch(t *testing.T, path string) (folder string) {
	t.Helper()
	folder = t.TempDir()
	serve := startDaemon(t, path, nil, "serve", "--listen", "127.0.0.1:0", "--store", folder, "--afdo-at", "off")
	url := serve.await(`listening url=(\S+)`)[1]
	postBatch(t, url, testfleet.MixedBatch(time.Now().Truncate(time.Minute)))
	testenv.Run(t, folder, path, "status", "--server", url, "--wait", "--timeout", "2m")
	serve.stop()
	return folder
}

func TestRuntimeFramesStayWholeInTheArchive(t *testing.T) {
	t.Parallel()
	folder := storeMixedBatch(t, program(t))
	table := func(name string) string {
		return duckdb(t, "SELECT DISTINCT folded, frame_kinds, inlined, binaries, files, lines, start_lines, unwind_binary FROM '"+folder+"/"+name+"/**/*.parquet' ORDER BY ALL")
	}
	minutes := table("samples")
	wantText(t, minutes, "[vm];Cart.total;Item.price;[vm]", "?ji?", "?p?pp?")
	days, err := filepath.Glob(filepath.Join(folder, "samples", "date=*"))
	testfleet.Must(t, err)
	day, err := time.Parse("date="+time.DateOnly, filepath.Base(days[0]))
	testfleet.Must(t, err)
	rows.RollUp(t, store.Folder(folder), day)
	if hours := table("hourly"); hours != minutes {
		t.Errorf("the roll-up has\n%s\nwant\n%s", hours, minutes)
	}
	if missing := fleetprof(t, "symbols", "missing", "--store", folder).stdout; !strings.Contains(missing, "aa01") || strings.Contains(missing, "[python]") {
		t.Errorf("symbols missing lists\n%s", missing)
	}

	// A pprof carries the marks into another store.
	file, other := filepath.Join(t.TempDir(), "mixed.pb.gz"), t.TempDir()
	fleetprof(t, "query", "--store", folder, "--format", "pprof", "-o", file)
	data, err := os.ReadFile(file)
	testfleet.Must(t, err)
	parsed, err := profile.ParseData(data)
	testfleet.Must(t, err)
	wantText(t, parsed.String(), "[python]", "[java]", "Item.price source:7")
	fleetprof(t, "run", file, "--store", other)
	wantText(t, duckdb(t, "SELECT DISTINCT frame_kinds FROM '"+other+"/samples/**/*.parquet'"), "ji", "pp")
}

func TestTheFirstReleaseCopesWithRuntimeFrames(t *testing.T) {
	if *firstRelease == "" {
		t.Skip("only with -first-release")
	}
	t.Parallel()
	ours, theirs := storeMixedBatch(t, program(t)), storeMixedBatch(t, *firstRelease)
	for _, query := range []string{
		"SELECT sum(samples), sum(value) FROM 'STORE/samples/**/*.parquet'",
		"SELECT kind, address, target, sum(samples), sum(value) FROM 'STORE/code/**/*.parquet' GROUP BY ALL ORDER BY ALL",
	} {
		if got, want := duckdb(t, strings.ReplaceAll(query, "STORE", theirs)), duckdb(t, strings.ReplaceAll(query, "STORE", ours)); got != want {
			t.Errorf("%s gives\n%s\nin the first release's store, and in ours\n%s", query, got, want)
		}
	}
	// It reads our rows, and takes the new letters for user frames.
	folded := []string{"query", "--store", ours, "--format", "folded"}
	if got, want := testenv.Run(t, ours, *firstRelease, folded...), fleetprof(t, folded...).stdout; strings.TrimSpace(got) != strings.TrimSpace(want) {
		t.Errorf("the first release reads\n%s\nwant\n%s", got, want)
	}
	wantText(t, testenv.Run(t, ours, *firstRelease, "query", "--store", ours, "--format", "svg"), `<g class="inlined"><title>Item.price`, "<g><title>Cart.total")
}

func pageShowsLanguages(chromium context.Context, t *testing.T) {
	stackIn := func(binary string) aggregate.Stack {
		frames := []aggregate.Frame{{Function: "inlined", SystemName: "inlined"}, {Function: "in " + binary, SystemName: "f"}}
		return aggregate.NewStack([]*aggregate.Location{aggregate.NewLocation(aggregate.Location{Binary: binary, Frames: frames})})
	}
	stored := []aggregate.Row{{Series: rows.CPU("jobs", "h1", "runtime_error", "python: version 3.15 is not supported"), Stack: stackIn("/bin/python")}}
	titles := []string{"User"}
	for _, mark := range language.Marks {
		stored, titles = append(stored, aggregate.Row{Series: rows.CPU("api", "h1"), Stack: stackIn(mark.Binary())}), append(titles, mark.Title)
	}
	for i := range stored {
		stored[i].Time, stored[i].Unwind, stored[i].Counts = rows.Start.UnixMicro(), aggregate.Complete, aggregate.Counts{Samples: 1, Value: 1e9}
	}
	url := serveRows(t, stored)
	p := openTab(chromium, t, url)
	wantText(t, p.text(".legend"), titles...)
	p.open(url + "?view=health")
	wantText(t, p.text("main"), "Runtimes not read 10", "version 3.15 is not supported", "service jobs", "Upgrade the agent")
}
