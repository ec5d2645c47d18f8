//go:build !cgo || !((linux || darwin) && (amd64 || arm64)) || noduckdb

package sql

import "context"

// Available reports whether this build has DuckDB.
const Available = false

func execute(context.Context, map[string]string, string, string) (*Result, error) {
	return nil, errUnavailable
}
