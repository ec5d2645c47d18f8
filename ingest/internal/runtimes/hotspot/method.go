package hotspot

import (
	"bytes"
	"path"
	"strings"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/internal/format/javaname"
)

// maxLineTableBytes holds about 16,000 lines. A method has at most 65,535 bytes of code.
const maxLineTableBytes = 16 << 10

// class is what the methods of one constant pool share.
type class struct {
	evidence
	name, file string
	// poolCache is the address that each interpreted frame of the class's methods holds.
	poolCache uint64
}

// method is a Java method.
type method struct {
	evidence
	class     *class
	name      string
	bytecodes extent
	lineTable stream
}

func (m *method) line(bci int32) runtimes.Line {
	return runtimes.Line{
		Function: m.name, File: m.class.file,
		Line: lineOf(m.lineTable, max(bci, 0)), StartLine: lineOf(m.lineTable, 0),
	}
}

// methodAt returns the Method at an address, or nil if none lies there.
func (r *reader) methodAt(address uint64) *method {
	m := r.cache.methods[address]
	if m == nil {
		if m = r.readMethod(address); m == nil {
			return nil
		}
		r.cache.methods[address] = m
		r.cache.bytes += methodBytes + len(m.name) + len(m.lineTable.data)
	}
	r.audit.rely(&m.evidence)
	r.audit.rely(&m.class.evidence)
	return m
}

func isPointer(word uint64) bool {
	const firstPage, addressLimit = 1 << 12, 1 << 56
	return word >= firstPage && word < addressLimit && word%wordBytes == 0
}

func (r *reader) readMethod(address uint64) *method {
	if !isPointer(address) {
		return nil
	}
	l, m := &r.layout.constMethod, &method{evidence: evidence{inMetaspace: true}}
	constMethod := m.follow(r.memory, address+r.layout.method.constMethod.offset)
	header := make([]byte, l.bytes)
	if !isPointer(constMethod) || !r.memory.Read(constMethod, header) {
		return nil
	}
	pool := l.pool.of(header)
	if m.class = r.classOf(pool); m.class == nil {
		return nil
	}
	m.note(constMethod+l.pool.offset, field{l.pool.offset, l.bytes}.bytes(header))
	name := r.readSymbol(m.follow(r.memory, r.poolEntry(pool, l.nameIndex.of(header))), &m.evidence)
	if name == "" {
		return nil
	}
	m.name = m.class.name + "." + name
	m.bytecodes = extent{constMethod + l.bytes, constMethod + l.bytes + l.codeSize.of(header)}

	if end := constMethod + l.words.of(header)*wordBytes; l.flags.of(header)&l.hasLineTable != 0 && end > m.bytecodes.limit {
		tables, ok := r.peek(m.bytecodes.limit, min(end-m.bytecodes.limit, maxLineTableBytes))
		if !ok {
			return nil
		}
		m.lineTable = r.layout.stream(bytes.Clone(tables[:lineTableBytes(r.layout.stream(tables))]))
	}
	return m
}

func (r *reader) poolEntry(pool, index uint64) uint64 {
	return pool + r.layout.pool.bytes + index*wordBytes
}

// classOf returns the class of a constant pool, or nil.
func (r *reader) classOf(pool uint64) *class {
	if c := r.cache.classes[pool]; c != nil {
		return c
	}
	l := &r.layout.pool
	header := make([]byte, l.bytes)
	if !isPointer(pool) || !r.memory.Read(pool, header) || !isPointer(l.holder.of(header)) {
		return nil
	}
	c := &class{evidence: evidence{inMetaspace: true}, poolCache: l.cache.of(header)}
	c.noteField(pool, header, l.holder)
	c.noteField(pool, header, l.cache)
	name := r.readSymbol(c.follow(r.memory, l.holder.of(header)+r.layout.klass.name.offset), &c.evidence)
	if name == "" {
		return nil
	}
	c.name = javaname.Class(name)
	if index := l.sourceFileIndex.of(header); index != 0 {
		file := r.readSymbol(r.memory.Word(r.poolEntry(pool, index)), &evidence{})
		if file == "" {
			return nil
		}
		folder, _ := path.Split(strings.ReplaceAll(c.name, ".", "/"))
		c.file = folder + file
	}
	r.cache.classes[pool] = c
	r.cache.bytes += classBytes + len(c.name) + len(c.file) + len(name)
	return c
}

// readSymbol returns the text of a Symbol, or "". The text joins the evidence, since a freed symbol's address is soon reused.
func (r *reader) readSymbol(address uint64, e *evidence) string {
	if !isPointer(address) {
		return ""
	}
	l := &r.layout.symbol
	text := make([]byte, min(l.length.read(r.memory, address), runtimes.MaxTextBytes))
	// Modified UTF-8 has no zero byte, so what has one is no symbol.
	if len(text) == 0 || !r.memory.Read(address+l.body.offset, text) || bytes.IndexByte(text, 0) >= 0 {
		return ""
	}
	e.note(address+l.body.offset, text)
	return string(text)
}
