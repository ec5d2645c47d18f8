// Package pclntab owns the reading of the table that every Go program carries for its own
// stack traces, stripped or not: functions, lines and inlined calls.
//
// It exists beside debug/gosym, which knows nothing of inlining, and leaves it the tables from before Go 1.18.
package pclntab

import (
	"fmt"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/elfimage/gotable"
	"github.com/fleetprof/fleetprof/symbolize/internal/index"
)

type table struct {
	*gotable.Table
	image   *elfimage.Image
	builder *index.Builder
	files   map[uint32]index.FileID
	budget  int
}

// Index adds the Go functions of a binary to a builder. It does nothing for other binaries.
func Index(builder *index.Builder, image *elfimage.Image, rank uint64) error {
	err := elfimage.Guard(func() error {
		found, err := gotable.Open(image)
		if found == nil {
			return err
		}
		t := &table{Table: found, image: image, builder: builder, files: map[uint32]index.FileID{}}
		if t.IsOld() {
			return t.indexOld(rank)
		}
		t.indexFunctions(rank)
		return nil
	})
	if err != nil {
		return fmt.Errorf("Go's function table: %w", err) //nolint:staticcheck // Go is a name.
	}
	return nil
}
