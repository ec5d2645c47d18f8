// Package advice owns what we tell users to do about stacks that were cut short.
package advice

import "fmt"

// NoStack is the stop reason of a sample that was recorded without its callers.
const NoStack = "no stack"

// CopyRanOut is the stop reason of a stack that is longer than its copy.
const CopyRanOut = "stack copy ran out"

// CopyLabel is the numeric label that gives the size of a copy that ran out.
const CopyLabel = "stack_copy"

// CopyEndedEarly stands for the size of a copy that the kernel ended at a page that was not in memory.
// It is below any true size, so where there are both, the largest is a true one.
const CopyEndedEarly = 1

// The largest copies that record and agent take, and that perf does.
const (
	maxCopyBytes     = 60 << 10
	maxPerfCopyBytes = 65528
)

// Recording is how the callers of a sample were recorded.
type Recording uint8

// The recordings. The archive does not tell them apart.
const (
	UnknownRecording Recording = iota
	StackCopy
	ChainOnly
)

// Files is what the symbol store has, by now, for the code in which a walk ended.
type Files uint8

// The states of the files.
const (
	// UnknownFiles is also for a binary that the store lacks.
	UnknownFiles Files = iota
	// NoBuildID means that no stored file can ever be found for the code.
	NoBuildID
	BinaryStored
	// DebugFileStored includes the binary.
	DebugFileStored
)

// DependsOnFiles reports whether [Stop.Files] bears on the advice for a reason.
func DependsOnFiles(reason string) bool { return reason == "binary missing" || reason == "no rule" }

// Stop is what is known of a walk's end. Any field but Reason may be zero.
type Stop struct {
	// Reason is the text of the unwind column, so that readers of the archive need not link the unwinder.
	Reason string
	// Code is that of the last frame, and Arch the text of the arch column.
	Code      Code
	Arch      string
	Recording Recording
	Files     Files
	// CopyBytes is the size of a copy that ran out, or [CopyEndedEarly].
	CopyBytes int64
}

const (
	recordCopies = "Record with -e cpu-clock --call-graph dwarf"
	giveBuildID  = "Link with -Wl,--build-id, and sample with record, agent or perf record --buildid-mmap."
	recordChains = "record, agent and perf record --call-graph fp follow them"
)

var forReason = map[string]func(Stop) string{
	CopyRanOut:       Stop.copyRanOut,
	"binary missing": Stop.binaryMissing,
	"no rule":        Stop.noRule,
	"word scrubbed":  Stop.wordScrubbed,
	"bad frame":      Stop.badFrame,
	"too deep":       Stop.tooDeep,
	NoStack: func(Stop) string {
		return "Record callers too, as with perf record -e cpu-clock --call-graph dwarf."
	},
}

// Advice returns the next step, or says that there is none. It is empty for a whole stack.
func (s Stop) Advice() string {
	advise := forReason[s.Reason]
	switch {
	case advise == nil:
		return ""
	case s.Code == Python && s.Reason == CopyRanOut:
		return "Python's frames go on beyond the copy, and only the native ones between them are missing. " + advise(s)
	case (s.Code == Python || s.Code == Runtime) && s.Reason != CopyRanOut && s.Reason != "too deep":
		return "The runtime's own data did not lead to the caller, as while a frame is being built or rewritten. No flag changes that."
	default:
		return advise(s)
	}
}

// hasChains is false on 32-bit ARM, where the kernel cannot follow the frames of Thumb code or of Go.
func (s Stop) hasChains() bool { return s.Arch != "armv7" }

