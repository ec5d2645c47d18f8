package sql

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/sinks"
)

type view struct {
	name    string
	request archive.Request
	// columns is what the view selects from its files.
	columns string
}

func views() []view {
	return []view{
		{"samples", archive.Request{Table: archive.Samples, ByMinute: true}, "*"},
		{"hourly", archive.Request{Table: archive.Samples}, "* REPLACE (to_timestamp(epoch_us(time) // 3600000000 * 3600) AS time)"},
		{"daily", archive.Request{Table: archive.Daily}, "*"},
		{"code", archive.Request{Table: archive.Code}, "*"},
	}
}

// neededBy spares a query the listing, checking and fetching of the files that it cannot be about.
func (v view) neededBy(query string) bool {
	return regexp.MustCompile(`(?i)\b(` + v.name + `|show|information_schema|duckdb_\w+)\b`).MatchString(query)
}

// viewFiles finds the files of one query.
type viewFiles struct {
	Options
	scratch string
	sources []archive.Source
}

// define returns the statements that create the views that a query needs.
func (f *viewFiles) define(ctx context.Context, query string) (string, error) {
	statements := "SET TimeZone = 'UTC';\n"
	for _, v := range views() {
		if !v.neededBy(query) {
			continue
		}
		byCondition, err := f.paths(ctx, v)
		if err != nil {
			return "", err
		}
		var selects []string
		for _, condition := range slices.Sorted(maps.Keys(byCondition)) {
			selects = append(selects, fmt.Sprintf("SELECT %s, time::DATE AS date FROM read_parquet([%s], hive_partitioning = false) AS stored WHERE %s AND %s",
				v.columns, strings.Join(byCondition[condition], ", "), f.condition(), condition))
		}
		statements += fmt.Sprintf("CREATE VIEW %s AS %s;\n", v.name, strings.Join(selects, " UNION ALL "))
	}
	return statements, nil
}

// paths returns a view's files as SQL, by the condition that picks their rows.
// One has no rows, and gives even an empty store's views their columns.
func (f *viewFiles) paths(ctx context.Context, v view) (map[string][]string, error) {
	v.request.From, v.request.To = f.From, f.To
	sources, err := archive.Sources(ctx, f.Store, v.request)
	if err != nil {
		return nil, err
	}
	f.sources = append(f.sources, sources...)
	empty, paths := filepath.Join(f.scratch, v.name+".parquet"), make([]string, len(sources))
	if err := writeEmpty(ctx, empty, v.request.Table); err != nil {
		return nil, err
	}
	const fetchesAtOnce = 8
	fetching, ctx := errgroup.WithContext(ctx)
	fetching.SetLimit(fetchesAtOnce)
	for i, source := range sources {
		fetching.Go(func() (err error) {
			paths[i], err = f.localPath(ctx, source)
			return err
		})
	}
	if err := fetching.Wait(); err != nil {
		return nil, err
	}
	f.dropOldCopies()
	// DuckDB takes each path as a pattern.
	escape := strings.NewReplacer("[", "[[]", "*", "[*]", "?", "[?]")
	byCondition := map[string][]string{regionCondition(nil): {quote(escape.Replace(empty))}}
	for i, source := range sources {
		condition := regionCondition(source.Regions)
		byCondition[condition] = append(byCondition[condition], quote(escape.Replace(paths[i])))
	}
	return byCondition, nil
}

// check fails unless a source opens, and holds the rows that it was chosen for.
func check(ctx context.Context, bucket store.Bucket, source archive.Source) error {
	file, err := source.Open(ctx, bucket)
	if err != nil {
		return err
	}
	return file.Close()
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

// regionCondition picks the rows in some regions. Services are users' text, so they are spelled in hexadecimal.
func regionCondition(regions []archive.Region) string {
	if regions == nil {
		return "true"
	}
	var alternatives []string
	for _, region := range regions {
		condition := fmt.Sprintf("(%d >> hour(stored.time)) & 1 = 1 AND service >= decode(unhex('%x'))", region.Hours, region.From)
		if region.To != "" {
			condition += fmt.Sprintf(" AND service < decode(unhex('%x'))", region.To)
		}
		alternatives = append(alternatives, condition)
	}
	return "(" + strings.Join(alternatives, " OR ") + ")"
}

func writeEmpty(ctx context.Context, path string, table archive.Table) error {
	return store.Folder(filepath.Dir(path)).Write(ctx, filepath.Base(path), func(w io.Writer) error {
		file, err := sinks.NewParquet(w, table.Schema())
		if err != nil {
			return err
		}
		return file.Close(nil)
	})
}

func (f *viewFiles) condition() string {
	condition := "true"
	if !f.From.IsZero() {
		condition += " AND time >= TIMESTAMPTZ '" + f.From.Format(time.RFC3339Nano) + "'"
	}
	if !f.To.IsZero() {
		condition += " AND time < TIMESTAMPTZ '" + f.To.Format(time.RFC3339Nano) + "'"
	}
	return condition
}

// explainFailure returns the error of the first file that was replaced or cannot be read, since DuckDB's own may not name it.
func (f *viewFiles) explainFailure(ctx context.Context) error {
	for i := 0; i < len(f.sources) && f.Store.Local(); i++ {
		if now, err := f.Store.Stat(ctx, f.sources[i].Key); err != nil {
			return err
		} else if now.Tag != f.sources[i].Object().Tag {
			return store.Changed(f.Store, now.Key)
		}
	}
	for _, source := range f.sources {
		if err := archive.Verify(ctx, f.Store, source.Key); err != nil {
			return err
		}
	}
	return nil
}

// checkUnchanged fails if a roll-up was replaced meanwhile. The new one may hold rows that were read from other files too.
func (f *viewFiles) checkUnchanged(ctx context.Context) error {
	for _, source := range f.sources {
		if source.Table == source.Table.Base() || !f.Store.Local() { // A copy stays as it is.
			continue
		}
		if err := check(ctx, f.Store, source); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
