package hotspot

// maxFrameBytes is far above any frame that a compiler makes.
const maxFrameBytes = 1 << 20

const nmethodName = "nmethod"

// blob is a piece of generated code: a compiled method, or stubs.
type blob struct {
	evidence
	name string
	code extent
	// frameBytes includes the return address. It is 0 where the code has no frame of one size.
	frameBytes int32
	// From frameComplete on, the prologue is over.
	frameComplete uint64
	// nmethod is nil for stubs.
	nmethod *nmethod
}

// nmethod is what a compiled method has beyond a blob.
type nmethod struct {
	method uint64
	// The code before verifiedEntry checks the receiver, and that from stubs on jumps to callees.
	verifiedEntry, stubs uint64
	pcDescs              extent
	scopes, metadata     uint64
}

// blobAt returns the blob whose code holds an address, or nil.
func (r *reader) blobAt(address uint64) *blob {
	block, found := r.code.blockOf(r.memory, address)
	if !found {
		return nil
	}
	b := r.cache.blobs[block]
	if b == nil || b.stale {
		if b = r.readBlob(block); b == nil {
			return nil
		}
		r.cache.blobs[block] = b
		r.cache.bytes += blobBytes + len(b.name)
	}
	r.audit.rely(&b.evidence)
	if !b.code.holds(address) {
		return nil
	}
	return b
}

func (r *reader) readBlob(block uint64) *blob {
	l := r.layout
	whole, ok := r.peek(block, l.block.bytes+l.nmethod.bytes)
	if !ok || l.block.used.of(whole) == 0 {
		return nil
	}
	start, header := block+l.block.bytes, whole[l.block.bytes:]
	b := &blob{name: r.blobName(l.blob.name.of(header))}
	if l.blob.codeBegin.exists() {
		b.code = extent{l.blob.codeBegin.of(header), l.blob.codeEnd.of(header)}
	} else {
		b.code = extent{start + l.blob.codeOffset.of(header), start + l.blob.dataOffset.of(header)}
	}
	if b.name == "" || b.code.start < start || b.code.limit > start+l.blob.size.of(header) {
		return nil
	}
	if size := l.blob.frameSize.signed(header) * wordBytes; size >= linkBytes && size <= maxFrameBytes {
		b.frameBytes = int32(size)
	}
	b.frameComplete = b.code.start + uint64(max(l.blob.frameComplete.signed(header), 0))

	b.noteField(block, whole, l.block.used)
	if b.name != nmethodName && b.name != "native nmethod" {
		b.noteField(start, header, l.blob.name)
		b.noteField(start, header, l.blob.size)
		return b
	}
	b.noteField(start, header, l.nmethod.compileID) // No two compilations share one.
	b.nmethod = l.newNmethod(start, header, b.code.start)
	return b
}

// blobName reads a name, unless it is the one constant that nearly all blobs point to.
func (r *reader) blobName(address uint64) string {
	if address == r.nmethodNameAt && address != 0 {
		return nmethodName
	}
	name := r.memory.CString(address)
	if name == nmethodName {
		r.nmethodNameAt = address
	}
	return name
}

func (l *layout) newNmethod(start uint64, header []byte, codeStart uint64) *nmethod {
	f := &l.nmethod
	n := &nmethod{method: f.method.of(header), stubs: start + f.stubOffset.of(header)}
	if !f.immutableData.exists() {
		n.verifiedEntry, n.scopes = f.verifiedEntry.of(header), f.scopesBegin.of(header)
		n.pcDescs = extent{start + f.pcsOffset.of(header), start + f.dependenciesOffset.of(header)}
		n.metadata = start + f.metadataOffset.of(header)
		return n
	}
	data := f.immutableData.of(header)
	n.verifiedEntry, n.scopes = codeStart+f.verifiedEntryOffset.of(header), data+f.scopesOffset.of(header)
	n.pcDescs = extent{data + f.pcsOffset.of(header), n.scopes}
	if l.blob.mutableData.exists() {
		n.metadata = l.blob.mutableData.of(header) + l.blob.relocationSize.of(header)
	} else {
		n.metadata = start + l.blob.dataOffset.of(header) + f.metadataOffset.of(header)
	}
	return n
}
