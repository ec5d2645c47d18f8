// Package sql owns SQL over a store: an embedded DuckDB, the views and macros
// that it is given, and how its results are printed.
//
// DuckDB reads only local files, which the store layer chooses and, from S3, fetches.
// It needs cgo. In other builds [Run] fails with a message that says so.
package sql

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
)

//go:embed macros.sql
var macros string

// Options say what a query runs over.
type Options struct {
	Store store.Bucket
	// From and To narrow every view to From <= time < To. A zero time is no bound.
	From, To time.Time
	// Cache is the folder for copies of remote files. If it is empty, they last for one query.
	Cache string
	// MaxBytes is the memory past which DuckDB spills to disk. Zero leaves its own default.
	MaxBytes int64
}

// Result is what the last statement of a query gave.
type Result struct {
	Columns []string
	// Rows holds nil, bool, string, json.Number, []any and [Object].
	Rows [][]any
}

// errUnavailable is the answer of a build without DuckDB.
var errUnavailable = errors.New("this build has no DuckDB, since it was made with the noduckdb tag, without cgo, or for a 32-bit machine; " +
	"use the linux-amd64 release, build for amd64 or arm64 with CGO_ENABLED=1, g++ and no such tag, " +
	"or give the store's Parquet files to the duckdb program, as in: FROM 'STORE/samples/**/*.parquet'")

// errFiles marks a failure of DuckDB that a damaged file could explain.
type errFiles struct{ error }

func (e errFiles) Unwrap() error { return e.error }

// Run runs one or more statements. It runs them all again if a job replaces or deletes a file under them.
func Run(ctx context.Context, options Options, query string) (*Result, error) {
	if !Available {
		return nil, errUnavailable
	}
	scratch, err := os.MkdirTemp("", "fleetprof-sql")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	return archive.Restarting(func() (*Result, error) { return runOnce(ctx, options, scratch, query) })
}

func runOnce(ctx context.Context, options Options, scratch, query string) (*Result, error) {
	files := &viewFiles{Options: options, scratch: scratch}
	views, err := files.define(ctx, query)
	if err != nil {
		return nil, err
	}
	result, err := execute(ctx, settings(options, scratch), views+macros, query)
	if errors.As(err, new(errFiles)) {
		err = errors.Join(err, files.explainFailure(ctx))
	}
	if err != nil {
		return nil, err
	}
	return result, files.checkUnchanged(ctx)
}

func settings(options Options, scratch string) map[string]string {
	all := map[string]string{
		// Parquet, JSON and time zones are built in. Even INSTALL looks only in an empty folder.
		"autoinstall_known_extensions": "false",
		"autoload_known_extensions":    "false",
		"extension_directory":          filepath.Join(scratch, "extensions"),
		"custom_extension_repository":  filepath.Join(scratch, "extensions-are-not-downloaded"),
		"temp_directory":               filepath.Join(scratch, "spill"),
	}
	if options.MaxBytes > 0 {
		all["max_memory"] = fmt.Sprintf("%dB", options.MaxBytes)
	}
	return all
}
