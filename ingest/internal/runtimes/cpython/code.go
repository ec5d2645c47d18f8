package cpython

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// maxCacheBytes bounds the code objects that are kept for a process.
	maxCacheBytes = 1 << 20
	// codeBytes and siteBytes are about what each takes, besides its texts and tables.
	codeBytes, siteBytes = 512, 160
	// maxTableBytes bounds the bytecode and the line table that are read. A function past it has no lines.
	maxTableBytes = 256 << 10
	// maxUnits is more than any function has.
	maxUnits = 1 << 28
	// linesCompared is how much of a line table helps to tell its code object from another.
	linesCompared = 64
)

// code is a code object.
type code struct {
	name, file string
	firstLine  int
	units      int
	// bytecode is the addresses that a loop which runs it points to.
	bytecode addresses
	lines    []byte
	roles    []role
	shim     bool
	sites    map[uint32]*runtimes.Site
	// lastSite is that of lastUnit. A caller is mostly found at the same call again.
	lastSite *runtimes.Site
	lastUnit int

	// A freed object's address is soon used again, and so are those of its parts. These show whether it is still the same.
	identity identity
	contents []runtimes.Span
	// checked is the last round in which it was.
	checked uint64
}

// identity is the fields of a code object that never change.
type identity struct {
	objectType, name, file, lines uint64
	// bytecode is its address before 3.11, and its length from then on.
	bytecode           uint64
	firstLine, version uint32
}

// codeCache holds the code objects of a process, by address.
type codeCache struct {
	*layout
	memory *runtimes.Memory
	// sitesFit is the addresses that sites are for, if not all.
	sitesFit addresses

	known              map[uint64]*code
	bytes              int
	codeType, textType uint64
	round              uint64

	due    []uint64
	spans  []runtimes.Span
	buffer []byte
}

// resolve sets the code of each frame, up to the first that has none.
func (c *codeCache) resolve(chain []frame) {
	if c.bytes > maxCacheBytes {
		c.known, c.bytes = map[uint64]*code{}, 0
	}
	c.round++
	c.due = c.due[:0]
	for _, f := range chain {
		if known := c.known[f.codeAddress]; known != nil && known.checked != c.round {
			known.checked = c.round
			c.due = append(c.due, f.codeAddress)
		}
	}
	const spansEach = 4
	for some := range slices.Chunk(c.due, maxSpans/spansEach) {
		c.forgetChanged(some)
	}
	for i := range chain {
		f := &chain[i]
		if f.code = c.known[f.codeAddress]; f.code == nil {
			if f.code = c.load(f.codeAddress); f.code == nil {
				return
			}
			c.known[f.codeAddress] = f.code
		}
	}
}

// forgetChanged compares some known objects with the process's memory, in one system call.
func (c *codeCache) forgetChanged(objects []uint64) {
	c.spans, c.buffer = c.spans[:0], c.buffer[:0]
	plan := func(address uint64, size int) {
		// If the buffer moves, earlier spans keep the old one.
		c.buffer = slices.Grow(c.buffer, size)[:len(c.buffer)+size]
		c.spans = append(c.spans, runtimes.Span{Address: address, Into: c.buffer[len(c.buffer)-size:]})
	}
	for _, address := range objects {
		plan(address, c.headerBytes())
		for _, content := range c.known[address].contents {
			plan(content.Address, len(content.Into))
		}
	}
	c.memory.ReadSpans(c.spans) // A failure gives zeros, which match nothing.
	read := c.spans
	for _, address := range objects {
		known := c.known[address]
		count := 1 + len(known.contents)
		if c.identityOf(read[0].Into) != known.identity ||
			!slices.EqualFunc(read[1:count], known.contents, func(a, b runtimes.Span) bool { return bytes.Equal(a.Into, b.Into) }) {
			delete(c.known, address)
		}
		read = read[count:]
	}
}

func (c *codeCache) headerBytes() int {
	return int(c.extent(c.ObjectSize, c.CodeName, c.CodeFile, c.CodeLines, c.CodeFirstLine, c.CodeVersion, c.bytecodeField()))
}

func (c *codeCache) bytecodeField() uint64 {
	if c.Minor < firstWithInlinedCalls {
		return c.CodeBytecode
	}
	return c.ObjectSize
}

