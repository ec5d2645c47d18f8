package agentcli

import (
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fleetprof/fleetprof/ingest/agent"
)

// WakePromptly asks for the shortest time slice for this program's threads, and those that they start. Since Linux 6.12
// such a thread runs as soon as it wakes, even on a busy CPU, so a runtime's frames are read before they change.
// It gets no larger share, and takes no right. Call it after starting a command, which would inherit the slice.
func WakePromptly(sampling agent.Sampling) {
	const shortestSlice = 100 * time.Microsecond
	if sampling.NoRuntimes {
		return
	}
	threads, _ := os.ReadDir("/proc/self/task") // Where any of this fails, frames are only read later.
	for _, thread := range threads {
		tid, _ := strconv.Atoi(thread.Name())
		if attr, err := unix.SchedGetAttr(tid, 0); err == nil && attr.Policy == unix.SCHED_NORMAL {
			attr.Runtime = uint64(shortestSlice)
			_ = unix.SchedSetAttr(tid, attr, 0)
		}
	}
}

// relaxTimers lets our timers be late. Each system call wakes Go's monitor thread, which
// then looks in every 20 µs for as long as we work; that would cost as much as reading a sample's frames.
func relaxTimers() {
	const slack = 5 * time.Millisecond
	_, _, _ = syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(slack), 0) // It fails in a program that links C.
}
