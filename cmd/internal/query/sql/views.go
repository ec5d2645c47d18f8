package sql

import (
	"context"
	"fmt"
	"io"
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
	keys    []string
	// rollUps holds each roll-up as it was before any file was chosen.
	rollUps map[string]store.Info
}

// define returns the statements that create the views that a query needs.
func (f *viewFiles) define(ctx context.Context, query string) (string, error) {
	rollUps, err := store.All(ctx, f.Store, string(archive.Daily)+"/")
	if err != nil {
		return "", err
	}
	for _, info := range rollUps {
		f.rollUps[info.Key] = info
	}
	statements := "SET TimeZone = 'UTC';\n"
	for _, v := range views() {
		if !v.neededBy(query) {
			continue
		}
		paths, err := f.paths(ctx, v)
		if err != nil {
			return "", err
		}
		statements += fmt.Sprintf("CREATE VIEW %s AS SELECT %s, time::DATE AS date FROM read_parquet([%s], hive_partitioning = false) WHERE %s;\n",
			v.name, v.columns, strings.Join(paths, ", "), f.condition())
	}
	return statements, nil
}

// paths returns a view's files as SQL. The first has no rows, and gives even an empty store's views their columns.
func (f *viewFiles) paths(ctx context.Context, v view) ([]string, error) {
	v.request.From, v.request.To = f.From, f.To
	keys, err := archive.Keys(ctx, f.Store, v.request)
	if err != nil {
		return nil, err
	}
	f.keys = append(f.keys, keys...)
	paths := make([]string, 1+len(keys))
	paths[0] = filepath.Join(f.scratch, v.name+".parquet")
	if err := writeEmpty(ctx, paths[0], v.request.Table); err != nil {
		return nil, err
	}
	const fetchesAtOnce = 8
	fetching, ctx := errgroup.WithContext(ctx)
	fetching.SetLimit(fetchesAtOnce)
	for i, key := range keys {
		fetching.Go(func() (err error) {
			paths[1+i], err = f.localPath(ctx, key)
			return err
		})
	}
	if err := fetching.Wait(); err != nil {
		return nil, err
	}
	f.dropOldCopies()
	// DuckDB takes each path as a pattern.
	escape := strings.NewReplacer("'", "''", "[", "[[]", "*", "[*]", "?", "[?]")
	for i, path := range paths {
		paths[i] = "'" + escape.Replace(path) + "'"
	}
	return paths, nil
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

// findDamage returns the error of the first file that cannot be read, since DuckDB's own may not name it.
func (f *viewFiles) findDamage(ctx context.Context) error {
	for _, key := range f.keys {

		if err := archive.Verify(ctx, f.Store, key); err != nil {
			return err
		}
	}
	return nil
}

// checkUnchanged fails if a roll-up was replaced meanwhile. The new one may hold rows that were read from other files too.
func (f *viewFiles) checkUnchanged(ctx context.Context) error {
	now, err := store.All(ctx, f.Store, string(archive.Daily)+"/")
	for _, info := range now {
		before, known := f.rollUps[info.Key]
		if known && (info.Size != before.Size || !info.Modified.Equal(before.Modified)) && slices.Contains(f.keys, info.Key) {
			return fmt.Errorf("%s was replaced while the query ran, so rows may have counted twice; run it again", f.Store.Location(info.Key))
		}
	}
	return err
}
