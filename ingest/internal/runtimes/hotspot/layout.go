package hotspot

import (
	"encoding/binary"
	"fmt"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
)

// The releases whose frames and streams we know. The tables do not describe those.
const (
	oldestVersion = 17
	newestVersion = 25
	// Since this release, no number in a compressed stream holds a zero byte.
	zeroFreeVersion = 20
)

// maxStructBytes bounds the size of a structure, and so each offset into one. The largest that we read has 352.
const maxStructBytes = 1024

// field is an unsigned member of a structure. One that a release lacks has no size, and reads as 0.
type field struct{ offset, size uint64 }

func (f field) exists() bool { return f.size != 0 }

// bytes returns the field's part of a structure, as far as that reaches.
func (f field) bytes(structure []byte) []byte {
	rest := structure[min(f.offset, uint64(len(structure))):]
	return rest[:min(f.size, uint64(len(rest)))]
}

func (f field) of(structure []byte) uint64 {
	var value [8]byte
	copy(value[:], f.bytes(structure))
	return binary.LittleEndian.Uint64(value[:])
}

// signed returns a field that may be negative.
func (f field) signed(structure []byte) int64 {
	unused := 64 - 8*f.size
	return int64(f.of(structure)<<unused) >> unused
}

func (f field) read(memory *runtimes.Memory, structure uint64) uint64 {
	return memory.Uint(structure+f.offset, int(f.size))
}

// layout is where one build of HotSpot keeps what we read. The names follow HotSpot's.
type layout struct {
	version int

	static struct{ heaps, interpreter, callStubReturn uint64 }
	array  struct{ length, data field }
	queue  struct{ buffer, limit, end field }
	space  struct{ low, high field }
	heap   struct{ memory, segmentMap, log2SegmentSize field }
	block  struct {
		bytes uint64
		used  field
	}
	blob struct {
		name, size, frameSize, frameComplete, dataOffset field
		codeBegin, codeEnd                               field // Up to 22.
		codeOffset                                       field // From 23.
		mutableData, relocationSize                      field // From 25.
	}
	nmethod struct {
		bytes                                            uint64
		method, compileID, stubOffset, pcsOffset         field
		metadataOffset                                   field // Up to 24.
		verifiedEntry, scopesBegin, dependenciesOffset   field // Up to 22.
		verifiedEntryOffset, immutableData, scopesOffset field // From 23.
	}
	pcDesc struct {
		bytes           uint64
		pcOffset, scope field
	}
	method      struct{ constMethod field }
	constMethod struct {
		bytes, hasLineTable                     uint64
		pool, words, flags, codeSize, nameIndex field
	}
	pool struct {
		bytes                          uint64
		holder, cache, sourceFileIndex field
	}
	klass  struct{ name field }
	symbol struct{ length, body field }
}

// lookup finds names in the tables, and remembers the first that it misses.
type lookup struct {
	*tables
	missing string
}

// first returns the value of the first of several spellings that is at most limit.
func (l *lookup) first(table map[string]uint64, limit uint64, names ...string) uint64 {
	for _, name := range names {
		if value, found := table[name]; found && value <= limit {
			return value
		}
	}
	if l.missing == "" {
		l.missing = names[0]
	}
	return 0
}

func (l *lookup) field(size uint64, names ...string) field {
	return field{l.first(l.fields, maxStructBytes, names...), size}
}

func (l *lookup) size(name string) uint64 {
	size := l.first(l.sizes, maxStructBytes, name)
	if size == 0 && l.missing == "" {
		l.missing = name
	}
	return size
}

func (l *lookup) address(name string) uint64 { return l.first(l.fields, ^uint64(0), name) }

func (l *lookup) has(name string) bool {
	_, found := l.fields[name]
	return found
}

func newLayout(t *tables, memory *runtimes.Memory) (*layout, error) {
	find, l := &lookup{tables: t}, &layout{}
	if address := find.address("Abstract_VM_Version::_vm_major_version"); address != 0 {
		l.version = int(uint8(memory.Uint(address, 4)))
	}
	if err := memory.TakeErr(); err != nil {
		return nil, err
	}
	if l.version < oldestVersion || l.version > newestVersion {
		return nil, fmt.Errorf("HotSpot %d is %w", l.version, runtimes.ErrUnsupported)
	}
	l.findCodeCache(find)
	l.findBlobs(find)
	l.findMethods(find)
	if find.missing != "" {
		return nil, fmt.Errorf("HotSpot %d without %s is %w", l.version, find.missing, runtimes.ErrUnsupported)
	}
	return l, nil
}

