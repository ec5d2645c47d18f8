package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/fleetprof/fleetprof/internal/archive"
)

// DuckDB runs a query in DuckDB's own shell, and returns its rows with spaces between the values.
func DuckDB(ctx context.Context, query string) (string, error) {
	return Output(ctx, "", "duckdb", "-list", "-separator", " ", "-noheader", "-c", query)
}

// TableFiles returns the pattern of a table's files in a local store.
func TableFiles(store string, table archive.Table) string {
	return filepath.Join(store, string(table), "*", "*.parquet")
}

// Tier is one table of a store, as DuckDB reads it.
type Tier struct {
	Files, Bytes, Rows int64
	Samples, Value     int64
	// byMinute and byHour sum a hash of each sample's time and key. Merging rows keeps them, and moving a count does not.
	byMinute, byHour string
}

// Tiers holds some tables of one store.
type Tiers map[archive.Table]Tier

// ReadTiers measures tables of a local store.
func ReadTiers(ctx context.Context, store string, tables ...archive.Table) (Tiers, error) {
	tiers := Tiers{}
	for _, table := range tables {
		var t Tier
		paths, err := filepath.Glob(TableFiles(store, table))
		if err != nil {
			return nil, err
		}
		for _, path := range paths {
			info, err := os.Stat(path)
			if err != nil {
				return nil, err
			}
			t.Files, t.Bytes = t.Files+1, t.Bytes+info.Size()
		}
		key := "service, host, stack_id"
		if table.Base() == archive.Code {
			key = "service, host, build_id, kind, address, target"
		}
		answer, err := DuckDB(ctx, fmt.Sprintf(`SELECT count(*), sum(samples), sum(value),
			sum((hash(epoch_us(time), %[1]s) >> 32)::BIGINT * samples), sum((hash(epoch_us(time) // 3600000000, %[1]s) >> 32)::BIGINT * samples)
			FROM '%[2]s'`, key, strings.ReplaceAll(TableFiles(store, table), "'", "''")))
		if err == nil {
			_, err = fmt.Sscan(answer, &t.Rows, &t.Samples, &t.Value, &t.byMinute, &t.byHour)
		}
		if err != nil {
			return nil, fmt.Errorf("reading %s/: %w", table, err)
		}
		tiers[table] = t
	}
	return tiers, nil
}

// Check returns an error unless samples/ holds what was sent, and each roll-up what its source does, for every time, host and stack or address.
func (tiers Tiers) Check(samples, value int64) (failures error) {
	if got := tiers[archive.Samples]; got.Samples != samples || got.Value != value {
		failures = fmt.Errorf("samples/ holds %d samples worth %d, and %d worth %d were sent", got.Samples, got.Value, samples, value)
	}
	for table, got := range tiers {
		want := tiers[table.Base()]
		minutesDiffer := table.Period() == table.Base().Period() && got.byMinute != want.byMinute
		if got.Samples != want.Samples || got.Value != want.Value || got.byHour != want.byHour || minutesDiffer {
			failures = errors.Join(failures, fmt.Errorf("%s/ holds %+v, and %s/ holds %+v", table, got, table.Base(), want))
		}
	}
	return failures
}
