package advice

import (
	"strings"

	"github.com/fleetprof/fleetprof/internal/format/language"
)

// RuntimeTooLarge is the value of [language.ErrorLabel] where a worker has left a batch's runtime frames out.
const RuntimeTooLarge = "the runtime's frames are over a worker's limits"

// ForRuntime says what to do about a value of [language.ErrorLabel].
func ForRuntime(failure string) string {
	switch {
	case failure == RuntimeTooLarge:
		return "A process on this host has very deep stacks with very long names. Lower the sampling rate there."
	case strings.Contains(failure, "not supported"):
		return "Upgrade the agent, or run a version that it reads; see docs/languages.md. The native frames are still there."
	case strings.Contains(failure, "no right"):
		return "Give the agent CAP_SYS_PTRACE. Without it, it must run as the process's user, and the sysctl kernel.yama.ptrace_scope must be 0."
	default:
		return "The native frames are still there. If this lasts, report it, with the runtime's version and build."
	}
}

// StopFrame returns the place of the frame at which a walk stopped, in a stack of some depth, leaf first.
// That is the last, unless Python's frames follow it: they are read from the heap, and so go on beyond a cut.
// A copy may run out in the interpreter's own frame, which they have replaced, so that stop is theirs.
func StopFrame(reason string, depth int, binary func(int) string) int {
	last := depth - 1
	for reason != CopyRanOut && last > 0 && binary(last) == pythonBinary {
		last--
	}
	return last
}

var pythonBinary = language.Python.Binary()