func (s Stop) copyRanOut() string {
	next := max(2*s.CopyBytes, 32<<10)
	switch {
	case s.CopyBytes == 0:
		return "Copy more of the stack, if the copy is below its limit of 60KiB: --stack-bytes for record and agent, --call-graph dwarf,SIZE for perf."
	case s.CopyBytes < maxCopyBytes && s.CopyBytes != CopyEndedEarly:
		return fmt.Sprintf("Copy more of the stack, as with perf record -e cpu-clock --call-graph dwarf,%d, or --stack-bytes %dKiB for record and agent.",
			min(next, maxPerfCopyBytes), min(next, maxCopyBytes)>>10)
	}
	atLimit := "The copy is as large as it can be"
	if s.CopyBytes == CopyEndedEarly {
		atLimit = "The copy ends at a page that is not in memory, as in a large frame that is partly unused"
	}
	switch {
	case !s.hasChains() || s.Code == Runtime:
		return atLimit + ". The outer frames of these stacks are out of reach."
	case s.Code == Go || s.Code == JIT || s.Code == VDSO:
		return atLimit + ". Only frame pointers lead further; " + recordChains + "."
	case s.Code == Rust:
		return atLimit + ". Build with -C force-frame-pointers=yes; " + recordChains + "."
	default:
		return atLimit + ". Build with -fno-omit-frame-pointer; " + recordChains + "."
	}
}

func (s Stop) binaryMissing() string {
	switch {
	case s.Code == JIT:
		return s.noRule()
	case s.Files == BinaryStored || s.Files == DebugFileStored:
		return "The store has this binary by now, and later samples use it. These stay cut, since stack words are not kept."
	case s.Code == VDSO:
		return "The vDSO is part of the host's kernel, and has no file there. Sample with record or agent, which read it from memory."
	case s.Files == NoBuildID:
		return "The capture gave no build ID, so no stored file can be matched to this code. " + giveBuildID
	default:
		return "Supply the binary itself; a stripped one will do."
	}
}

func (s Stop) noRule() string {
	switch {
	case s.Arch == "x86" && s.Recording == ChainOnly:
		return "Only frame pointers are followed on 32-bit x86, so the program and its libraries must keep them."
	case s.Arch == "x86":
		return "Stack copies of 32-bit x86 are not unwound. Keep frame pointers, and record with perf record --call-graph fp."
	case s.Code == JIT:
		return "This code was made at run time, and only frame pointers lead through it. Have the runtime keep them, as the JVM does with -XX:+PreserveFramePointer."
	case s.Recording == ChainOnly:
		return "The chain of frame pointers broke off. " + recordCopies + "."
	case s.Code == VDSO:
		return "The kernel's vDSO has no rule here. No setting of the program changes that."
	case s.Code == Go:
		return "Go has no rule here, as in some of its assembly. No build flag changes that."
	}
	build := "Build it with -fasynchronous-unwind-tables"
	if s.Code == Rust {
		build = "Build it with -C force-unwind-tables=yes"
	}
	if s.Files != NoBuildID && s.Files != DebugFileStored {
		build += ", or supply its debug file"
	}
	build += "."
	if s.Recording == UnknownRecording {
		return recordCopies + ", if this is from a chain of frame pointers. " + build
	}
	return build
}

func (s Stop) wordScrubbed() string {
	switch s.Code {
	case Go:
		return "Go's runtime switched stacks, and a copy holds only one. No build flag changes that."
	case JIT:
		return s.noRule()
	default:
		return "The code switched stacks, or a rule is wrong; see stacks --explain with --keep-stack-bytes."
	}
}

func (s Stop) badFrame() string {
	switch {
	case s.Code == JIT:
		return s.noRule()
	case s.Recording == ChainOnly && s.Arch != "x86":
		return "The chain of frame pointers led nowhere. " + recordCopies + "."
	case s.Code == VDSO:
		return "The rule for the kernel's vDSO led nowhere; see stacks --explain."
	default:
		return "A rule led nowhere. Check that the binary is the one that ran, and see stacks --explain."
	}
}

func (s Stop) tooDeep() string {
	if s.Recording == ChainOnly {
		return "Raise the sysctl kernel.perf_event_max_stack."
	}
	return "A stack keeps at most 4,096 frames. If these end sooner, raise the sysctl kernel.perf_event_max_stack."
}
