package derive

import (
	"cmp"
	"context"
	"debug/elf"
	"errors"
	"maps"
	"slices"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/internal/machine/disasm"
	"github.com/fleetprof/fleetprof/sinks/afdo"
	"github.com/fleetprof/fleetprof/symbolize"
)

// binary is the files of one build, while they are in use.
type binary struct {
	*symbolize.Module
	images  []*elfimage.Image // the code, then any separate debug file
	program *disasm.Program

	functions map[uint64]*function // by entry
	holding   map[uint64]*function // by any address asked for; nil where there are no lines
	names     map[string]string    // as profiles spell them, by the name in DWARF
	frames    []symbolize.Frame
	searched  map[string]foundSymbol
}

func openBinary(ctx context.Context, symbolizer *symbolize.Symbolizer, build *Build) (*binary, error) {
	module, err := symbolizer.Module(ctx, build.BuildID, build.Path)
	if errors.Is(err, symbolize.ErrNotFound) {
		return nil, err
	} else if err != nil {
		return nil, Unavailable{err}
	}
	b := &binary{Module: module, functions: map[uint64]*function{}, holding: map[uint64]*function{}, names: map[string]string{}}
	if err := b.parse(); err != nil {
		module.Release()
		return nil, err
	}
	return b, nil
}

func (b *binary) parse() error {
	code, debug, _ := b.Files()
	switch {
	case !b.HasDWARF():
		return ErrNoDWARF
	case code == nil:
		return errNoCode
	}
	for _, data := range [][]byte{code, debug} {
		if data != nil {
			image, err := elfimage.Parse(data)
			if err != nil {
				return err
			}
			b.images = append(b.images, image)
		}
	}
	var err error
	b.program, err = disasm.Open(b.images[0], b.images[1:]...)
	return err
}

// functionSymbols returns the functions of the symbol table, with their addresses as values.
func (b *binary) functionSymbols() (symbols []elf.Symbol) {
	for _, image := range b.images {
		if len(symbols) == 0 {
			_ = elfimage.Guard(func() (err error) { symbols, err = image.Symbols(); return err }) // A file may have none.
		}
	}
	symbols = slices.DeleteFunc(symbols, func(s elf.Symbol) bool { return elf.ST_TYPE(s.Info) != elf.STT_FUNC || s.Size == 0 })
	for i := range symbols {
		symbols[i].Value &^= machine.ThumbBit(b.images[0].Machine)
	}
	return symbols
}

// allFunctions returns the functions that have source lines, by address.
func (b *binary) allFunctions() []*function {
	symbols := b.functionSymbols()
	for _, symbol := range symbols {
		b.functionAt(symbol.Value)
	}
	if len(symbols) == 0 {
		b.findFunctionsInCode()
	}
	return slices.SortedFunc(maps.Values(b.functions), func(x, y *function) int { return cmp.Compare(x.entry, y.entry) })
}

// findFunctionsInCode serves a binary that has DWARF and no symbol table.
func (b *binary) findFunctionsInCode() {
	for _, segment := range b.images[0].Progs {
		if segment.Type != elf.PT_LOAD || segment.Flags&elf.PF_X == 0 {
			continue
		}
		end := segment.Vaddr + min(segment.Filesz, uint64(len(b.images[0].Bytes())))
		for address := segment.Vaddr; address < end; address++ {
			for _, piece := range b.Ranges(symbolize.Address(address)) {
				if uint64(piece[0]) <= address && address < uint64(piece[1]) {
					b.functionAt(address)
					address = uint64(piece[1]) - 1
					break
				}
			}
		}
	}
}

// function is the evidence about one physical function. Weights are in samples.
type function struct {
	entry     uint64
	pieces    []disasm.Range
	symbol    afdo.Symbol
	samples   int64
	firstSeen int64
	entered   float64 // by taken branches
	// Each is ordered by address, so that sums come out the same every time.
	hits, ranges, calls []evidence
	// arrivals holds the branches that led into it, if they were sampled one at a time.
	arrivals []evidence
}

type evidence struct {
	address, target uint64
	weight          float64
}

// collect sorts a build's rows into its functions, and returns those that ran, by address.
func (b *binary) collect(counts *eventCounts, source source) (ran []*function, err error) {
	for _, row := range counts.sortedRows() {
		e := evidence{weight: source.weight(row.Counts)}
		if e.address, e.target, err = b.addresses(row.rowKey); err != nil {
			return nil, err
		}
		f := b.functionAt(e.address)
		if f != nil && row.kind == counts.sampleKind() {
			f.samples += row.Samples
		}
		if !source.uses(row.kind) {
			continue
		}
		if source.outcomes {
			b.noteArrival(e, row.firstSeen)
		}
		if row.kind == aggregate.CodeBranch {
			callee := b.functionAt(e.target)
			if callee == nil || callee.entry != e.target {
				continue
			}
			callee.entered += e.weight
		}
		if f != nil {
			f.add(row.kind, e, row.firstSeen)
		}
	}
	for _, entry := range slices.Sorted(maps.Keys(b.functions)) {
		if f := b.functions[entry]; len(f.hits)+len(f.ranges)+len(f.calls)+len(f.arrivals) > 0 {
			ran = append(ran, f)
		}
	}
	return ran, nil
}

func (f *function) add(kind aggregate.CodeKind, e evidence, seen int64) {
	switch kind {
	case aggregate.CodeSample:
		f.hits = append(f.hits, e)
	case aggregate.CodeRange:
		f.ranges = append(f.ranges, e)
	case aggregate.CodeCall, aggregate.CodeBranch:
		f.calls = append(f.calls, e)
	}
	if f.firstSeen == 0 || seen < f.firstSeen {
		f.firstSeen = seen
	}
}

// address returns the ELF address for a value of a row, or 0 if it has none.
// Rows hold file offsets when their binary arrived after them.
func (b *binary) address(key rowKey, value uint64) uint64 {
	if key.fileOffset && value != 0 {
		address, _ := b.Address(symbolize.FileOffset(value))
		value = uint64(address)
	}
	return value
}

// functionAt returns the function that holds an address, or nil if it has no source lines.
func (b *binary) functionAt(address uint64) *function {
	f, known := b.holding[address]
	if known || address == 0 && !b.isModule() {
		return f
	}
	if pieces := b.Ranges(symbolize.Address(address)); len(pieces) > 0 && b.hasLines(address) {
		entry := uint64(pieces[0][0])
		if f = b.functions[entry]; f == nil {
			f = newFunction(pieces)
			f.symbol = b.physicalSymbol(entry, b.frames[len(b.frames)-1])
			b.functions[entry] = f
		}
	}
	b.holding[address] = f
	return f
}

// hasLines reports whether DWARF says where the function at an address is defined. It leaves the frames in b.frames.
func (b *binary) hasLines(address uint64) bool {
	b.frames = b.Frames(b.frames[:0], symbolize.Address(address))
	return len(b.frames) > 0 && b.frames[len(b.frames)-1].StartLine != 0
}
