// Package index owns the flat form of a binary's names: how it is built, and how it is searched in place.
//
// An index is a header, then the tables below, in little-endian order.
//
//	starts     u64 for each block, sorted: the first address that it describes
//	blocks     u32 for each block: where it is in code
//	code       for each physical function: its head, its nodes, then its blocks
//	functions  u32 each: system name, name before demangling, file, line
//	files      u32 for each: its path
//	spans      u64 for each symbol span, sorted: its start
//	symbols    u32 each: the span's length, its distance from the symbol's start, name, name before demangling
//	strings    each a varint length and bytes; others refer to them by offset
//	problems   JSON
//
// In code all numbers are varints. A head is the compiler, the count of ranges, and the start and
// length of each. A node is one function of the inline tree: the distance back to its caller's node
// (0 at the root), its function, and the file, line and discriminator of the call. A block is its
// distance from the head, its length in addresses, its count of rows, and those rows. A row says
// what changes at an address: a byte of flags and address step, a line step, and what the flags announce.
package index

// Version changes with the format, and whenever the same files would give another index.
const Version = 6

const (
	magic = "FPSYMIDX"
	// The header is the magic, the version, a checksum of all that follows it, and each table's size.
	checksumAt  = len(magic) + 8
	sizesAt     = checksumAt + 8
	headerBytes = sizesAt + 8*tableCount

	// maxTableBytes is sixty times what a C++ library with 275 MB of DWARF needs.
	maxTableBytes = 1 << 30

	functionBytes = 16
	symbolBytes   = 16
	rowsPerBlock  = 8
)

const (
	tableStarts = iota
	tableBlocks
	tableCode
	tableFunctions
	tableFiles
	tableSpans
	tableSymbols
	tableStrings
	tableProblems
	tableCount
)

// The first byte of a row.
const (
	rowNode          = 1 << 7
	rowFile          = 1 << 6
	rowDiscriminator = 1 << 5
	rowStepMask      = 1<<5 - 1 // All ones: the step follows as a varint.
)

// Range is the addresses from Start up to, and without, End.
type Range struct{ Start, End uint64 }

// Function is a function of the source.
type Function struct {
	Name, SystemName string
	File             string
	Line             uint32
}

// Problem is a fault that was met while indexing.
type Problem struct {
	// File is the hash of the file at fault. Its path may differ when the index is next used.
	File string
	Text string
}
