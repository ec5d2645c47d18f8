package index

import (
	"cmp"
	"encoding/binary"
	"slices"
	"sort"
)

// Place is a position in the source.
type Place struct {
	File                FileID
	Line, Discriminator uint32
}

// Line says that the code from an address up to the next Line comes from a place.
type Line struct {
	Address uint64
	Place
}

// Node is a physical function, or a call that was inlined into one.
type Node struct {
	Function FunctionID
	// Caller is the position of an earlier node. The first node has none.
	Caller int
	Call   Place
}

// Extent is code that belongs to a node, unless a later node claims it too.
type Extent struct {
	Range
	Node int
}

// Body describes one physical function. With no nodes it gives lines to code that only a symbol names.
type Body struct {
	// Rank decides between bodies that claim the same code: the lowest wins.
	Rank     uint64
	Compiler FileID
	// Ranges are not empty. The first has the entry point.
	Ranges  []Range
	Nodes   []Node
	Inlined []Extent
	// Lines are sorted, and may reach beyond the function.
	Lines []Line
}

type encodedBody struct {
	data   []byte
	pieces []encodedPiece
	rank   uint64
	placed uint32
}

type encodedPiece struct {
	Range
	blocks []encodedBlock
}

type encodedBlock struct {
	start  uint64
	offset uint32
}

// Encoder adds bodies to a builder. Each goroutine needs its own.
type Encoder struct {
	builder *Builder
	data    []byte
	offsets []uint64 // Of each node in data.
	owners  []owner
	open    []Extent
	rows    []pendingRow
}

// owner is the innermost node from an address on.
type owner struct {
	address uint64
	node    int
}

type pendingRow struct {
	Line
	node uint64
}

// NewEncoder returns an encoder that adds to b.
func (b *Builder) NewEncoder() *Encoder { return &Encoder{builder: b} }

func (e *Encoder) put(values ...uint64) {
	for _, value := range values {
		e.data = binary.AppendUvarint(e.data, value)
	}
}

// Add encodes a body, and returns its size. It reorders body.Inlined, and keeps nothing of it.
func (e *Encoder) Add(body *Body) int {
	e.data, e.offsets = e.data[:0], e.offsets[:0]
	e.put(uint64(body.Compiler), uint64(len(body.Ranges)))
	for _, r := range body.Ranges {
		e.put(r.Start, r.End-r.Start)
	}
	for i, node := range body.Nodes {
		at := uint64(len(e.data))
		if e.offsets = append(e.offsets, at); i == 0 {
			e.put(0, uint64(node.Function))
		} else {
			e.put(at-e.offsets[node.Caller], uint64(node.Function), uint64(node.Call.File), uint64(node.Call.Line), uint64(node.Call.Discriminator))
		}
	}
	if len(body.Nodes) == 0 {
		e.offsets = append(e.offsets, 0)
	}
	e.findOwners(body.Inlined)
	encoded := encodedBody{rank: body.Rank, pieces: make([]encodedPiece, len(body.Ranges))}
	for i, r := range body.Ranges {
		e.mergeRows(r, body.Lines)
		encoded.pieces[i] = encodedPiece{r, e.putBlocks(r.End)}
	}
	encoded.data = slices.Clone(e.data)
	e.builder.mu.Lock()
	defer e.builder.mu.Unlock()
	e.builder.bodies = append(e.builder.bodies, encoded)
	return len(e.data)
}

// findOwners flattens nested extents into the innermost node at each address.
func (e *Encoder) findOwners(extents []Extent) {
	slices.SortFunc(extents, func(a, b Extent) int { return cmp.Or(cmp.Compare(a.Start, b.Start), a.Node-b.Node) })
	e.owners = append(e.owners[:0], owner{})
	// open is ordered by node, so its last entry is the owner. Others leave it only once they are last.
	open := e.open[:0]
	for next := 0; next < len(extents) || len(open) > 0; {
		var address uint64
		if len(open) > 0 && (next == len(extents) || open[len(open)-1].End <= extents[next].Start) {
			address = open[len(open)-1].End
		} else {
			extent := extents[next]
			address = extent.Start
			next++
			open = slices.Insert(open, sort.Search(len(open), func(i int) bool { return open[i].Node > extent.Node }), extent)
		}
		for len(open) > 0 && open[len(open)-1].End <= address {
			open = open[:len(open)-1]
		}
		now := owner{address: address}
		if len(open) > 0 {
			now.node = open[len(open)-1].Node
		}
		e.owners = append(e.owners, now)
	}
	e.open = open
}

// mergeRows makes a row wherever the place or the node changes within a range.
func (e *Encoder) mergeRows(r Range, lines []Line) {
	line := sort.Search(len(lines), func(i int) bool { return lines[i].Address > r.Start })
	own := sort.Search(len(e.owners), func(i int) bool { return e.owners[i].address > r.Start })
	e.rows = e.rows[:0]
	for address := r.Start; address < r.End; {
		for line < len(lines) && lines[line].Address <= address {
			line++
		}
		for own < len(e.owners) && e.owners[own].address <= address {
			own++
		}
		row := pendingRow{Line{Address: address}, e.offsets[e.owners[own-1].node]}
		if line > 0 {
			row.Place = lines[line-1].Place
		}
		if n := len(e.rows); n == 0 || e.rows[n-1].Place != row.Place || e.rows[n-1].node != row.node {
			e.rows = append(e.rows, row)
		}
		if address = r.End; line < len(lines) {
			address = min(address, lines[line].Address)
		}
		if own < len(e.owners) {
			address = min(address, e.owners[own].address)
		}
	}
}

func (e *Encoder) putBlocks(end uint64) []encodedBlock {
	blocks := make([]encodedBlock, 0, (len(e.rows)+rowsPerBlock-1)/rowsPerBlock)
	for rows := e.rows; len(rows) > 0; {
		count, start, stop := min(len(rows), rowsPerBlock), rows[0].Address, end
		if count < len(rows) {
			stop = rows[count].Address
		}
		blocks = append(blocks, encodedBlock{start, uint32(len(e.data))})
		e.put(uint64(len(e.data)), stop-start, uint64(count))
		previous := pendingRow{Line: Line{Address: start}}
		for _, row := range rows[:count] {
			e.putRow(row, previous)
			previous = row
		}
		rows = rows[count:]
	}
	return blocks
}

func (e *Encoder) putRow(row, previous pendingRow) {
	flagsAt, step := len(e.data), row.Address-previous.Address
	if e.data = append(e.data, byte(min(step, rowStepMask))); step >= rowStepMask {
		e.put(step)
	}
	e.data = binary.AppendVarint(e.data, int64(row.Line.Line)-int64(previous.Line.Line))
	if row.node != previous.node {
		e.data[flagsAt] |= rowNode
		e.put(row.node)
	}
	if row.File != previous.File {
		e.data[flagsAt] |= rowFile
		e.put(uint64(row.File))
	}
	if row.Discriminator != 0 {
		e.data[flagsAt] |= rowDiscriminator
		e.put(uint64(row.Discriminator))
	}
}
