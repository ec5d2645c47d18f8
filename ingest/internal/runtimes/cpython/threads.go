package cpython

import (
	"cmp"
	"math/bits"
	"time"
)

const (
	maxInterpreters = 256
	maxStates       = 4096
	// maxThreads bounds the threads that are remembered, since nothing says when one ends.
	maxThreads = 256
	// searchEvery is the most samples without frames that pass before a thread's state is looked for again.
	searchEvery = 32
	// maxRemembered bounds the frames, counted from the root, that are kept from one read of a thread to the next.
	maxRemembered = 256
)

// threadState is a PyThreadState. A thread has one for each interpreter that it runs.
type threadState struct {
	address, pthread uint64
	// tid is in the process's own PID namespace, and is 0 before 3.11.
	tid uint64
}

// thread is what earlier samples of a thread have shown.
type thread struct {
	pthread uint64
	// proven is the last pthread whose frames were found in the thread's stack copy.
	proven uint64
	misses uint
	// blocks held the frames at the last read, and earlier is those frames.
	blocks  []uint64
	earlier []position
	readAt  time.Time
	// steady is how many of them, from the root, the two reads before had too. A busy loop often looks the same twice by chance.
	steady, agreed int
}

func (r *reader) thread(tid uint32) *thread {
	t := r.threads[tid]
	if t == nil {
		if len(r.threads) >= maxThreads {
			clear(r.threads)
		}
		t = &thread{}
		r.threads[tid] = t
	}
	return t
}

// dueForSearch counts a sample without frames. It backs off, since many threads never run Python.
func (t *thread) dueForSearch() bool {
	t.misses++
	return bits.OnesCount(t.misses) == 1 || t.misses%searchEvery == 0
}

func (t *thread) remember(chain []frame) {
	agreed := t.unchanged(chain, 0)
	t.steady, t.agreed = min(agreed, t.agreed), agreed
	t.earlier, t.readAt = t.earlier[:0], time.Now()
	for _, f := range chain[:min(len(chain), maxRemembered)] {
		t.earlier = append(t.earlier, f.position)
	}
}

// unchanged returns how many frames, from the root, were also there at the last read, and so at the sample between the two.
func (t *thread) unchanged(chain []frame, age time.Duration) int {
	if time.Since(t.readAt) < age {
		return 0
	}
	for i, f := range chain {
		switch {
		case i == len(t.earlier) || f.address != t.earlier[i].address || f.codeAddress != t.earlier[i].codeAddress:
			return i
		case f.instruction != t.earlier[i].instruction:
			return i + 1
		}
	}
	return len(chain)
}

// listStates reads the states of all interpreters. Both lists have the newest first.
func (r *reader) listStates() {
	r.states = r.states[:0]
	fields := make([]byte, r.extent(r.ThreadNext, r.ThreadPthread, r.ThreadTID))
	interpreter := r.memory.Word(r.runtime + r.RuntimeInterpreters)
	for i := 0; interpreter != 0 && i < maxInterpreters; i++ {
		address := r.memory.Word(interpreter + r.InterpreterThreads)
		for address != 0 && len(r.states) < maxStates && r.memory.Read(address, fields) {
			state := threadState{address: address, pthread: r.word(fields, r.ThreadPthread)}
			if r.Minor >= firstWithInlinedCalls {
				state.tid = r.word(fields, r.ThreadTID)
			}
			r.states = append(r.states, state)
			address = r.word(fields, r.ThreadNext)
		}
		interpreter = r.memory.Word(interpreter + r.InterpreterNext)
	}
}

// ownerOf returns the pthread_t of the thread that a stack most likely belongs to.
//
// Thread IDs would not do: they differ between PID namespaces, and older versions do not keep them. But glibc and musl put
// the structure that a pthread_t points to at the top of the thread's stack. Only the initial thread's is elsewhere,
// and its stack is above all others. A thread without a state gets its neighbour's, whose frames then do not fit.
func (r *reader) ownerOf(stack *stackCopy) uint64 {
	var above, oldest, oldestHeld uint64
	for _, state := range r.states {
		if state.pthread > stack.sp && (above == 0 || state.pthread < above) {
			above = state.pthread
		}
		oldest = state.pthread
	}
	if above != 0 {
		return above
	}
	// A program that embeds Python may have started it on another thread.
	for _, state := range r.states {
		if stack.holds(only(state.address), stack.end()) {
			oldestHeld = state.pthread
		}
	}
	return cmp.Or(oldestHeld, oldest)
}
