package index

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/symbolize/internal/names"
)

var le = binary.LittleEndian

// Index searches an index in place. It is safe for concurrent use, and the strings that it returns are copies.
type Index struct {
	tables        [tableCount][]byte
	blocks, spans addressTable
	// Each name is copied and demangled once, when it is first asked for.
	functions []atomic.Pointer[Function]
	symbols   []atomic.Pointer[symbolNames]
	files     []atomic.Pointer[string]
	parts     func() map[string][]int
}

type symbolNames struct {
	name     string
	function func() *Function
}

// Open checks an index, and keeps referring to data.
func Open(data []byte) (*Index, error) {
	if len(data) < headerBytes || string(data[:len(magic)]) != magic {
		return nil, errors.New("not a symbol index")
	}
	if version := le.Uint64(data[len(magic):]); version != Version {
		return nil, fmt.Errorf("a symbol index of version %d, not %d", version, Version)
	}
	if le.Uint64(data[checksumAt:]) != xxh3.Hash(data[sizesAt:]) {
		return nil, errors.New("a damaged symbol index")
	}
	x := &Index{}
	rest := data[headerBytes:]
	for i := range x.tables {
		size := le.Uint64(data[sizesAt+8*i:])
		if size > uint64(len(rest)) {
			return nil, errors.New("a damaged symbol index")
		}
		x.tables[i], rest = rest[:size:size], rest[size:]
	}
	x.blocks, x.spans = newAddressTable(x.tables[tableStarts]), newAddressTable(x.tables[tableSpans])
	x.functions = make([]atomic.Pointer[Function], len(x.tables[tableFunctions])/functionBytes)
	x.symbols = make([]atomic.Pointer[symbolNames], len(x.tables[tableSymbols])/symbolBytes)
	x.files = make([]atomic.Pointer[string], len(x.tables[tableFiles])/4)
	x.parts = sync.OnceValue(x.groupParts)
	return x, nil
}

// Problems returns the faults that were met while indexing.
func (x *Index) Problems() (problems []Problem) {
	_ = json.Unmarshal(x.tables[tableProblems], &problems)
	return problems
}

// uvarint returns the number at an offset, and the offset after it.
func uvarint(data []byte, at int) (uint64, int) {
	var value uint64
	for shift := uint(0); ; shift += 7 {
		b := data[at]
		at++
		value |= uint64(b&0x7f) << (shift & 63)
		if b < 0x80 {
			return value, at
		}
	}
}

func (x *Index) text(offset uint32) string { return textAt(x.tables[tableStrings], offset) }

func textAt(table []byte, offset uint32) string {
	length, at := uvarint(table, int(offset))
	return string(table[at : at+int(length)])
}

func (x *Index) file(id uint64) string {
	if known := x.files[id].Load(); known != nil {
		return *known
	}
	path := x.text(le.Uint32(x.tables[tableFiles][4*id:]))
	x.files[id].Store(&path)
	return path
}

func (x *Index) function(id uint64) *Function {
	if known := x.functions[id].Load(); known != nil {
		return known
	}
	record := x.tables[tableFunctions][functionBytes*id:]
	f := &Function{SystemName: x.text(le.Uint32(record)), File: x.file(uint64(le.Uint32(record[8:]))), Line: le.Uint32(record[12:])}
	if f.Name = f.SystemName; le.Uint32(record[4:]) != le.Uint32(record) {
		f.Name = x.text(le.Uint32(record[4:]))
	}
	f.Name = names.Demangle(f.Name)
	x.functions[id].Store(f)
	return f
}

// span returns the extent of a symbol span, and where its symbol starts.
func (x *Index) span(i int) (extent Range, entry uint64) {
	start, record := x.spans.at(i), x.tables[tableSymbols][symbolBytes*i:]
	return Range{start, start + uint64(le.Uint32(record))}, start - uint64(le.Uint32(record[4:]))
}

// spanAt returns the symbol span that holds an address, or -1.
func (x *Index) spanAt(address uint64) int {
	if i := x.spans.last(address); i >= 0 {
		if extent, _ := x.span(i); address < extent.End {
			return i
		}
	}
	return -1
}

func (x *Index) symbol(i int) *symbolNames {
	if known := x.symbols[i].Load(); known != nil {
		return known
	}
	record := x.tables[tableSymbols][symbolBytes*i:]
	s := &symbolNames{name: x.text(le.Uint32(record[8:]))}
	s.function = sync.OnceValue(func() *Function {
		original := x.text(le.Uint32(record[12:]))
		return &Function{Name: names.Demangle(original), SystemName: original}
	})
	x.symbols[i].Store(s)
	return s
}

// row is what the index says of one address.
type row struct {
	head, node                int // Offsets in code. Without a node, only a symbol can name the address.
	file, line, discriminator uint64
}

func (x *Index) rowAt(address uint64) (r row, ok bool) {
	i := x.blocks.last(address)
	if i < 0 {
		return row{}, false
	}
	code, block := x.tables[tableCode], int(le.Uint32(x.tables[tableBlocks][4*i:]))
	ahead := address - x.blocks.at(i)
	back, at := uvarint(code, block)
	length, at := uvarint(code, at)
	if ahead >= length {
		return row{}, false
	}
	var node, change uint64
	count := code[at]
	for at++; count > 0; count-- {
		flags := code[at]
		step := uint64(flags & rowStepMask)
		if at++; step == rowStepMask {
			step, at = uvarint(code, at)
		}
		if step > ahead {
			break
		}
		ahead -= step
		change, at = uvarint(code, at)
		r.line += change>>1 ^ -(change & 1)
		if flags&rowNode != 0 {
			node, at = uvarint(code, at)
		}
		if flags&rowFile != 0 {
			r.file, at = uvarint(code, at)
		}
		if r.discriminator = 0; flags&rowDiscriminator != 0 {
			r.discriminator, at = uvarint(code, at)
		}
	}
	if r.head = block - int(back); node != 0 {
		r.node = r.head + int(node)
	}
	return r, true
}

// Cursor walks the frames at an address, innermost first.
type Cursor struct {
	Function            *Function
	File                string
	Line, Discriminator uint32

	index *Index
	next  row
	span  int
}

// Find returns a cursor that stands before the first frame at an address.
func (x *Index) Find(address uint64) Cursor {
	c := Cursor{index: x, span: -1}
	if c.next, _ = x.rowAt(address); c.next.node == 0 {
		c.span = x.spanAt(address)
	}
	return c
}

// Next moves to the next frame, and reports whether there is one.
// It passes over a function whose name was in a file that is absent.
func (c *Cursor) Next() bool {
	for c.step() {
		if c.Function.Name != "" {
			return true
		}
	}
	return false
}

func (c *Cursor) step() bool {
	x, r := c.index, &c.next
	if r.node == 0 && c.span < 0 {
		return false
	}
	c.File, c.Line, c.Discriminator = x.file(r.file), uint32(r.line), uint32(r.discriminator)
	if r.node == 0 {
		c.Function, c.span = x.symbol(c.span).function(), -1
		return true
	}
	code := x.tables[tableCode]
	back, at := uvarint(code, r.node)
	function, at := uvarint(code, at)
	c.Function = x.function(function)
	if back == 0 {
		r.node = 0
		return true
	}
	r.node -= int(back)
	r.file, at = uvarint(code, at)
	r.line, at = uvarint(code, at)
	r.discriminator, _ = uvarint(code, at)
	return true
}