func (c *codeCache) identityOf(header []byte) identity {
	id := identity{
		objectType: c.word(header, c.ObjectType), name: c.word(header, c.CodeName), file: c.word(header, c.CodeFile),
		lines: c.word(header, c.CodeLines), bytecode: c.word(header, c.bytecodeField()),
		firstLine: binary.LittleEndian.Uint32(header[c.CodeFirstLine:]),
	}
	if c.CodeVersion != 0 {
		id.version = binary.LittleEndian.Uint32(header[c.CodeVersion:])
	}
	return id
}

// load reads a code object, or returns nil if there is none at the address.
func (c *codeCache) load(address uint64) *code {
	header := make([]byte, c.headerBytes())
	if !c.memory.Read(address, header) {
		return nil
	}
	id := c.identityOf(header)
	if !c.isType(id.objectType, "code", &c.codeType) {
		return nil
	}
	name, nameSource, hasName := c.text(id.name)
	file, fileSource, hasFile := c.text(id.file)
	if !hasName || !hasFile {
		return nil
	}
	loaded := &code{
		name: name, file: file, firstLine: int(int32(id.firstLine)), sites: map[uint32]*runtimes.Site{}, identity: id, checked: c.round,
	}
	if !c.loadTables(loaded, address) {
		return nil
	}
	// From 3.12 each object has a number of its own.
	if id.version == 0 {
		loaded.contents = []runtimes.Span{nameSource, fileSource}
		if len(loaded.lines) > 0 {
			loaded.contents = append(loaded.contents, runtimes.Span{Address: id.lines + c.BytesData, Into: loaded.lines[:min(len(loaded.lines), linesCompared)]})
		}
	}
	// An object that was freed meanwhile may have had other texts in the place of its own.
	if !c.memory.Read(address, header) || c.identityOf(header) != id || c.word(header, 0) == 0 {
		return nil
	}
	c.bytes += codeBytes + len(name) + len(file) + len(nameSource.Into) + len(fileSource.Into) + len(loaded.lines) + len(loaded.roles)
	return loaded
}

func (c *codeCache) loadTables(loaded *code, address uint64) bool {
	id := loaded.identity
	if size := c.memory.Word(id.lines + c.ObjectSize); size <= maxTableBytes {
		loaded.lines = make([]byte, size)
		if size > 0 && !c.memory.Read(id.lines+c.BytesData, loaded.lines) {
			return false
		}
	}
	if c.Minor < firstWithInlinedCalls {
		loaded.units = int(min(c.memory.Word(id.bytecode+c.ObjectSize)/unitBytes, maxUnits))
		loaded.placeBytecode(id.bytecode + c.BytesData)
		return loaded.units > 0
	}
	loaded.units = int(min(id.bytecode, maxUnits))
	loaded.placeBytecode(address + c.CodeBytecode)
	if loaded.units > 0 && loaded.units <= maxTableBytes/unitBytes {
		bytecode := make([]byte, loaded.units*unitBytes)
		if !c.memory.Read(address+c.CodeBytecode, bytecode) {
			return false
		}
		loaded.roles, loaded.shim = c.rolesOf(bytecode)
	}
	return loaded.units > 0
}

func (c *code) placeBytecode(start uint64) {
	c.bytecode = addresses{start, start + uint64(c.units)*unitBytes + 1}
}

// isType reports whether an address holds the type with a name, and then remembers it.
// The type's symbol would not do: a program that embeds Python may have moved it by a copy relocation.
func (c *codeCache) isType(address uint64, name string, known *uint64) bool {
	if *known == 0 && address != 0 && c.memory.CString(c.memory.Word(address+c.TypeName)) == name {
		*known = address
	}
	return address != 0 && address == *known
}

// site returns the one site of a line in a code object.
func (c *codeCache) site(of *code, unit int) *runtimes.Site {
	if of.lastSite != nil && of.lastUnit == unit {
		return of.lastSite
	}
	var line uint32
	if of.lines != nil {
		line = lineAt(c.Minor, of.lines, of.firstLine, unit)
	}
	site := of.sites[line]
	if site == nil {
		site = &runtimes.Site{
			Start: c.sitesFit.start, Limit: c.sitesFit.limit, Anchor: batch.Anchor_ANCHOR_WITHIN,
			Lines: []runtimes.Line{{Function: of.name, File: of.file, Line: line, StartLine: uint32(max(of.firstLine, 0))}},
		}
		of.sites[line] = site
		c.bytes += siteBytes
	}
	of.lastSite, of.lastUnit = site, unit
	return site
}
