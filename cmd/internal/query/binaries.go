package query

import (
	"context"
	"errors"
	"strings"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/symbolize"
	"github.com/fleetprof/fleetprof/unwind"
)

// maxOpenBinaries bounds the binaries that one query holds at once.
const maxOpenBinaries = 64

// storedBinaries opens binaries from the symbol store, for one query. It is not safe for concurrent use.
type storedBinaries struct {
	store      store.Bucket
	symbolizer *symbolize.Symbolizer
	// opened is keyed by build ID. It holds nil for a binary that the store lacks.
	opened map[string]*storedBinary
}

type storedBinary struct {
	module *symbolize.Module
	table  *unwind.Table
}

// open returns nil if the store has no usable file. The result is valid until the next call.
func (b *storedBinaries) open(ctx context.Context, buildID string) (_ *storedBinary, err error) {
	if binary, known := b.opened[buildID]; known || buildID == "" {
		return binary, nil
	}
	if len(b.opened) == maxOpenBinaries {
		b.close()
	}
	if b.symbolizer == nil {
		if b.symbolizer, err = symbolize.New(symbolize.Options{Store: b.store}); err != nil {
			return nil, err
		}
		b.opened = map[string]*storedBinary{}
	}
	buildID = strings.Clone(buildID)
	module, err := b.symbolizer.Module(ctx, buildID, "")
	if errors.Is(err, symbolize.ErrNotFound) {
		b.opened[buildID] = nil
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var files unwind.Files
	files.Binary, files.Debug, files.CompactTable = module.Files()
	if table, err := unwind.Compile(files); err == nil {
		b.opened[buildID] = &storedBinary{module, table}
	} else {
		module.Release()
		b.opened[buildID] = nil
	}
	return b.opened[buildID], nil
}

func (b *storedBinaries) close() {
	for _, binary := range b.opened {
		if binary != nil {
			binary.module.Release()
		}
	}
	if b.symbolizer != nil {
		_ = b.symbolizer.Close() // It has only read.
	}
	b.symbolizer, b.opened = nil, nil
}

func (b *storedBinary) language() string {
	if b == nil {
		return ""
	}
	file, _, _ := b.module.Files()
	return elfimage.Language(file)
}

// onlyStacks has [archive.Rows.RecordFor] read the lists of these stacks alone.
type onlyStacks map[uint64]bool

func (s onlyStacks) Knows(stackID uint64) bool { return !s[stackID] }
