package hotspot

import (
	"encoding/binary"
	"maps"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes/runtimetest"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// The parts of a small virtual machine with the layout of HotSpot 21.
const (
	imageStart = 0x10000
	imageBytes = 0x5000

	versionAt = imageStart
	queueAt   = imageStart + 0x40
	heapAt    = imageStart + 0x80
	segmapAt  = imageStart + 0x180
	poolAt    = imageStart + 0x200
	classAt   = imageStart + 0x280 // The symbol with the class's name.
	outerAt   = imageStart + 0x300
	innerAt   = imageStart + 0x380

	interpreterAt = imageStart + 0x400
	blockAt       = imageStart + 0x500
	nmethodAt     = blockAt + 16
	codeAt        = nmethodAt + 0x100
	codeLimit     = imageStart + 0x800

	poolCache = 0x7000
	stackAt   = 0x70000
)

var (
	imageFields = map[string]uint64{
		"Abstract_VM_Version::_vm_major_version": versionAt, "CodeCache::_heaps": imageStart + 8,
		"AbstractInterpreter::_code": imageStart + 16, "StubRoutines::_call_stub_return_address": imageStart + 24,
		"GrowableArrayBase::_len": 0, "GrowableArray<int>::_data": 8,
		"StubQueue::_stub_buffer": 0, "StubQueue::_buffer_limit": 8, "StubQueue::_queue_end": 16,
		"VirtualSpace::_low_boundary": 0, "VirtualSpace::_high_boundary": 8,
		"CodeHeap::_memory": 0, "CodeHeap::_segmap": 16, "CodeHeap::_log2_segment_size": 32, "HeapBlock::Header::_used": 8,
		"CodeBlob::_name": 0, "CodeBlob::_size": 8, "CodeBlob::_frame_size": 16, "CodeBlob::_frame_complete_offset": 24,
		"CodeBlob::_data_offset": 32, "CodeBlob::_code_begin": 40, "CodeBlob::_code_end": 48,
		"CompiledMethod::_method": 56, "nmethod::_compile_id": 64, "nmethod::_stub_offset": 72, "nmethod::_verified_entry_point": 80,
		"nmethod::_scopes_pcs_offset": 88, "nmethod::_dependencies_offset": 96, "CompiledMethod::_scopes_data_begin": 104,
		"nmethod::_metadata_offset": 112, "PcDesc::_pc_offset": 0, "PcDesc::_scope_decode_offset": 8,
		"Method::_constMethod": 0, "ConstMethod::_constants": 0, "ConstMethod::_constMethod_size": 8,
		"ConstMethod::_flags._flags": 16, "ConstMethod::_code_size": 24, "ConstMethod::_name_index": 32,
		"ConstantPool::_pool_holder": 0, "ConstantPool::_cache": 8, "ConstantPool::_source_file_name_index": 16,
		"Klass::_name": 0, "Symbol::_length": 4, "Symbol::_body": 6,
	}
	imageSizes = map[string]uint64{"HeapBlock": 16, "nmethod": 120, "PcDesc": 16, "ConstMethod": 40, "ConstantPool": 24}
)

// image is that machine's memory and its library. In it, the compiled method "outer" has inlined "inner".
type image struct {
	runtimes.Binary
	data    []byte
	free    uint64
	exports map[string]uint64
	reads   int
	memory  *runtimes.Memory
}

func newImage() *image {
	m := &image{data: make([]byte, imageBytes), free: codeLimit, exports: map[string]uint64{}}
	m.memory = runtimes.NewMemory(m, wordBytes)
	m.put(versionAt, 21, m.words(1, m.words(heapAt)), queueAt, interpreterAt+0xf0)
	m.put(queueAt, interpreterAt, 0x80, 0x80)
	m.put(heapAt, interpreterAt, codeLimit, segmapAt, 0, 7)
	m.write(segmapAt, "\x00\x01\x00\x01\x02\x03\xff\xff")

	m.put(poolAt, m.words(classAt), poolCache, 1, 0, m.symbol("Work.java"), m.symbol("outer"), m.symbol("inner"))
	m.write(classAt, "....\x0d\x00com/acme/Work")
	for address, nameIndex := range map[uint64]uint64{outerAt: 2, innerAt: 3} {
		m.put(address, address+8, poolAt, 7, 1, 8, nameIndex)
		// The first line is twice the index, and the next starts at bytecode 4.
		m.write(address+56, string([]byte{byte(2 * nameIndex), 4<<3 | 1}))
	}

	m.put(blockAt, 4, 1)
	m.put(nmethodAt, m.text("nmethod"), 0x1f0, 4, 8, 0x180, codeAt, codeAt+0x80, outerAt, 1, 0x170, codeAt,
		0x180, 0x1b0, nmethodAt+0x1b0, 0x1c0)
	m.put(nmethodAt+0x180, 1<<32-1, 0, 0x20, 4, 0x81, 0)
	m.write(nmethodAt+0x1b0, "\xff"+"\x01\x02\x06"+"\x02\x03\x02")
	m.put(nmethodAt+0x1c0, outerAt, innerAt)

	m.table("Struct", imageFields, "TypeName", "FieldName", "Offset", "Address")
	m.table("Type", imageSizes, "TypeName", "Size")
	m.table("IntConstant", map[string]uint64{"ConstMethodFlags::_misc_has_linenumber_table": 1}, "Name", "Value")
	return m
}

func (m *image) write(address uint64, data string) { copy(m.data[address-imageStart:], data) }

func (m *image) put(address uint64, words ...uint64) { m.write(address, string(wordsOf(words...))) }

func wordsOf(words ...uint64) (data []byte) {
	for _, word := range words {
		data = binary.LittleEndian.AppendUint64(data, word)
	}
	return data
}

func (m *image) text(text string) uint64 {
	address := m.free
	m.write(address, text)
	m.free += uint64(len(text)+wordBytes) &^ (wordBytes - 1)
	return address
}

func (m *image) words(words ...uint64) uint64 { return m.text(string(wordsOf(words...))) }

func (m *image) symbol(text string) uint64 {
	return m.text("...." + string([]byte{byte(len(text)), 0}) + text)
}

func (m *image) table(kind string, values map[string]uint64, columns ...string) {
	var cells []uint64
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if split := strings.LastIndex(name, "::"); kind == "Struct" {
			cells = append(cells, m.text(name[:split]), m.text(name[split+2:]), values[name], 0)
		} else {
			cells = append(cells, m.text(name), values[name])
		}
	}
	m.exports["gHotSpotVM"+kind+"s"] = m.words(m.words(cells...))
	m.exports["gHotSpotVM"+kind+"EntryArrayStride"] = m.words(uint64(len(columns)) * wordBytes)
	for i, column := range columns {
		m.exports["gHotSpotVM"+kind+"Entry"+column+"Offset"] = m.words(uint64(i) * wordBytes)
	}
}

