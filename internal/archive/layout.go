// Package archive owns the Parquet tables in a store: where their files lie, and reading them back.
package archive

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/schemas/tables"
)

// Table is a table's name, which is also its folder.
type Table string

// The tables of a store. Each commit adds a file to Samples and to Code, and the others are roll-ups of those.
const (
	Samples Table = "samples"
	// Hourly holds each closed hour, by the minute.
	Hourly Table = "hourly"
	// Daily holds each closed day, by the hour.
	Daily Table = "daily"

	Code Table = "code"
	// CodeHourly holds each closed hour of Code.
	CodeHourly Table = "code_hourly"
)

// TableOf returns the table in which a key lies.
func TableOf(key string) Table {
	folder, _, _ := strings.Cut(key, "/")
	return Table(folder)
}

// Base returns the table of which this one is a roll-up, or else itself.
func (t Table) Base() Table {
	switch t {
	case Hourly, Daily:
		return Samples
	case CodeHourly:
		return Code
	default:
		return t
	}
}

// RollUps returns the tables that are made from this one, the finest first.
func (t Table) RollUps() []Table {
	return map[Table][]Table{Samples: {Hourly, Daily}, Code: {CodeHourly}}[t]
}

// WithRollUps returns the table and then its roll-ups, which is the order in which rows move through them.
func (t Table) WithRollUps() []Table { return append([]Table{t}, t.RollUps()...) }

// Period returns the time that one row spans.
func (t Table) Period() time.Duration {
	if t == Samples || t == Hourly {
		return time.Minute
	}
	return time.Hour
}

const (
	datePrefix = "date="
	fileSuffix = ".parquet"
	day        = 24 * time.Hour
)

// Schema returns the table's columns.
func (t Table) Schema() *arrow.Schema {
	if t.Base() == Code {
		return tables.Code()
	}
	return tables.Samples()
}

// Folder returns the folder of one date, with its final slash.
func (t Table) Folder(date time.Time) string {
	return string(t) + "/" + datePrefix + date.UTC().Format(time.DateOnly) + "/"
}

// Key returns the key of a file. name has no extension.
func (t Table) Key(date time.Time, name string) string { return t.Folder(date) + name + fileSuffix }

// Dates returns the dates for which any of the tables has a folder, in order.
func Dates(ctx context.Context, bucket store.Bucket, of ...Table) ([]time.Time, error) {
	var dates []time.Time
	for _, table := range of {
		names, err := bucket.Folders(ctx, string(table)+"/")
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if date, err := time.Parse(datePrefix+time.DateOnly, name); err == nil {
				dates = append(dates, date)
			}
		}
	}
	slices.SortFunc(dates, time.Time.Compare)
	return slices.CompactFunc(dates, time.Time.Equal), nil
}

// Files returns the Parquet files that a table has for one date, in order.
func Files(ctx context.Context, bucket store.Bucket, table Table, date time.Time) ([]store.Info, error) {
	var files []store.Info
	for info, err := range bucket.List(ctx, table.Folder(date)) {
		if err != nil {
			return nil, err
		}
		if strings.HasSuffix(info.Key, fileSuffix) {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b store.Info) int { return strings.Compare(a.Key, b.Key) })
	return files, nil
}

// IsTableFile reports whether a key or a name is one that readers of a table take up.
func IsTableFile(key string) bool { return strings.HasSuffix(key, fileSuffix) }
