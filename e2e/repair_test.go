package e2e

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

// Recorded chains need no binary to be whole, so late symbols can give exactly what early ones would have.
func TestLateSymbolsRepairMinutesAndRollUps(t *testing.T) {
	capture, symbols := testenv.Corpus(t, "x86-64-fp")
	early, late := t.TempDir(), t.TempDir()
	fleetprof(t, "run", capture, "--store", early, "--symbols", symbols)
	fleetprof(t, "run", capture, "--store", late)
	dates, err := archive.Dates(t.Context(), store.Folder(late), archive.Samples)
	if err != nil || len(dates) == 0 {
		t.Fatalf("got the dates %v, error %v", dates, err)
	}
	for _, date := range dates {
		rows.RollUp(t, store.Folder(late), date)
	}
	costliest := func() archive.Missing {
		var report archive.MissingReport
		if err := json.Unmarshal([]byte(fleetprof(t, "symbols", "missing", "--store", late, "--json").stdout), &report); err != nil || report.Samples != 1503 {
			t.Fatalf("symbols missing looked at %d samples: %v", report.Samples, err)
		}
		return append(report.Binaries, archive.Missing{})[0]
	}
	if got := costliest(); filepath.Base(got.Binary) != "orders" || got.Samples < 1400 || got.Stored != "nothing" {
		t.Errorf("the costliest binary is %+v", got)
	}
	wantText(t, fleetprof(t, "symbols", "missing", "--store", late).stdout, "/opt/orders/orders", "fleetprof symbols add")

	fleetprof(t, "symbols", "add", symbols, "--store", late)
	wantText(t, fleetprof(t, "symbols", "repair", "--store", late).stderr, "Repaired the names of 1,")
	leaves := func(store, table string) string {
		return duckdb(t, fmt.Sprintf("SELECT leaf, lines[1], addresses[1], sum(samples), sum(value) FROM '%s/%s/**/*.parquet' GROUP BY ALL ORDER BY ALL", store, table))
	}
	for _, table := range []string{"samples", "daily"} {
		if got, want := leaves(late, table), leaves(early, "samples"); got != want {
			t.Errorf("%s holds\n%s\nwant\n%s", table, got, want)
		}
	}
	if got := costliest(); filepath.Base(got.Binary) == "orders" && got.Samples > 15 {
		t.Errorf("after the repair the costliest binary is still %+v", got)
	}
	wantText(t, fleetprof(t, "symbols", "repair", "--store", late).stderr, "No archived frame gains")
}
