package hotspot

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
)

const (
	// spansPerRead is the kernel's limit for one system call.
	spansPerRead = 1024
	// Each piece of evidence lies on a page of its own, so reading it costs more than all else that a sample needs.
	// What has lasted is unlikely to go just now, so it is trusted for a share of the audits that it has lived through, and up to maxTrust.
	trustedShare = 8
	maxTrust     = 2 * time.Second
)

// evidence is bytes of the process that stay as they are for as long as something that we have cached lives.
type evidence struct {
	spans []runtimes.Span
	// inMetaspace marks a method or a class, whose names have been copied into sites.
	inMetaspace bool
	stale       bool
	// first and last are the audits that it was first and last listed for, and checked is when it was last read.
	first, last uint64
	checked     time.Time
}

func (e *evidence) note(address uint64, seen []byte) {
	e.spans = append(e.spans, runtimes.Span{Address: address, Into: bytes.Clone(seen)})
}

func (e *evidence) noteField(address uint64, structure []byte, f field) {
	e.note(address+f.offset, f.bytes(structure))
}

// follow reads a pointer, and notes it.
func (e *evidence) follow(memory *runtimes.Memory, address uint64) uint64 {
	pointer := memory.Word(address)
	e.note(address, binary.LittleEndian.AppendUint64(nil, pointer))
	return pointer
}

// audit finds out whether the code cache or the metaspace has reused an address that a sample's frames rely on.
type audit struct {
	round uint64
	// now is when the round began, and sampled when its sample was taken.
	now, sampled time.Time

	listed []*evidence
	spans  []runtimes.Span
	buffer []byte
}

func (a *audit) begin(age time.Duration) {
	a.round++
	a.now = time.Now()
	a.sampled = a.now.Add(-age)
	clear(a.listed)
	a.listed = a.listed[:0]
}

// rely lists some evidence, unless it has been checked since the sample, or is still trusted.
func (a *audit) rely(e *evidence) {
	trusted := a.round-e.last <= (e.last-e.first)/trustedShare && a.now.Sub(e.checked) < maxTrust
	if trusted || e.last == a.round || e.checked.After(a.sampled) {
		return
	}
	e.first, e.last = cmp.Or(e.first, a.round), a.round
	a.listed = append(a.listed, e)
}

// run reads all listed evidence again, as a rule in one system call, and marks what has changed or cannot be read.
func (a *audit) run(memory *runtimes.Memory) (anyStale, metaspaceStale bool) {
	size := 0
	for _, e := range a.listed {
		for _, seen := range e.spans {
			size += len(seen.Into)
		}
	}
	a.buffer, a.spans = slices.Grow(a.buffer[:0], size), a.spans[:0]
	free := a.buffer[:size]
	for _, e := range a.listed {
		for _, seen := range e.spans {
			a.spans = append(a.spans, runtimes.Span{Address: seen.Address, Into: free[:len(seen.Into)]})
			free = free[len(seen.Into):]
		}
	}
	for spans := range slices.Chunk(a.spans, spansPerRead) {
		memory.ReadSpans(spans) // A failure leaves zeros, which no evidence consists of.
	}
	now := a.spans
	for _, e := range a.listed {
		for _, seen := range e.spans {
			e.stale = e.stale || !bytes.Equal(seen.Into, now[0].Into)
			now = now[1:]
		}
		e.checked = a.now
		anyStale, metaspaceStale = anyStale || e.stale, metaspaceStale || e.stale && e.inMetaspace
	}
	return anyStale, metaspaceStale
}