func (l *layout) findCodeCache(find *lookup) {
	l.static.heaps = find.address("CodeCache::_heaps")
	l.static.interpreter = find.address("AbstractInterpreter::_code")
	l.static.callStubReturn = find.address("StubRoutines::_call_stub_return_address")
	l.array.length = find.field(4, "GrowableArrayBase::_len")
	l.array.data = find.field(8, "GrowableArray<int>::_data")
	l.queue.buffer = find.field(8, "StubQueue::_stub_buffer")
	l.queue.limit = find.field(4, "StubQueue::_buffer_limit")
	l.queue.end = find.field(4, "StubQueue::_queue_end")
	l.space.low = find.field(8, "VirtualSpace::_low_boundary")
	l.space.high = find.field(8, "VirtualSpace::_high_boundary")
	l.heap.memory = find.field(8, "CodeHeap::_memory")
	l.heap.segmentMap = find.field(8, "CodeHeap::_segmap")
	l.heap.log2SegmentSize = find.field(4, "CodeHeap::_log2_segment_size")
	l.block.bytes = find.size("HeapBlock")
	l.block.used = find.field(1, "HeapBlock::Header::_used")
}

func (l *layout) findBlobs(find *lookup) {
	blob, nmethod := &l.blob, &l.nmethod
	blob.name = find.field(8, "CodeBlob::_name")
	blob.size = find.field(4, "CodeBlob::_size")
	blob.frameSize = find.field(4, "CodeBlob::_frame_size")
	blob.frameComplete = find.field(2, "CodeBlob::_frame_complete_offset") // The low half, where it is an int.
	blob.dataOffset = find.field(4, "CodeBlob::_data_offset")
	nmethod.bytes = find.size("nmethod")
	nmethod.method = find.field(8, "nmethod::_method", "CompiledMethod::_method")
	nmethod.compileID = find.field(4, "nmethod::_compile_id")
	nmethod.stubOffset = find.field(4, "nmethod::_stub_offset")
	nmethod.pcsOffset = find.field(4, "nmethod::_scopes_pcs_offset")
	l.pcDesc.bytes = find.size("PcDesc")
	l.pcDesc.pcOffset = find.field(4, "PcDesc::_pc_offset")
	l.pcDesc.scope = find.field(4, "PcDesc::_scope_decode_offset")

	if !find.has("nmethod::_immutable_data") {
		blob.codeBegin = find.field(8, "CodeBlob::_code_begin")
		blob.codeEnd = find.field(8, "CodeBlob::_code_end")
		nmethod.verifiedEntry = find.field(8, "nmethod::_verified_entry_point")
		nmethod.scopesBegin = find.field(8, "CompiledMethod::_scopes_data_begin")
		nmethod.dependenciesOffset = find.field(4, "nmethod::_dependencies_offset")
		nmethod.metadataOffset = find.field(4, "nmethod::_metadata_offset")
		return
	}
	blob.codeOffset = find.field(4, "CodeBlob::_code_offset")
	nmethod.verifiedEntryOffset = find.field(2, "nmethod::_verified_entry_offset")
	nmethod.immutableData = find.field(8, "nmethod::_immutable_data")
	nmethod.scopesOffset = find.field(4, "nmethod::_scopes_data_offset")
	if find.has("CodeBlob::_mutable_data") {
		blob.mutableData = find.field(8, "CodeBlob::_mutable_data")
		blob.relocationSize = find.field(4, "CodeBlob::_relocation_size")
	} else {
		nmethod.metadataOffset = find.field(2, "nmethod::_metadata_offset")
	}
}

func (l *layout) findMethods(find *lookup) {
	l.method.constMethod = find.field(8, "Method::_constMethod")
	c := &l.constMethod
	c.bytes = find.size("ConstMethod")
	c.hasLineTable = find.first(find.constants, 0xffff,
		"ConstMethodFlags::_misc_has_linenumber_table", "ConstMethod::_has_linenumber_table")
	c.pool = find.field(8, "ConstMethod::_constants")
	c.words = find.field(4, "ConstMethod::_constMethod_size")
	c.flags = find.field(2, "ConstMethod::_flags._flags", "ConstMethod::_flags")
	c.codeSize = find.field(2, "ConstMethod::_code_size")
	c.nameIndex = find.field(2, "ConstMethod::_name_index")
	l.pool.bytes = find.size("ConstantPool")
	l.pool.holder = find.field(8, "ConstantPool::_pool_holder")
	l.pool.cache = find.field(8, "ConstantPool::_cache")
	l.pool.sourceFileIndex = find.field(2, "ConstantPool::_source_file_name_index")
	l.klass.name = find.field(8, "Klass::_name")
	l.symbol.length = find.field(2, "Symbol::_length")
	l.symbol.body = find.field(1, "Symbol::_body", "Symbol::_body[0]")
}
