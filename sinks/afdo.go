package sinks

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/autofdo/derive"
	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/schemas/tables"
	"github.com/fleetprof/fleetprof/sinks/afdo"
	"github.com/fleetprof/fleetprof/symbolize"
)

// AutoFDO merges records of the code table into one program's profile for GCC or clang.
// It uses branch stacks if the samples have them, and plain samples if not.
type AutoFDO struct {
	wanted derive.Wanted
	counts derive.Counts
	err    error
}

// NewAutoFDO returns a sink for the binary with a file name, a path on the hosts or a build ID.
// A name or a path takes in all releases of the program.
func NewAutoFDO(binary string) *AutoFDO { return &AutoFDO{wanted: derive.Wanted{Name: binary}} }

// Add counts the binary's rows in a record. If it cannot be read, [AutoFDO.Write] says why.
func (a *AutoFDO) Add(record arrow.Record) {
	err := columns.Require(record, "binary", "build_id", "kind", "address", "samples")
	if err == nil {
		record, err = columns.Conform(record, tables.Code())
	}
	if a.err = cmp.Or(a.err, err); err == nil {
		a.counts.AddWanted(record, a.wanted)
	}
}

// Write writes the profile as "gcov3" (GCC 16 and later), "gcov2" (GCC 12 to 15) or "llvm".
// The symbolizer must find the binary's code and DWARF. If the profile would be empty, nothing is written and the error says why.
func (a *AutoFDO) Write(ctx context.Context, w io.Writer, symbolizer *symbolize.Symbolizer, format string) error {
	if a.err != nil {
		return a.err
	}
	parsed, err := afdo.ParseFormat(format)
	if err != nil {
		return fmt.Errorf("format %q: %w", format, err)
	}
	result, err := a.counts.Derive(ctx, symbolizer, a.wanted, derive.Options{})
	if err != nil {
		return fmt.Errorf("no profile for %s: %w", a.wanted.Name, err)
	}
	return result.Profile(parsed).Write(w, parsed)
}
