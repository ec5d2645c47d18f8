package hotspot

import (
	"slices"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
)

const (
	maxInlineDepth = 128 // The compilers stop at 15, and at 100 for method handles.
	pcDescsPerRead = 128
)

// scopeLines returns the methods that are active, innermost first, where the instruction that ends at an address runs.
//
// The compilers record them for each call and safepoint, so other code gets those of the next such place.
// It returns nil if there is no record, or a method in it cannot be read.
func (r *reader) scopeLines(b *blob, end uint64) []runtimes.Line {
	const usualDepth = 16
	n, lines := b.nmethod, make([]runtimes.Line, 0, usualDepth)
	for scope := r.scopeAt(n.pcDescs, int64(end-b.code.start)); scope != 0; {
		record, ok := r.peek(n.scopes+scope, 3*maxNumberBytes)
		if !ok || len(lines) == maxInlineDepth {
			return nil
		}
		s := r.layout.stream(record)
		caller, index, bci := uint64(s.unsigned()), uint64(s.unsigned()), int32(s.unsigned())-1
		if s.broken || index == 0 || caller >= scope {
			return nil
		}
		m := r.methodAt(r.memory.Word(n.metadata + (index-1)*wordBytes))
		if m == nil {
			return nil
		}
		lines, scope = append(lines, m.line(bci)), caller
	}
	return append([]runtimes.Line(nil), lines...)
}

// scopeAt returns the scope of the first PcDesc at or after an offset into the code, or else of the last before it, or 0.
func (r *reader) scopeAt(pcDescs extent, offset int64) (scope uint64) {
	l := &r.layout.pcDesc
	if pcDescs.limit <= pcDescs.start {
		return 0
	}
	count := (pcDescs.limit - pcDescs.start) / l.bytes
	low, high := uint64(0), count
	for high-low > pcDescsPerRead {
		middle := low + (high-low)/2
		if int64(int32(l.pcOffset.read(r.memory, pcDescs.start+middle*l.bytes))) < offset {
			low = middle
		} else {
			high = middle
		}
	}
	// A few entries have no scope, such as the marks at both ends, so the neighbours are read too.
	const neighbours = 8
	low, high = low-min(low, neighbours), min(high+neighbours, count)
	window, _ := r.peek(pcDescs.start+low*l.bytes, (high-low)*l.bytes)
	for entry := range slices.Chunk(window, int(l.bytes)) {
		if l.scope.signed(entry) <= 0 {
			continue
		}
		if scope = l.scope.of(entry); l.pcOffset.signed(entry) >= offset {
			break
		}
	}
	return scope
}
