package index

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"math"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/symbolize/internal/names"
	"github.com/fleetprof/fleetprof/symbolize/internal/symtab"
)

// FileID stands for a path that a [Builder] has been told. Zero is no file.
type FileID uint32

// FunctionID stands for a function that a [Builder] has been told.
type FunctionID uint32

// Builder gathers a binary's functions, in any order. It is safe for concurrent use.
type Builder struct {
	// Symbols name the code that no function covers.
	Symbols *symtab.Table

	mu        sync.Mutex
	tables    [tableCount][]byte
	strings   map[string]uint32
	files     map[uint32]FileID
	functions map[[4]uint32]FunctionID
	bodies    []encodedBody
	full      bool
}

// NewBuilder returns a builder that knows only symbols.
func NewBuilder(symbols *symtab.Table) *Builder {
	b := &Builder{Symbols: symbols, strings: map[string]uint32{}, files: map[uint32]FileID{}, functions: map[[4]uint32]FunctionID{}}
	b.File("")
	return b
}

// intern copies text, which may be a view of a whole section. A text that does not fit becomes the empty one.
func (b *Builder) intern(text string) uint32 {
	if offset, ok := b.strings[text]; ok {
		return offset
	}
	valid, table := text, b.tables[tableStrings]
	if !utf8.ValidString(text) {
		valid = strings.ToValidUTF8(text, "\uFFFD")
	}
	if len(valid) > maxTableBytes-len(table) {
		b.full = true
		return 0
	}
	b.tables[tableStrings] = append(binary.AppendUvarint(table, uint64(len(valid))), valid...)
	b.strings[strings.Clone(text)] = uint32(len(table))
	return uint32(len(table))
}

// File returns the ID of a source file's path, or of a compiler's name.
func (b *Builder) File(path string) FileID {
	b.mu.Lock()
	defer b.mu.Unlock()
	offset := b.intern(path)
	id, ok := b.files[offset]
	if !ok {
		id = FileID(len(b.files))
		b.files[offset] = id
		b.tables[tableFiles] = le.AppendUint32(b.tables[tableFiles], offset)
	}
	return id
}

// Function returns the ID of a function. name is demangled when it is looked up.
func (b *Builder) Function(systemName, name string, file FileID, line uint32) FunctionID {
	b.mu.Lock()
	defer b.mu.Unlock()
	system := b.intern(systemName)
	record := [4]uint32{system, system, uint32(file), line}
	if name != systemName {
		record[1] = b.intern(name)
	}
	id, ok := b.functions[record]
	if !ok {
		id = FunctionID(len(b.functions))
		b.functions[record] = id
		for _, field := range record {
			b.tables[tableFunctions] = le.AppendUint32(b.tables[tableFunctions], field)
		}
	}
	return id
}

// Finish returns the index. The builder must not be used again.
func (b *Builder) Finish(problems []Problem) []byte {
	b.layOutCode()
	b.demangleAhead()
	for _, span := range b.Symbols.Spans {
		b.tables[tableSpans] = le.AppendUint64(b.tables[tableSpans], span.Start)
		for _, field := range [...]uint32{
			uint32(min(span.End-span.Start, math.MaxUint32)), uint32(min(span.Start-span.Entry, math.MaxUint32)),
			b.intern(span.Name), b.intern(b.Symbols.Preferred(b.Symbols.Original(span.Name))),
		} {
			b.tables[tableSymbols] = le.AppendUint32(b.tables[tableSymbols], field)
		}
	}
	if b.full {
		problems = append(problems, Problem{Text: "the names or lines need more than the 1 GiB that an index has for each; some are left out"})
	}
	b.tables[tableProblems], _ = json.Marshal(problems)

	header := make([]byte, headerBytes)
	le.PutUint64(header[copy(header, magic):], Version)
	for i, table := range b.tables {
		le.PutUint64(header[sizesAt+8*i:], uint64(len(table)))
	}
	data := slices.Concat(append([][]byte{header}, b.tables[:]...)...)
	le.PutUint64(data[checksumAt:], xxh3.Hash(data[sizesAt:]))
	return data
}

// maxDemangledAhead is how many bytes of names take about a tenth of a second to demangle.
const maxDemangledAhead = 2 << 20

// demangleAhead spares every later use of a small index the demangling.
// In a large one most names are never asked for, so each waits for its first lookup.
func (b *Builder) demangleAhead() {
	if len(b.tables[tableStrings]) > maxDemangledAhead {
		return
	}
	for records := b.tables[tableFunctions]; len(records) > 0; records = records[functionBytes:] {
		if name := textAt(b.tables[tableStrings], le.Uint32(records[4:])); names.IsMangled(name) {
			le.PutUint32(records[4:], b.intern(names.Demangle(name)))
		}
	}
}

// layOutCode settles which body describes each address.
// Where several claim one, as the copies of an inline function or folded functions do, the lowest rank wins.
func (b *Builder) layOutCode() {
	type claim struct {
		piece *encodedPiece
		body  *encodedBody
	}
	var claims []claim
	for i := range b.bodies {
		for j := range b.bodies[i].pieces {
			claims = append(claims, claim{&b.bodies[i].pieces[j], &b.bodies[i]})
		}
	}
	slices.SortFunc(claims, func(x, y claim) int {
		return cmp.Or(cmp.Compare(x.piece.Start, y.piece.Start), cmp.Compare(x.body.rank, y.body.rank))
	})
	code := []byte{0} // No node is at offset 0.
	var covered uint64
	for _, c := range claims {
		if c.piece.Start < covered {
			continue
		}
		if c.body.placed == 0 {
			if len(c.body.data) > maxTableBytes-len(code) {
				b.full = true
				continue
			}
			c.body.placed = uint32(len(code))
			code = append(code, c.body.data...)
		}
		for _, block := range c.piece.blocks {
			b.tables[tableStarts] = le.AppendUint64(b.tables[tableStarts], block.start)
			b.tables[tableBlocks] = le.AppendUint32(b.tables[tableBlocks], c.body.placed+block.offset)
		}
		covered = c.piece.End
	}
	b.tables[tableCode], b.bodies = code, nil
}
