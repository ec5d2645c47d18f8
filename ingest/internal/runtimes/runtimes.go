// Package runtimes is the interface between the sampler and the readers of Python's, Java's and JavaScript's frames.
//
// The host has no unwind tables, so a reader cannot walk through native code. It offers a [Frame] for each place on the
// stack that may be its runtime's, and a worker takes those that its own walk arrives at. A stale offer costs only bytes.
//
// A reader only reads. Its process runs on meanwhile, and may be hostile or dying, so all that it reads may be nonsense.
package runtimes

import (
	"errors"
	"iter"
	"time"

	"github.com/fleetprof/fleetprof/internal/format/language"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// Limits on what a reader offers.
const (
	// MaxFrames bounds the frames of one sample.
	MaxFrames = 1024
	// MaxTextBytes bounds a name or a path. A longer one is cut.
	MaxTextBytes = 1024
)

// The allowances of one call of Attach, and of Read.
var (
	AttachAllowance = Allowance{Reads: 1 << 15, Bytes: 16 << 20}
	ReadAllowance   = Allowance{Reads: 1 << 13, Bytes: 4 << 20}
)

var (
	// ErrUnsupported means that a runtime has a version, a build or an architecture that its reader does not know.
	// The error that wraps it names that, in few words and with no address, since it becomes a label.
	ErrUnsupported = errors.New("not supported")
	// ErrNotReady means that a runtime has not finished starting. Attaching is tried again.
	ErrNotReady = errors.New("still starting")
)

// Runtime is one implementation of a language. Its methods may be called on several goroutines at once.
type Runtime interface {
	Language() language.Language
	// Recognizes reports whether a binary holds the runtime, in any version. The answer is kept for each file.
	Recognizes(Binary) bool
	// Attach returns a reader for a process that has mapped such a binary.
	Attach(*Process) (Reader, error)
}

// Lasting is a [Runtime] whose frames are all in the sample, and whose names outlive it. So its samples may wait, to be read together.
type Lasting interface {
	// YoungFor is how long a new process is read at once all the same. Its exit would cost the frames of the samples that wait.
	YoungFor() time.Duration
}

// Reader reads the frames of one process. It is called on one goroutine at a time.
type Reader interface {
	// Read appends the frames of a sample to dst, leaf first. Those that come with an error still count.
	Read(dst []Frame, sample *Sample) ([]Frame, error)
}

// Sizer is a [Reader] that keeps more than a few kilobytes. When all readers together keep too much, some are dropped.
type Sizer interface {
	// Bytes estimates what the reader keeps, with its sites and their texts. It is asked after each Read.
	Bytes() int
}

// Binary is an ELF file as a process has loaded it. It is valid only during the call that it is given to.
type Binary interface {
	Path() string
	BuildID() string
	// Extent returns the run-time addresses from the file's first segment up to the end of its last.
	Extent() (start, limit uint64)
	// Symbol looks up a name that the file defines and exports.
	Symbol(name string) (Symbol, bool)
	// Symbols yields the exported names that start with a prefix.
	Symbols(prefix string) iter.Seq2[string, Symbol]
}

// Symbol is a function or a variable, at its run-time address.
type Symbol struct{ Address, Size uint64 }

// Process is a process that runs a runtime.
type Process struct {
	Arch   batch.Arch
	Binary Binary
	// Memory stays valid for as long as the reader is used. Each call of Attach and of Read has a fresh allowance.
	Memory *Memory
}

// Sample is what the kernel copied from a thread, before scrubbing. It is valid only during the call.
type Sample struct {
	// TID is the thread's ID in our PID namespace, which may not be the process's.
	TID       uint32
	Registers batch.Registers
	// Stack is the copy, which starts at the stack pointer.
	Stack []byte
	// Age is how long the thread may have run since the copy was made. It is tens of microseconds as a rule, but up to
	// a second for a [Lasting] runtime, for the first samples of a process, or on a crowded host. What changes quickly must not be trusted then.
	Age time.Duration
}

// Frame offers a site for a frame of the machine's stack.
type Frame struct {
	Site *Site
	// Anchor is an address in the thread's stack, at or above the stack pointer, unless the site has no anchor.
	Anchor uint64
}

// Site is a [batch.RuntimeSite], which documents it. It must not change once offered.
// A batch lists each pointer once, so a reader keeps its sites and offers them again.
type Site struct {
	Start, Limit uint64
	Anchor       batch.Anchor
	// Lines stand in the frame's place, innermost first; all but the last are inlined. With none, the frame stays.
	Lines []Line
	// Rule may be nil, and may be shared.
	Rule *batch.FrameRule
}

// Line is a place in a function's source. Its texts need not be valid UTF-8. A line that is not known is 0.
type Line struct {
	Function, File  string
	Line, StartLine uint32
}

// Offers is all that was read for one sample.
type Offers struct {
	// Frames are leaf first.
	Frames []Offer
	// Failure says why a runtime of the process gives no frames, as "python: version 3.15 is not supported".
	Failure string
}

// Offer is a frame of some language.
type Offer struct {
	Frame
	Language language.Language
}
