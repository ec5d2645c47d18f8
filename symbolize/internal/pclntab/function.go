package pclntab

import (
	"debug/gosym"
	"errors"
	"math"
	"sort"

	"github.com/fleetprof/fleetprof/internal/elfimage/gotable"
	"github.com/fleetprof/fleetprof/symbolize/internal/index"
)

// Byte offsets in the runtime's _func. Go 1.20 added the start line.
const (
	funcName        = 4
	funcFileTable   = 20
	funcLineTable   = 24
	funcTableCount  = 28
	funcUnit        = 32
	funcStartLine   = 36
	funcBytes118    = 40
	funcBytes120    = 44
	tableInlineTree = 2 // PCDATA_InlTreeIndex
	dataInlineTree  = 3 // FUNCDATA_InlTree

	maxInlineDepth = 1024
	// Functions share equal tables, but not so many that reading them all takes this many times the whole.
	maxWorkFactor = 64
)

// step says that a value holds up to an address.
type step struct {
	end   uint64
	value int32
}

type steps []step

// at returns the value at an address, or -1.
func (s steps) at(address uint64) int32 {
	if i := sort.Search(len(s), func(i int) bool { return s[i].end > address }); i < len(s) {
		return s[i].value
	}
	return -1
}

func (t *table) readSteps(offset uint32, entry uint64) (all steps) {
	for end, value := range t.Values(offset, entry) {
		if t.budget--; t.budget < 0 {
			panic("a table of values has no end")
		}
		all = append(all, step{end, value})
	}
	return all
}

func (t *table) uint32At(data []byte, offset uint64) uint32 {
	return t.image.ByteOrder.Uint32(data[offset:])
}

// function is one _func while it is read.
type function struct {
	*table
	record       []byte
	entry        uint64
	files, lines steps
	inlined      steps
	tree         []byte
	nodes        map[int32]int
	body         index.Body
}

func (t *table) indexFunctions(rank uint64) {
	encoder, list, code := t.builder.NewEncoder(), t.Part(gotable.HeaderFunctions), t.image.Code()
	t.budget = maxWorkFactor * min(len(t.Data), math.MaxInt32/maxWorkFactor)
	for i := range t.Header(gotable.HeaderFunctionCount) {
		f := function{table: t, record: list[t.uint32At(list, 8*i+4):], entry: t.Text + uint64(t.uint32At(list, 8*i))}
		f.files = t.readSteps(t.uint32At(f.record, funcFileTable), f.entry)
		f.lines = t.readSteps(t.uint32At(f.record, funcLineTable), f.entry)
		end, inCode := code.End(f.entry)
		// Markers and C functions have no lines. Their extent is not told, so they are left to the symbols.
		if len(f.lines) == 0 || !inCode {
			continue
		}
		end = min(end, f.lines[len(f.lines)-1].end, t.Text+uint64(t.uint32At(list, 8*i+8)))
		if end > f.entry {
			f.body = index.Body{Rank: rank, Ranges: []index.Range{{Start: f.entry, End: end}}}
			f.read(end)
			encoder.Add(&f.body)
		}
	}
}

func (f *function) place(address uint64) index.Place {
	place := index.Place{Line: uint32(max(0, f.lines.at(address)))}
	number := f.files.at(address)
	if number < 0 {
		return place
	}
	offset := f.uint32At(f.Part(gotable.HeaderUnits), 4*(uint64(f.uint32At(f.record, funcUnit))+uint64(number)))
	id, known := f.table.files[offset]
	if !known && offset != math.MaxUint32 {
		id = f.builder.File(f.Name(gotable.HeaderFiles, offset))
		f.table.files[offset] = id
	}
	place.File = id
	return place
}

func (f *function) define(nameOffset uint32, file index.FileID, line uint32) index.FunctionID {
	name := f.Name(gotable.HeaderFunctionNames, nameOffset)
	return f.builder.Function(name, name, file, line)
}

