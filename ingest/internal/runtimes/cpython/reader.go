package cpython

import (
	"cmp"
	"slices"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/internal/machine"
)

// reader reads one process.
type reader struct {
	*layout
	arch    *machine.Arch
	memory  *runtimes.Memory
	runtime uint64
	// The code of the evaluation loop, without the parts that the compiler moved out as cold, and of the whole interpreter.
	loop, interpreter addresses

	states   []threadState
	threads  map[uint32]*thread
	snapshot snapshot
	codes    codeCache
	// chain is the thread's frames as they were last read, root first.
	chain   []frame
	cframes []uint64
	// copied is room for a changed copy of a chain.
	copied []frame
	recent recentChains
}

func newReader(process *runtimes.Process, l *layout, runtime uint64, loop, interpreter addresses) *reader {
	r := &reader{
		layout: l, arch: machine.Of(process.Arch), memory: process.Memory, runtime: runtime, loop: loop, interpreter: interpreter,
		threads:  map[uint32]*thread{},
		snapshot: snapshot{memory: process.Memory, blockBytes: dataStackBlockBytes},
		codes:    codeCache{layout: l, memory: process.Memory, known: map[uint64]*code{}},
	}
	if l.Minor < firstWithInlinedCalls {
		r.snapshot.blockBytes = heapBlockBytes
	}
	if l.Minor < firstWithCFrames {
		r.codes.sitesFit = loop
	}
	return r
}

// Read implements [runtimes.Reader].
func (r *reader) Read(dst []runtimes.Frame, sample *runtimes.Sample) ([]runtimes.Frame, error) {
	if !sample.Registers.Has(int(r.arch.SP)) {
		return dst, nil
	}
	stack := stackCopy{layout: r.layout, Sample: sample, sp: sample.Registers.Values[r.arch.SP], pc: sample.Registers.Values[r.arch.PC]}
	t, first := r.thread(sample.TID), len(dst)
	if t.pthread != 0 {
		dst = r.appendFrames(dst, t, &stack)
	}
	if len(dst) > first {
		t.misses = 0
	} else if t.dueForSearch() {
		r.listStates()
		t.pthread = r.ownerOf(&stack)
		dst = r.appendFrames(dst, t, &stack)
	}
	dst = dst[:min(len(dst), first+runtimes.MaxFrames)]
	return dst, r.snapshot.takeErr()
}

// Bytes implements [runtimes.Sizer].
func (r *reader) Bytes() int {
	const frameBytes, stateBytes, threadBytes = 64, 24, 2048
	return r.codes.bytes + cap(r.codes.buffer) + cap(r.snapshot.data) + (cap(r.chain)+cap(r.copied)+r.recent.frames)*frameBytes + cap(r.states)*stateBytes + len(r.threads)*threadBytes
}

// appendFrames appends the frames of each interpreter that the thread is running, leaf first.
func (r *reader) appendFrames(dst []runtimes.Frame, t *thread, stack *stackCopy) []runtimes.Frame {
	first, interpreters := len(dst), 0
	for _, state := range r.states {
		if state.pthread != t.pthread {
			continue
		}
		r.readChain(t, state)
		if len(r.chain) == 0 {
			continue
		}
		interpreters++
		for _, f := range slices.Backward(r.fit(t, state, stack)) {
			if !f.code.shim {
				dst = append(dst, runtimes.Frame{Site: r.codes.site(f.code, f.unit), Anchor: f.anchor})
			}
		}
		t.remember(r.chain)
		var place loopPlace
		if r.Minor >= firstWithInlinedCalls {
			place = r.chain[len(r.chain)-1].place()
		}
		r.recent.add(place, r.chain)
	}
	if interpreters > 1 {
		slices.SortStableFunc(dst[first:], func(a, b runtimes.Frame) int { return cmp.Compare(a.Anchor, b.Anchor) })
	}
	return dst
}