func (m *image) Symbol(name string) (runtimes.Symbol, bool) {
	address, found := m.exports[name]
	return runtimes.Symbol{Address: address, Size: wordBytes}, found
}

func (m *image) Read(spans []runtimes.Span) error {
	m.reads++
	return runtimetest.Image{imageStart: m.data}.Read(spans)
}

func (m *image) attach(arch batch.Arch) (runtimes.Reader, error) {
	m.memory.Allow(runtimes.AttachAllowance)
	defer m.memory.Allow(runtimes.ReadAllowance)
	return Runtime{}.Attach(&runtimes.Process{Arch: arch, Binary: m, Memory: m.memory})
}

// sampleIn returns a sample of a thread at pc. An interpreted frame of "outer" has called the compiled method.
func sampleIn(cpu *processor, pc uint64) *runtimes.Sample {
	const fp = stackAt + 16*wordBytes
	stack := make([]uint64, 20)
	stack[2], stack[3] = fp, interpreterAt+0x10
	stack[16-cpu.bcpSlot/wordBytes], stack[16-cpu.poolCacheSlot/wordBytes] = outerAt+48+1, poolCache
	stack[13], stack[15], stack[17] = outerAt, fp+24, interpreterAt+0xf0
	sample := &runtimes.Sample{Stack: wordsOf(stack...)}
	sample.Registers.Set(cpu.sp, stackAt)
	sample.Registers.Set(cpu.fp, fp)
	sample.Registers.Set(cpu.pc, pc)
	return sample
}