func (f *function) read(end uint64) {
	size, startLine := uint64(funcBytes118), uint32(0)
	if f.Magic == gotable.Magic120 {
		size, startLine = funcBytes120, f.uint32At(f.record, funcStartLine)
	}
	f.body.Nodes = []index.Node{{Function: f.define(f.uint32At(f.record, funcName), f.place(f.entry).File, startLine)}}
	f.body.Lines = []index.Line{{Address: f.entry, Place: f.place(f.entry)}}
	for files, lines := f.files, f.lines; len(lines) > 0; {
		address := lines[0].end
		if len(files) > 0 && files[0].end <= address {
			address, files = files[0].end, files[1:]
		} else {
			lines = lines[1:]
		}
		if f.body.Lines[len(f.body.Lines)-1].Address < address && address < end {
			f.body.Lines = append(f.body.Lines, index.Line{Address: address, Place: f.place(address)})
		}
	}

	tables := uint64(f.uint32At(f.record, funcTableCount))
	if f.FuncData == nil || tables <= tableInlineTree || f.record[size-1] <= dataInlineTree {
		return
	}
	tree := f.uint32At(f.record, size+4*(tables+dataInlineTree))
	if tree == math.MaxUint32 {
		return
	}
	f.tree, f.nodes = f.FuncData[tree:], map[int32]int{}
	f.inlined = f.readSteps(f.uint32At(f.record, size+4*tableInlineTree), f.entry)
	start := f.entry
	for _, s := range f.inlined {
		if s.value >= 0 && start < s.end {
			f.body.Inlined = append(f.body.Inlined, index.Extent{Range: index.Range{Start: start, End: s.end}, Node: f.node(start, 0)})
		}
		start = s.end
	}
}

// node returns the innermost call at an address. A call tells its caller by an address that has the call's place.
func (f *function) node(address uint64, depth int) int {
	number := f.inlined.at(address)
	if node, known := f.nodes[number]; known || number < 0 {
		return node
	}
	if depth == maxInlineDepth {
		panic("inlined calls go round in a circle")
	}
	var name, callOffset, startLine uint32
	if at := uint64(number); f.Magic == gotable.Magic120 { // The runtime's inlinedCall.
		name, callOffset, startLine = f.uint32At(f.tree, 16*at+4), f.uint32At(f.tree, 16*at+8), f.uint32At(f.tree, 16*at+12)
	} else {
		name, callOffset = f.uint32At(f.tree, 20*at+12), f.uint32At(f.tree, 20*at+16)
	}
	call := f.entry + uint64(callOffset)
	caller := f.node(call, depth+1)
	f.nodes[number] = len(f.body.Nodes)
	f.body.Nodes = append(f.body.Nodes, index.Node{Function: f.define(name, f.place(address).File, startLine), Caller: caller, Call: f.place(call)})
	return f.nodes[number]
}

// indexOld gives names, and the place of each function's entry, to programs from before Go 1.18.
func (t *table) indexOld(rank uint64) error {
	// debug/gosym allocates by the count that it is given.
	if t.Header(gotable.HeaderFunctionCount) > uint64(len(t.Data)/(2*t.image.WordBytes())) {
		return errors.New("it claims more functions than it has room for")
	}
	old, err := gosym.NewTable(nil, gosym.NewLineTable(t.Data, 0))
	if err != nil {
		return err
	}
	encoder := t.builder.NewEncoder()
	for _, f := range old.Funcs {
		if f.Entry < f.End {
			path, line, _ := old.PCToLine(f.Entry)
			id := t.builder.Function(f.Name, f.Name, t.builder.File(path), uint32(max(0, line)))
			encoder.Add(&index.Body{Rank: rank, Ranges: []index.Range{{Start: f.Entry, End: f.End}}, Nodes: []index.Node{{Function: id}}})
		}
	}
	return nil
}
