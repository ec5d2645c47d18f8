package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

func sumOfSamples(t *testing.T, store, table, where string) string {
	t.Helper()
	return duckdb(t, fmt.Sprintf("SELECT coalesce(sum(samples), 0) FROM '%s/%s/**/*.parquet' WHERE %s", store, table, where))
}

func TestTheExampleGivesEveryOutput(t *testing.T) {
	store := filepath.Join(t.TempDir(), "store")
	got := fleetprof(t, "run", testenv.Root("examples", "fleet"), "--store", store)
	wantText(t, got.stderr, "from 3 inputs", "Whole stacks: 100.0%. Named frames: 100.0%.", "match_length")
	if got.stdout != "" {
		t.Errorf("the summary belongs on standard error, but standard output has %q", got.stdout)
	}
	for _, output := range []string{"samples", "code", "pprof/latest/cpu.pb.gz", "afdo/latest/armv7/gateway.afdo", "afdo/latest/arm64/gateway.afdo", "afdo/latest/x86-64/gateway.afdo"} {
		wantText(t, got.stderr, filepath.Join(store, output))
		if _, err := os.Stat(filepath.Join(store, output)); err != nil {
			t.Error(err)
		}
	}
}

func TestThreeArchitecturesAreCountedOnce(t *testing.T) {
	store := t.TempDir()
	args := []string{"run", "--store", store}
	for _, name := range []string{"armv7-thumb-gcc", "arm64-gcc", "x86-64-gcc"} {
		capture, symbols := testenv.Corpus(t, name)
		args = append(args, capture, "--symbols", symbols)
	}
	for _, want := range []string{"Hottest functions", "already counted"} {
		wantText(t, fleetprof(t, args...).stderr, "Read 4,351 samples from 3 inputs", want)
		byArch := duckdb(t, fmt.Sprintf("SELECT arch, event, unit, sum(samples) FROM '%s/samples/**/*.parquet' GROUP BY ALL ORDER BY arch", store))
		if want := "arm64,cpu,nanoseconds,1446\narmv7,cpu,nanoseconds,1453\nx86-64,cpu,nanoseconds,1452"; byArch != want {
			t.Errorf("DuckDB gives\n%s\nwant\n%s", byArch, want)
		}
		top := testenv.Run(t, "", "go", "tool", "pprof", "-top", "-lines", "-sample_index=samples", filepath.Join(store, "pprof/latest/cpu.pb.gz"))
		wantText(t, top, "Total samples = 4351", "stir /src/orders/orders.cc:21 (inline)")
	}
}

func TestEqualCodeMergesAcrossHostsAndLoadAddresses(t *testing.T) {
	store := t.TempDir()
	for host, name := range map[string]string{"h1": "x86-64-gcc", "h2": "x86-64-buildid-mmap"} {
		capture, symbols := testenv.Corpus(t, name)
		fleetprof(t, "run", capture, "--symbols", symbols, "--store", store, "--label", "host="+host, "--label", "service=shop", "--label", "zone=a b")
	}
	got := duckdb(t, fmt.Sprintf(`SELECT count(DISTINCT host), any_value(service), any_value(labels['zone']) FROM '%s/samples/**/*.parquet'
		GROUP BY stack_id ORDER BY sum(samples) DESC LIMIT 1`, store))
	if got != "2,shop,a b" {
		t.Errorf("the hottest stack has the hosts, service and zone %s, want 2,shop,a b", got)
	}
}

func TestAMissingBinaryCostsNamesAndARepeatRepairsThem(t *testing.T) {
	capture, symbols := testenv.Corpus(t, "arm64-gcc")
	store := t.TempDir()
	wantText(t, fleetprof(t, "run", capture, "--store", store).stderr, "binary missing in orders", "--symbols", "build ID")
	if all, named := sumOfSamples(t, store, "samples", "true"), sumOfSamples(t, store, "samples", "leaf = 'stir'"); all != "1446" || named != "0" {
		t.Fatalf("without symbols there are %s samples, %s of them in stir", all, named)
	}
	wantText(t, fleetprof(t, "run", capture, "--store", store, "--symbols", symbols).stderr, "already counted", "Repaired the names", "stay cut")
	if all, named := sumOfSamples(t, store, "samples", "true"), sumOfSamples(t, store, "samples", "leaf = 'stir'"); all != "1446" || named == "0" {
		t.Errorf("after the repeat there are %s samples, %s of them in stir", all, named)
	}
}

func TestBadInputGivesOneLineAndLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	write := func(name, content string) string {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return filepath.Join(dir, name)
	}
	store, example := filepath.Join(dir, "store"), testenv.Root("examples", "fleet")
	for _, c := range []struct {
		input, store string
		want         []string
	}{
		{write("empty.data", ""), store, []string{"empty.data", "empty"}},
		{write("notes.data", "Dear reader,\nthis is no capture.\n"), store, []string{"notes.data"}},
		{filepath.Join(dir, "absent.data"), store, []string{"absent.data", "no such file"}},
		{t.TempDir(), store, []string{"no capture"}},
		{example, filepath.Join(write("file", "x"), "store"), []string{filepath.Join(dir, "file"), "not a directory"}},
	} {
		got := attempt(t, nil, "run", c.input, "--store", c.store)
		wantText(t, got.stderr, c.want...)
		if got.status != 1 || strings.Count(got.stderr, "\n") != 1 {
			t.Errorf("%s: exit status %d with %q, want 1 with one line", c.input, got.status, got.stderr)
		}
	}
	if _, err := os.Stat(store); err == nil {
		t.Error("a run that read nothing left a store")
	}

	mixed := attempt(t, nil, "run", filepath.Join(dir, "notes.data"), example, "--store", store)
	if wantText(t, mixed.stderr, "notes.data", "from 3 inputs", "1 of 4 inputs"); mixed.status != 1 {
		t.Errorf("one bad file among good ones gives exit status %d", mixed.status)
	}
}

func TestWrongUsageExitsWithTwo(t *testing.T) {
	for _, args := range [][]string{{"run"}, {"nonsense"}, {"symbols", "nonsense"}, {"stacks", "x", "--nonsense"}, {"run", "x", "--label", "nonsense"}} {
		if got := attempt(t, nil, args...); got.status != 2 || !strings.Contains(got.stderr, "--help") {
			t.Errorf("%v: exit status %d with %q", args, got.status, got.stderr)
		}
	}
}

func TestACaptureCutShortGivesItsWholeSamples(t *testing.T) {
	capture, symbols := testenv.Corpus(t, "armv7-thumb-gcc")
	whole := testenv.Decompress(t, capture)
	got := attempt(t, bytes.NewReader(whole[:len(whole)/2]), "stacks", "-", "--symbols", symbols)
	wantText(t, got.stderr, "warning:", "cut short", "No build ID in the capture")
	wantText(t, got.stdout, "main;take_orders;")
	var samples int
	if _, err := fmt.Sscanf(got.stderr[strings.Index(got.stderr, "Read "):], "Read %d samples", &samples); err != nil || got.status != 0 || samples < 700 || samples > 730 {
		t.Errorf("half of 1,453 samples gives %d, with exit status %d: %v", samples, got.status, err)
	}
}

func TestStacksNamesFramesAsAsked(t *testing.T) {
	capture, symbols := testenv.Corpus(t, "x86-64-gcc")
	t.Setenv("FLEETPROF_SYMBOLS", symbols)
	wantText(t, fleetprof(t, "stacks", capture).stdout, "shop::batch<3>;shop::settle;", ";checksum;stir ")
	physical := fleetprof(t, "stacks", capture, "--no-inline").stdout
	if wantText(t, physical, ";shop::settle;"); strings.Contains(physical, "stir") {
		t.Error("--no-inline shows an inlined function")
	}
	wantText(t, fleetprof(t, "stacks", capture, "--no-demangle").stdout, ";_ZN4shop6settleEj;")

	explained := fleetprof(t, "stacks", capture, "--explain=render_invoice", "--explain-limit", "2").stdout
	if wantText(t, explained, "(orders, x86-64): complete", ".eh_frame", "render_invoice"); strings.Count(explained, "sample ") != 2 {
		t.Errorf("want two samples explained:\n%s", explained)
	}
	if got := attempt(t, nil, "stacks", capture, "--event", "cycles"); got.status != 1 || !strings.Contains(got.stderr, "choose one of: cpu") {
		t.Errorf("an absent event gives exit status %d with %q", got.status, got.stderr)
	}
}
