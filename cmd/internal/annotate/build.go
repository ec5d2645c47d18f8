package annotate

import (
	"context"
	"errors"
	"fmt"
	"sort"
	"strings"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/format/language"
	"github.com/fleetprof/fleetprof/internal/machine/disasm"
	"github.com/fleetprof/fleetprof/symbolize"
	"github.com/fleetprof/fleetprof/unwind"
)

// maxFunctionBytes bounds what is disassembled of one piece of a function. Generated interpreters reach some 100 KiB.
const maxFunctionBytes = 2 << 20

// build is one binary in which the function was sampled, or one language.
type build struct {
	id, binary string
	Cost
	sites []int32

	// module is nil if no file was found, and program if none has the code. lack then says what to do.
	module  *symbolize.Module
	program *disasm.Program
	lack    string
	// table is compiled when a function has no symbol.
	table *unwind.Table
}

// open fails only if the request has ended. Any other failure leaves the lines, and is noted.
func (b *build) open(ctx context.Context, symbolizer *symbolize.Symbolizer) error {
	var err error
	switch {
	case language.OfBinary(b.binary) != nil:
	case strings.HasPrefix(b.binary, "[kernel"):
		b.lack = "The kernel's code is not listed, since its samples have no ELF addresses."
	case b.id == "":
		b.lack = "There are no instructions, since these samples name no build ID, as with a JIT's code or a profile that came with names alone."
	default:
		if b.module, err = symbolizer.Module(ctx, b.id, ""); err == nil {
			err = b.openCode()
		}
	}
	if errors.Is(err, symbolize.ErrNotFound) {
		b.lack = fmt.Sprintf("There are no instructions, since the store lacks the binary with build ID %s; add it with 'fleetprof symbols add'.", b.id)
	} else if err != nil {
		b.lack = fmt.Sprintf("There are no instructions, since the binary cannot be read: %v.", err)
	}
	return ctx.Err()
}

func (b *build) openCode() error {
	binary, debug, _ := b.module.Files()
	if binary == nil {
		return symbolize.ErrNotFound
	}
	image, err := elfimage.Parse(binary)
	if err != nil {
		return err
	}
	if !image.HasCode() {
		return symbolize.ErrNotFound
	}
	var others []*elfimage.Image
	if symbols, err := elfimage.Parse(debug); err == nil {
		others = append(others, symbols)
	}
	program, err := disasm.Open(image, others...)
	if err == nil {
		b.program = program
	}
	return err
}

func (b *build) close() {
	if b.module != nil {
		b.module.Release()
	}
}

func (b *build) newListing(cost Cost) *Listing {
	listing := &Listing{Binary: b.binary, BuildID: b.id, Cost: cost, Files: []*File{}, Copies: []*Copy{}, Notes: []string{}}
	if b.module != nil {
		listing.Arch = b.module.Arch().Name()
	}
	return listing
}

// extent returns the pieces of the function that holds an address, the one with its entry first.
func (b *build) extent(address uint64) (pieces []disasm.Range) {
	for _, piece := range b.module.Ranges(symbolize.Address(address)) {
		pieces = append(pieces, disasm.Range{Start: uint64(piece[0]), End: uint64(min(piece[1], piece[0]+maxFunctionBytes))})
	}
	if len(pieces) > 0 {
		return pieces
	}
	if b.table == nil {
		var files unwind.Files
		files.Binary, files.Debug, files.CompactTable = b.module.Files()
		if b.table, _ = unwind.Compile(files); b.table == nil { // The caller notes the samples that it cannot place.
			return nil
		}
	}
	start, found := b.table.FunctionStart(address)
	if !found {
		return nil
	}
	rest := sort.Search(maxFunctionBytes, func(distance int) bool {
		other, found := b.table.FunctionStart(address + uint64(distance))
		return !found || other != start
	})
	return []disasm.Range{{Start: start, End: min(address+uint64(rest), start+maxFunctionBytes)}}
}

// label names the target of a branch, as "main+0x1c".
func (b *build) label(address uint64) string {
	symbol, start, found := b.module.PhysicalName(symbolize.Address(address))
	if !found {
		return ""
	}
	if frames := b.module.Frames(nil, start); len(frames) > 0 && frames[len(frames)-1].SystemName == symbol {
		symbol = frames[len(frames)-1].Function
	} else {
		symbol = symbolize.Demangle(symbol)
	}
	if symbol = brief(symbol); address == uint64(start) {
		return symbol
	}
	return fmt.Sprintf("%s%+#x", symbol, int64(address-uint64(start)))
}
